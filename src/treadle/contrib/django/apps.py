"""Gives the package a label other than `django`."""

from django.apps import AppConfig


class TreadleConfig(AppConfig):
    name = "treadle.contrib.django"
    label = "treadle"
