"""A backend for `django.tasks`, `manage.py treadle`, and the dashboard as a view."""

from treadle.support.extras import require

require("django", "The Django backend", "django")

from treadle.contrib.django.backend import TreadleBackend, get_app, job_of  # noqa: E402

__all__ = ["TreadleBackend", "get_app", "job_of"]
