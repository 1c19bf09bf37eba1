import json
import os
from pathlib import Path

BASE_DIR = Path(os.environ["SHOP_FOLDER"])
SECRET_KEY = "only for tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = ["treadle.contrib.django", "shop"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": BASE_DIR / "shop.db",
        "TEST": {"NAME": BASE_DIR / "test_shop.db"},
    }
}
if database := os.environ.get("SHOP_DATABASE"):
    DATABASES["default"] = json.loads(database)
TASKS = {
    "default": {
        "BACKEND": "treadle.contrib.django.TreadleBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": json.loads(os.environ.get("SHOP_OPTIONS", "{}")),
    }
}
