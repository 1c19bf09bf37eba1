"""Making the result of a run, or of an `each`, once its steps have ended."""

from collections.abc import Mapping

from treadle.jobs.spec import Spec
from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.records import Document, Ending
from treadle.model.states import Reason, State
from treadle.serialization.codec import MAX_WRITE, check_size
from treadle.serialization.values import Unfit
from treadle.stores import Store
from treadle.support.errors import InvalidResult
from treadle.workflows.references import is_too_large_to_copy
from treadle.workflows.results import Results
from treadle.workflows.wiring import GAP, Wire, evaluate


def ender_of(steps: Mapping[int, Ending]) -> int | None:
    """The first step with `ends_run` to have succeeded."""
    enders = [at for at, step in steps.items() if step.ends_run and step.state == State.SUCCEEDED]
    return min(enders, key=lambda at: steps[at].finished_at or 0, default=None)


def skipped(claim: Claim) -> ClaimOutcome:
    """For a run that one above it has ended early."""
    return ClaimOutcome(claim.id, claim.token, Verdict.SKIPPED, reason=Reason.RUN_ENDED)


def gather(
    claim: Claim,
    spec: Spec,
    specs: Mapping[str, Spec],
    store: Store,
    steps: Mapping[int, Ending],
    wire: Wire | None,
) -> ClaimOutcome:
    """The outcome of a run whose failures, if any, were handled. Raises `InvalidResult`."""
    if (ender := ender_of(steps)) is not None:
        wire = ["step", ender, []]
    elif wire is None or any(step.reason == Reason.RUN_ENDED for step in steps.values()):
        return skipped(claim)
    try:
        results = Results(store, specs, steps, [wire])
        result = _returned(spec, claim.expansion_id or "", wire, results)
    except Unfit as unfit:
        raise InvalidResult(f"{spec.name}: {unfit.within('result')}") from None
    return ClaimOutcome(claim.id, claim.token, Verdict.SUCCEEDED, result)


def _returned(spec: Spec, expansion_id: str, wire: Wire, results: Results) -> Document:
    codec = spec.signature.result
    check_size(size := results.size(wire), MAX_WRITE)
    value = evaluate(wire, codec.annotation, results)
    if value is GAP and not codec.allows_none:
        raise Unfit(
            "it comes from a step that was skipped or failed as optional; "
            "allow None in the return type, or return a step that always runs"
        )
    value = None if value is GAP else value
    if is_too_large_to_copy(size):
        codec.check(value)
    elif not is_too_large_to_copy(size := len(document := codec.dump(value, MAX_WRITE)[0])):
        return document
    return results.reference(expansion_id, wire, size)
