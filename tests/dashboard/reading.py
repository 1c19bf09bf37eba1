"""A page as its reader sees it."""

from html.parser import HTMLParser

from tests.support.waiting import eventually

_VOID = {"meta", "link", "input", "img"}


class Page(HTMLParser):
    """`page["queues"]` is the text inside the element with that id."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        self.html = response.text
        self.elements = []
        self._open, self._texts = [], {}
        self.feed(self.html)

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self.elements.append((tag, attributes))
        if tag not in _VOID:
            self._open.append(attributes.get("id"))
            self._texts.setdefault(attributes.get("id"), [])

    def handle_endtag(self, tag):
        self._open.pop()

    def handle_data(self, data):
        for element in filter(None, self._open):
            self._texts[element].append(data)

    def __getitem__(self, element):
        return " ".join(" ".join(self._texts[element]).split())

    def __contains__(self, element):
        return element in self._texts

    def values(self, attribute, tag=None):
        return [a[attribute] for t, a in self.elements if attribute in a and tag in (None, t)]

    @property
    def jobs(self):
        """The ids of the jobs in its tables."""
        return [id.removeprefix("job-") for id in self.values("id", "tr") if id.startswith("job-")]

    @property
    def nodes(self):
        """The state of each node in its graph."""
        return [c.removeprefix("node ") for c in self.values("class", "a") if c.startswith("node ")]


def read(client, path, status=200, **query):
    return Page(client.get(path, params=query or None), status)


def ended(handle):
    eventually(lambda: handle.status().state.finished)
    return handle
