import django

if django.VERSION >= (6, 0):
    from django.tasks import exceptions, signals, task
else:
    from django_tasks import exceptions, signals, task

__all__ = ["exceptions", "signals", "task"]
