"""One store made of several: each operation goes to all of them, and their answers must agree."""

from collections import Counter, defaultdict
from pprint import pformat

from treadle.model.exchanges import Exchanged
from treadle.model.records import Changed, ChangedMany


class Lockstep:
    """Has the operations of a store, and gives the answers of the first of `stores`.

    After each change it also reads back every store's new events, and compares those.
    """

    READS = frozenset({
        "now", "get", "endings", "count_steps", "find_steps", "ahead", "counts", "activity",
        "gates", "limit_settings", "backlogs", "first_in_line",
        "workers", "queues", "documents", "due_documents", "listed_documents",
        "activity_by_name", "longest_waiting", "ids_starting", "last_finished", "output",
    })  # fmt: skip

    def __init__(self, stores, *, with_limited):
        """`stores` maps names to stores. Without `with_limited`, those events are left out."""
        self.stores = stores
        self.calls = []
        self.events_seen = []
        self._with_limited = with_limited
        self._cursors = {name: store.events(None, 1)[1] for name, store in stores.items()}
        self._lagging = dict(self._cursors)
        self._announced = {name: set() for name in stores}

    def __getattr__(self, operation):
        def call(*arguments, **options):
            self.calls.append((operation, arguments, options))
            answers = {
                name: getattr(store, operation)(*arguments, **options)
                for name, store in self.stores.items()
            }
            if operation not in self.READS:
                self._compare_events(operation, answers)
            self._agree(operation, {name: _fixed(operation, a) for name, a in answers.items()})
            return next(iter(answers.values()))

        return call

    def find(self, query):
        """The records of every page. Each store has cursors of its own."""
        self.calls.append(("find", (query,), {}))
        pages = {name: list(_pages(store, query)) for name, store in self.stores.items()}
        self._agree("find", pages)
        return [record for page in next(iter(pages.values())) for record in page]

    def scan(self, scan):
        """Of one step that reaches the end. Each store has positions of its own."""
        self.calls.append(("scan", (scan,), {}))
        found = {name: store.scan(scan).candidates for name, store in self.stores.items()}
        self._agree("scan", {name: [job[1:] for job in jobs] for name, jobs in found.items()})

    def trim(self):
        """As for a reader that reads only in `catch_up`."""
        self.calls.append(("trim", (), {}))
        for name, store in self.stores.items():
            store.trim([self._lagging[name]])

    def catch_up(self, what):
        """Compare the events of one sort since the last call, read as a trigger reads them."""
        self.calls.append(("events", (what,), {}))
        found = {name: [] for name in self.stores}
        for name, store in self.stores.items():
            end = store.events(None, 1)[1]
            while (cursor := self._lagging[name]) != end:
                entries, self._lagging[name] = store.events(cursor, 20, end, [(what, "")])
                found[name] += [(x.time, x.event.job_id) for x in entries if x.event.what == what]
        self._agree("events", {name: sorted(events) for name, events in found.items()})

    def _compare_events(self, operation, answers):
        self.calls.append(("events", (), {}))
        logged = {}
        for name, store in self.stores.items():
            entries, self._cursors[name] = store.events(self._cursors[name], 10_000)
            events = [entry.event for entry in entries]
            if (returned := _events_in(operation, answers[name])) is not None:
                self._agree("events", {f"{name} returned": returned, f"{name} stored": events})
            # The order between different jobs within one commit is left open.
            logged[name] = defaultdict(list)
            for _, time, event in entries:
                if self._counts(name, event):
                    logged[name][event.job_id or event.name].append((time, event))
        self._agree("events", logged)
        self.events_seen += events

    def _counts(self, name, event):
        """A job may be called `limited` again when another has taken the room that it hoped for.
        How many get that hope is each store's own choice, so only the first time is compared."""
        announced = self._announced[name]
        if event.what != "limited":
            announced.discard(event.job_id)
            return True
        first = event.job_id not in announced
        announced.add(event.job_id)
        return first and self._with_limited

    def _agree(self, what, answers):
        (first, expected), *others = ((name, _plain(answer)) for name, answer in answers.items())
        for name, answer in others:
            if answer != expected:
                changes = [call for call in self.calls if call[0] not in {*self.READS, "events"}]
                raise AssertionError(
                    f"{first} and {name} differ in {what}{_difference(expected, answer)}\n"
                    f"The last calls were:\n{pformat(changes[-3:], width=160)}"
                )


def _pages(store, query):
    while True:
        records, cursor = store.find(query)
        yield records
        if cursor is None:
            return
        query = query._replace(cursor=cursor)


def _events_in(operation, answer):
    if isinstance(answer, Changed | ChangedMany | Exchanged):
        return answer.events
    return answer if operation in ("fire_timers", "retire", "rescue", "set_limits") else None


def _fixed(operation, answer):
    """The part of an answer, other than its events, that the contract fixes."""
    match operation:
        case "exchange":  # A store may ask a worker to come back sooner than it needs to.
            return {"claims": answer.claims, "revoked": sorted(answer.revoked)}
        case "cancel" | "redrive":
            return answer.answer
        case "cancel_many" | "redrive_many":
            return answer.answers
        case "counts" | "drain":
            return sorted(answer)
        case "documents" | "due_documents" | "listed_documents":  # Only the order is fixed.
            return [found._replace(position=bool(found.position)) for found in answer]
        case "gates":
            return [gate._replace(holders=sorted(gate.holders)) for gate in answer]
        case "backlogs":
            waiting = Counter()
            for gates, jobs in answer:
                waiting[" ".join(gate.key for gate in gates)] += jobs
            return dict(waiting)
        case "fire_timers" | "set_limits" | "retire" | "rescue":
            return None
    return answer


def _plain(value):
    """Records as dictionaries and sequences as lists, so that a difference can be named."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, bool) else value  # So that 1 does not pass for True.


def _difference(one, other):
    """The path to the first place where two values differ, and what each has there."""
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict):
        key = next(key for key in one | other if one.get(key, ...) != other.get(key, ...))
        owner = f" of {one['id']}" if "id" in one else ""
        return f"[{key!r}{owner}]{_difference(one.get(key), other.get(key))}"
    return f":\n{one!r}\n{other!r}"
