"""The node of an `each`, once it has made its items."""

from collections.abc import Sequence

from pydantic_core import from_json

from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.failures import dump_error
from treadle.model.records import Ending, Expansion, Record
from treadle.model.states import REDRIVABLE, Phase, Reason, State
from treadle.stores import Store
from treadle.workflows.failures import failed_to_undo, has_failed, innermost
from treadle.workflows.gathering import skipped
from treadle.workflows.inputs import Inputs
from treadle.workflows.lagging import check_ended, record_of
from treadle.workflows.references import Reference
from treadle.workflows.results import read_steps
from treadle.workflows.undoing import undone_above

_FROM_ABOVE = (Reason.RUN_FAILED, Reason.RUN_CANCELLED, Reason.RUN_TIMED_OUT)


def gather_items(claim: Claim, inputs: Inputs) -> ClaimOutcome:
    plan, store = inputs.plan_of(claim), inputs.store
    if plan.get("watched") and (node := record_of(claim, store)).pending:
        # An item has failed. Only the run can tell whether the others should go on.
        store.wake([claim.parent or ""])
        return _waiting(claim, node, [])
    items = list(inputs.steps_of(claim).values())
    check_ended(item.state for item in items)
    failed = [item for item in items if failed_to_undo(item)]
    if claim.cancelling and not failed:
        return ClaimOutcome(claim.id, claim.token, Verdict.CANCELLED, reason=claim.cancelling)
    if failed := failed or [item for item in items if has_failed(item)]:
        if all(item.state == State.CANCELLED and item.reason in _FROM_ABOVE for item in failed):
            # If it failed instead, an optional `each` would pass for one that had its turn.
            return ClaimOutcome(claim.id, claim.token, Verdict.CANCELLED, reason=failed[0].reason)
        error = dump_error(innermost(failed))
        return ClaimOutcome(claim.id, claim.token, Verdict.FAILED, error=error)
    if any(item.reason == Reason.RUN_ENDED for item in items):
        return skipped(claim)
    result = Reference(claim.expansion_id or "", ["items", plan["size"]]).dump()
    return ClaimOutcome(claim.id, claim.token, Verdict.SUCCEEDED, result)


def resume_items(claim: Claim, store: Store) -> ClaimOutcome:
    """Redrive the items that failed, and the nested runs in which something was undone."""
    node = record_of(claim, store)
    watched = from_json(node.plan or "{}").get("watched", False)
    if not (node.protection or watched):
        return ClaimOutcome(claim.id, claim.token, Verdict.RESUMED)
    items = read_steps(store, node.expansion_id or "", node.size, 0)
    again = [at for at, item in items.items() if failed_to_undo(item)]
    entered = set() if again else undone_above(node, store)[1]
    again = again or [at for at, item in items.items() if has_failed(item) or item.id in entered]
    return _waiting(claim, node, again, watched)


def _waiting(claim: Claim, node: Record, again: list[int], watching: bool = False) -> ClaimOutcome:
    expansion = Expansion(
        node.expansion_id or "", node.plan or "", (), node.size, again, watching=watching
    )
    return ClaimOutcome(claim.id, claim.token, Verdict.EXTENDED, expansion=expansion)


def failed_item(step: Ending, store: Store) -> Ending | None:
    """The first item that has failed, of an `each` whose other items may still run."""
    item = first_item(step, sorted(REDRIVABLE), store)
    return item if item and has_failed(item) else None


def first_item(step: Ending, states: Sequence[State], store: Store) -> Ending | None:
    """The first item of an `each` that is in one of these states."""
    [node] = store.get([step.id])
    if not node.expansion_id or node.phase != Phase.GATHER:
        return None
    return next(iter(store.endings(store.find_steps(node.expansion_id, states, 1), 0)), None)
