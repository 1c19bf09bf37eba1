"""A BullMQ job that this worker has locked, and the changes that tell Node how it is going.

A change is a dict for `apply` in `lua/serving.lua`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from pydantic_core import from_json

from treadle.contrib.bullmq.dialects import Plain, loose_json, write_progress
from treadle.model.records import Record
from treadle.model.states import Kind
from treadle.support.documents import as_json

Change: TypeAlias = dict[str, Any]


@dataclass(slots=True)
class Held:
    """Its fields, up to `last_line`, are those that `bullmq.claim` gives."""

    token: str
    id: str
    name: str
    data: str
    options: dict[str, Any]
    priority: int
    stalls: int
    receipt: str
    """The id of its Treadle job. It is in the BullMQ job's hash before that job is enqueued."""
    resumed: bool
    """Whether an earlier claim wrote the receipt, and so may have enqueued the job."""
    scheduler: str | None = None
    verdict: str | None = None
    """Why BullMQ wants it failed without being run."""
    traces: str | None = None
    last_line: str | None = None
    """The time of the last log line that Node has been given."""
    progress: str | None = None
    state: str | None = None
    """That of its Treadle job, when last read."""

    @classmethod
    def claimed(cls, token: str, fields: dict[str, Any]) -> "Held":
        fields["options"] = loose_json(fields["options"]) or {}
        return cls(token, **fields)

    def change(self, **fields: object) -> Change:
        return {"id": self.id, "token": self.token, **fields}

    def news(self, record: Record, dialect: Plain) -> Change:
        """The progress and log lines that Node has not had. A run's progress counts its steps."""
        news: Change = {}
        progress = record.progress and write_progress(from_json(record.progress))
        if not progress and record.kind == Kind.WORKFLOW and record.size:
            done = record.size - record.pending
            progress = write_progress({"completed": done, "total": record.size})
        if progress and progress != self.progress:
            self.progress = news["progress"] = progress
        if record.logs and (lines := self._new_lines(from_json(record.logs))):
            self.last_line = news["last_line"] = str(lines[-1]["time"])
            news["lines"] = list(map(dialect.write_line, lines))
            news["keep"] = str(self.options.get("kl") or "")
        return news

    def _new_lines(self, lines: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """The lines after `last_line`, by position and not by time, as workers' clocks differ."""
        given = [at for at, line in enumerate(lines, 1) if str(line["time"]) == self.last_line]
        return lines[max(given, default=0) :]

    def completed(self, result: str) -> Change:
        keep = {"keep": self._keep("removeOnComplete"), "keep_failed": self._keep("removeOnFail")}
        return {"ending": {"result": result, **keep}}

    def failed(self, reason: str, trace: str = "") -> Change:
        """The failure is final. Treadle has retried already, so BullMQ's `attempts` is ignored."""
        traces = [*(loose_json(self.traces) or ()), trace or reason]
        if (limit := self.options.get("stackTraceLimit")) is not None:
            traces = traces[-limit:] if limit else []
        keep = self._keep("removeOnFail")
        return {"ending": {"reason": reason, "traces": as_json(traces), "keep_failed": keep}}

    def _keep(self, option: str) -> object:
        remove = self.options.get(option)
        if isinstance(remove, bool | None):
            return {"count": 0 if remove else -1}
        return remove if isinstance(remove, dict) else {"count": remove}
