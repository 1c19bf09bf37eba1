import functools
import os
import time

from django.db import connection, transaction
from django.dispatch import receiver

from shop.framework import signals, task
from shop.models import Order
from treadle import Concurrency, Debounce, Retry, Throttle, each
from treadle.contrib.django import get_app, job_of

app = get_app()


@task
def echo(first=None, second=None, *rest, **named):
    return [first, second, rest, named]


@task
def configure(backend="", settings="", pythonpath="", skip_checks=""):
    return [backend, settings, pythonpath, skip_checks]


@task
def write(note: str):
    return Order.objects.create(note=note).note


@task
async def awrite(note):
    return (await Order.objects.acreate(note=note)).note


@app.job(queue="mail")
def own_write(note: str) -> None:
    write.call(note)


def with_client(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return [args, kwargs, function("client", *args, **kwargs, trace="on")]

    return wrapper


@task
@with_client
def notify(client, to, subject="", *, trace):
    return [client, to, subject, trace]


@task(concurrency=Concurrency(1, by="to"))
@with_client
def notify_in_turn(client, to, *, trace): ...


@task(timeout=30, queue_name="mail")
def database_name():
    return str(connection.settings_dict["NAME"])


@task
def fail():
    raise ValueError("out of stock")


@task(takes_context=True, retry=Retry(attempts=3, delay=60, jitter=0))
def flaky(context, succeed_on):
    if context.attempt < succeed_on:
        raise OSError(f"attempt {context.attempt}")
    return [context.attempt, context.task_result.id, context.task_result.status]


@task(throttle=Throttle(1, per=60, by="tenant"))
def sync(tenant): ...


@task(debounce=Debounce(30, by=()), expires_in=10)
def reindex(text):
    return text


@app.job(queue="mail")
def break_connection():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")


@task(timeout=30)
def write_in_child(note):
    with transaction.atomic():
        write.call(note)
        echo.enqueue("from a child")
    return os.getpid()


@task(timeout=0.2)
def hang():
    time.sleep(60)


@app.workflow
def write_all(notes: list[str]):
    return each(job_of(write), notes)


@app.workflow
def notify_all(people: list[str]):
    return each(job_of(notify), people)


@receiver(signals.task_finished)
def note_timeout(task_result, **_):
    if task_result.task.func is hang.func:
        write.call(f"hang ended with {task_result.errors[0].exception_class.__name__}")


said = app.signal("said", str)


@app.workflow
def write_heard() -> None:
    own_write.step(said.step("k"))
