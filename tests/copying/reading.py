"""All that the contract can read from a store."""

from collections import Counter

from treadle.model.queries import Query, Scan
from treadle.model.states import FINISHED

KINDS = (
    "schedule", "other", "checkpoint", "defaults", "bullmq", "signal", "signal-receipt",
    "signal-restart",
)  # fmt: skip
"""Of documents. The roster is left out, since its cursors are each store's own."""


def everything(store):
    jobs = store.find(Query(limit=10**6)).records
    ids, backlogs = [job.id for job in jobs], Counter()
    for gates, waiting in store.backlogs():
        backlogs[tuple(gate.key for gate in gates)] += waiting
    keys = sorted({gate.key for job in jobs for gate in job.gates})
    documents = [document for kind in KINDS for document in store.documents(kind, None)]
    lists = sorted({(x.kind, x.list_name) for x in documents if x.list_name})
    return {
        "jobs": jobs,
        "endings": store.endings(ids),
        "positions": store.scan(Scan(Query(limit=1000))).candidates,
        "counts": sorted(store.counts()),
        "ahead": [store.ahead(job.id) for job in jobs[:100] if job.state == "queued"],
        "steps": [store.count_steps(job.expansion_id) for job in jobs if job.expansion_id],
        "last finished": [store.last_finished(state, 10**6) for state in sorted(FINISHED)],
        "output": [
            store.output(job.root or job.id, 0, 1000, step_id=job.root and job.id)
            for job in jobs[:200]
        ],
        "activity": (store.activity(), store.activity_by_name(0)),
        "gates": [gate._replace(holders=sorted(gate.holders)) for gate in store.gates(None, 1000)],
        "backlogs": backlogs,
        "lines": list(map(store.first_in_line, keys)),
        "limits": store.limit_settings(None),
        "queues": store.queues(),
        "workers": [worker[:2] for worker in store.workers()],
        "documents": documents,
        "due": store.due_documents(KINDS, 10**15, 1000),
        "lists": [store.listed_documents(kind, [name], 1000) for kind, name in lists],
    }
