"""The dashboard for staff: `path("jobs/", include("treadle.contrib.django.urls"))`."""

from treadle.contrib.django.dashboard import dashboard_urls

app_name = "treadle"
urlpatterns = dashboard_urls()
