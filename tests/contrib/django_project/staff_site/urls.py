from django.contrib import admin
from django.urls import include, path, re_path

from treadle.contrib.django.dashboard import dashboard_urls

urlpatterns = [
    path("admin/", admin.site.urls),
    path("ops/jobs/", include("treadle.contrib.django.urls")),
    path("wall/", include(dashboard_urls(authorize=lambda _: True, read_only=True))),
    path("<slug:site>/<int:page>/", include(dashboard_urls())),
    re_path(r"^(en|fr)/", include(dashboard_urls())),
]
