import os

from treadle import App


def create_app(greeting="hello"):
    app = App()
    opened = []

    @app.lifespan(jobs="greet")
    def model():
        opened.append(greeting)
        yield

    @app.job(timeout=60)
    def greet(name: str) -> tuple[str, int]:
        return f"{opened[0]} {name}", os.getpid()

    answered = app.signal("answered", int)

    @app.workflow
    def ask() -> int:
        return answered.step("key")

    return app


def forgetful():
    App()


def broken():
    raise KeyError("DATABASE_URL")
