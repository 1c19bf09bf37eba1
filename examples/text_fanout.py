"""One text goes three ways at once, and the results are joined into one typed model."""

from pydantic import BaseModel

from treadle import App, State, build

app = App()


class Variants(BaseModel):
    upper: str
    lower: str
    reversed: str


@app.job
def upper(text: str) -> str:
    return text.upper()


@app.job
def lower(text: str) -> str:
    return text.lower()


@app.job
async def reverse(text: str) -> str:
    return text[::-1]


@app.workflow
def variants(text: str) -> Variants:
    return build(
        Variants, upper=upper.step(text), lower=lower.step(text), reversed=reverse.step(text)
    )


def main() -> None:
    with app.worker():
        run = variants.enqueue("Hello, Treadle")
        result = run.result(timeout=60)

    status = run.status()
    completed = [name for name, step in status.steps.items() if step.state is State.SUCCEEDED]
    print(f"status: {status.state}\ntime: {status.duration}\ncompleted: {', '.join(completed)}")
    print(result)

    assert result == Variants(
        upper="HELLO, TREADLE", lower="hello, treadle", reversed="eldaerT ,olleH"
    )
    assert completed == ["upper", "lower", "reverse"]


if __name__ == "__main__":
    main()
