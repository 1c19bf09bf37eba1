"""The shop with Django's admin, and the dashboard behind its login."""

from settings import *  # noqa: F403
from settings import INSTALLED_APPS

_CONTRIB = ("admin", "auth", "contenttypes", "sessions", "messages")
INSTALLED_APPS = [*INSTALLED_APPS, *(f"django.contrib.{name}" for name in _CONTRIB)]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
SILENCED_SYSTEM_CHECKS = ["admin.E403", "admin.E409"]
ROOT_URLCONF = "staff_site.urls"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "ATOMIC_REQUESTS": True}}
