import html
import re

from asgiref.sync import async_to_sync
from django.contrib.auth.models import User
from django.test import AsyncClient, Client, TransactionTestCase
from django.urls import reverse
from shop.tasks import app, echo

OWN_ORIGIN = {"Origin": "http://testserver"}


class UnderWsgi(TransactionTestCase):
    client_class = Client

    def setUp(self):
        self.client = self.client_class(enforce_csrf_checks=True)
        self.user = User.objects.create(username="ada", is_staff=True)
        self.client.force_login(self.user)
        self.job = app.jobs.get(echo.enqueue("<b>é</b>").id)
        self.page = f"/ops/jobs/jobs/{self.job.id}"

    def ask(self, method, path, **options):
        return getattr(self.client, method)(path, **options)

    def post(self, path, headers, form="reason=not+wanted"):
        kind = "application/x-www-form-urlencoded"
        return self.ask("post", path, data=form, content_type=kind, headers=headers)

    def test_pages_and_their_files_are_under_the_prefix(self):
        self.assertEqual(reverse("treadle:dashboard"), "/ops/jobs/")
        self.assertEqual(self.ask("get", "/ops/jobs").url, "/ops/jobs/")
        front = self.ask("get", "/ops/jobs/")
        self.assertIn("default-src 'none'", front["Content-Security-Policy"])
        addresses = set(re.findall(r'(?:href|src)="(/[^"]*)"', front.content.decode()))
        self.assertIn("/ops/jobs/static/live.js", addresses)
        for address in addresses:
            self.assertEqual(self.ask("get", html.unescape(address)).status_code, 200, address)
        script = self.ask("get", "/ops/jobs/static/live.js")
        self.assertIn("javascript", script["Content-Type"])
        self.assertEqual(len(script.content), int(script["Content-Length"]))
        again = self.ask(
            "get", "/ops/jobs/static/live.js", headers={"If-None-Match": script["ETag"]}
        )
        self.assertEqual(again.status_code, 304)
        self.assertContains(self.ask("get", "/ops/jobs/jobs", data={"text": "É</b>"}), self.job.id)
        self.assertEqual(self.ask("get", "/ops/jobs/nowhere").status_code, 404)

    def test_a_change_must_come_from_its_own_pages(self):
        for headers in ({}, {"Origin": "http://other.test"}, {"Sec-Fetch-Site": "same-site"}):
            self.assertEqual(self.post(f"{self.page}/cancel", headers).status_code, 403)
        self.assertEqual(self.job.status().state, "queued")
        done = self.post(f"{self.page}/cancel", OWN_ORIGIN)
        self.assertEqual((done.status_code, done["Location"]), (303, self.page))
        self.assertEqual(self.job.status().reason, "not wanted")
        refreshed = {"X-Requested-With": "fetch"}
        self.assertContains(self.ask("get", self.page, headers=refreshed), "Cancelled.")
        self.assertNotContains(self.ask("get", self.page, headers=refreshed), "Cancelled.")

    def test_only_active_staff_get_in(self):
        def statuses():
            answers = [self.ask("get", x) for x in (self.page, "/ops/jobs/static/live.js")]
            answers.append(self.post(f"{self.page}/cancel", OWN_ORIGIN))
            return {answer.status_code for answer in answers}

        User.objects.update(is_staff=False)
        self.assertEqual(statuses(), {403})
        User.objects.update(is_staff=True, is_active=False)
        self.assertEqual(statuses(), {302})
        self.client.logout()
        self.assertEqual(statuses(), {302})
        self.assertEqual(self.ask("get", self.page).url, f"/admin/login/?next={self.page}")
        self.assertEqual(self.job.status().state, "queued")

    def test_the_prefix_may_capture_values(self):
        for prefix in ["/acme/7", "/fr"]:
            for page in ["", f"jobs/{self.job.id}"]:
                self.assertContains(self.ask("get", f"{prefix}/{page}"), f'"{prefix}/static/')

    def test_it_can_be_read_only_and_open_to_others(self):
        self.client.logout()
        self.assertContains(self.ask("get", f"/wall/jobs/{self.job.id}"), "/wall/static/")
        self.assertEqual(self.post(f"/wall/jobs/{self.job.id}/cancel", OWN_ORIGIN).status_code, 403)


class UnderAsgi(UnderWsgi):
    client_class = AsyncClient

    def ask(self, method, path, **options):
        async def ask():
            return await getattr(self.client, method)(path, **options)

        return async_to_sync(ask)()


class BehindAScriptName(TransactionTestCase):
    def test_links_have_the_whole_prefix(self):
        page = self.client.get("/wall/jobs", SCRIPT_NAME="/shop")
        self.assertContains(page, 'src="/shop/wall/static/live.js"')
