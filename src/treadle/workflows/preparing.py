"""From a step's wiring to its arguments and gates, or for an `each`, to its items."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.jobs.keys import key
from treadle.jobs.options import Stored, dump_stored, load_stored
from treadle.jobs.spec import Spec
from treadle.jobs.timer import TIMER
from treadle.model.exchanges import Claim, ClaimOutcome, Verdict
from treadle.model.ids import expansion_of, new_id, step_id
from treadle.model.records import Document, Ending, Expansion, Gate, NewJob, NewStep
from treadle.model.states import Kind, Phase, Reason
from treadle.model.time import Micros, instant, micros
from treadle.serialization.codec import MAX_WRITE, check_size
from treadle.serialization.signature import Arguments
from treadle.serialization.values import Unfit
from treadle.signals.names import is_signal
from treadle.signals.steps import wait_for_send
from treadle.stores import Store
from treadle.support.documents import as_json
from treadle.support.errors import InvalidArguments, UsageError
from treadle.workflows.failures import failed_to_undo
from treadle.workflows.inputs import Inputs
from treadle.workflows.lagging import check_ended
from treadle.workflows.layout import listed
from treadle.workflows.planning import fitting
from treadle.workflows.references import Reference, is_too_large_to_copy
from treadle.workflows.results import Results, ended
from treadle.workflows.undos import undo_payload
from treadle.workflows.wiring import GAP, Wire, evaluate, payload_of


class Skipped(Exception):
    """A step is not to run."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def outcome(self, claim: Claim) -> ClaimOutcome:
        return ClaimOutcome(claim.id, claim.token, Verdict.SKIPPED, reason=self.reason)


def prepare(claim: Claim, spec: Spec, specs: Mapping[str, Spec], inputs: Inputs) -> ClaimOutcome:
    wiring = inputs.plan_of(claim)
    steps = inputs.steps_of(claim)
    check_ended(step.state for step in steps.values())
    if "undoes" in wiring:
        payload = undo_payload(wiring, inputs.store)
        gates = _undo_gates(claim, spec.gates(spec.signature.load(payload)))
        return ClaimOutcome(claim.id, claim.token, Verdict.PREPARED, payload=payload, gates=gates)
    if any(map(failed_to_undo, steps.values())):  # Not even an optional step gets past that.
        return ClaimOutcome(claim.id, claim.token, Verdict.CANCELLED, reason=Reason.UPSTREAM_FAILED)
    if "refusal" in wiring:
        raise InvalidArguments(wiring["refusal"])
    if "skip" in wiring:  # It is an item. Those that format 1 stored have no reason.
        return Skipped(wiring.get("reason", "its each() was skipped")).outcome(claim)
    wires = [*wiring["conditions"].values(), *wiring["arguments"].values()]
    wires += [wiring["each"]["items"]] if "each" in wiring else []
    results = Results(inputs.store, specs, steps, wires, inputs.cache)
    given = (
        _unmet_need([steps[position] for position in wiring["needs"]], inputs)
        or _unmet_condition(wiring["conditions"], results, spec)
        or _arguments(wiring["arguments"], results, spec)
    )
    if "each" in wiring:
        return _spread(claim, spec, wiring, results, given)
    if isinstance(given, Skipped):
        return given.outcome(claim)
    if is_signal(spec.name):
        return wait_for_send(claim, inputs.store, given)
    payload, arguments = _payload(claim, spec, wiring["arguments"], results, given)
    gates = _gates(spec, arguments, load_stored(claim.options))
    delay = wiring["delay"] + (_length(arguments, inputs.store) if spec is TIMER else 0)
    return ClaimOutcome(
        claim.id, claim.token, Verdict.PREPARED, delay=delay, payload=payload, gates=gates
    )


def fill_in(
    claim: Claim, reference: Reference, spec: Spec, specs: Mapping[str, Spec], inputs: Inputs
) -> Document:
    """The payload of a step that was laid out with a provisional reference. Raises `Skipped`."""
    steps, wires, codecs = inputs.steps_of(claim), reference.wire[2], spec.signature.codecs
    check_ended(step.state for step in steps.values())
    results = Results(inputs.store, specs, steps, wires.values(), inputs.cache)
    spec.signature.check_names(wires)
    copies = {
        name: x for name, wire in wires.items() if (x := results.verbatim(wire, codecs[name]))
    }
    if len(copies) == len(wires) and not is_too_large_to_copy(len(payload := payload_of(copies))):
        return payload
    # No gap is expected, but a deploy may have changed the options of a step that was stored.
    if isinstance(given := _arguments(wires, results, spec), Skipped):
        raise given
    return _payload(claim, spec, wires, results, given)[0]


def _length(timer: Arguments, store: Store) -> Micros:
    """How long a timer waits whose time came from another step."""
    if until := timer.get("until"):
        return max(instant(until, "until") - store.now(), 0)
    return micros(timer.get("duration", 0), "duration")


def _unmet_need(needs: Sequence[Ending], inputs: Inputs) -> Skipped | None:
    for step in needs:
        if not inputs.wholly_succeeded(step):
            return Skipped(f"it needs {ended(step)}")
    return None


def _unmet_condition(conditions: Mapping[str, Any], results: Results, spec: Spec) -> Skipped | None:
    for word, wire in conditions.items():
        try:
            value = evaluate(wire, bool, results)
        except Unfit as unfit:
            raise UsageError(f"{spec.name}: {unfit.within(word)}") from None
        if value is GAP:
            return Skipped(f"its {word}= condition reads {results.gap_in(wire)}")
        if bool(value) != (word == "when"):
            return Skipped(f"its {word}= condition was {'true' if value else 'false'}")
    return None


def _arguments(wires: Mapping[str, Any], results: Results, spec: Spec) -> Arguments | Skipped:
    """The step is skipped if one is a gap that its parameter does not allow."""
    signature, arguments = spec.signature, {}
    signature.check_names(wires)
    sizes = {name: results.size(wire) for name, wire in wires.items()}
    # Gaps have no size. They go first, so that a step is skipped before it is refused.
    for name in sorted(wires, key=lambda name: sizes[name] > 0):
        wire = wires[name]
        try:
            check_size(sizes[name] and sum(sizes.values()), MAX_WRITE)
            value = evaluate(wire, signature.codecs[name].annotation, results)
        except Unfit as unfit:
            raise signature.refusal(unfit.within(name)) from None
        if value is GAP and not signature.codecs[name].allows_none:
            return Skipped(f"its argument {name} comes from {results.gap_in(wire)}")
        arguments[name] = None if value is GAP else value
    return {name: arguments[name] for name in wires}


def _payload(
    claim: Claim, spec: Spec, wires: Mapping[str, Wire], results: Results, given: Arguments
) -> tuple[Document, Arguments]:
    """The arguments as a copy or as a reference, and as validated."""
    signature, wire, valid = spec.signature, ["build", "", wires], {}
    if is_too_large_to_copy(results.size(wire)):
        for name, value in given.items():
            try:
                valid[name] = signature.codecs[name].check(value)
            except Unfit as unfit:
                raise signature.refusal(unfit.within(name)) from None
    else:
        # What it takes from inside results has no size until it has been dumped.
        payload, valid = signature.dump(given, MAX_WRITE)
        if not is_too_large_to_copy(len(payload)):
            return payload, valid
    return results.reference(expansion_of(claim.id), wire), valid


def _spread(
    claim: Claim,
    spec: Spec,
    wiring: Mapping[str, Any],
    results: Results,
    given: Arguments | Skipped,
) -> ClaimOutcome:
    """Make one job for each item. If `given` is a skip, every item is made to be skipped.

    The arguments that the items share are stored once, in the plan of the `each`.
    """
    each, signature, expansion_id = wiring["each"], spec.signature, new_id()
    first = next(iter(signature.parameters))
    annotation: Any = signature.codecs[first].annotation
    try:
        check_size(size := results.size(each["items"]), MAX_WRITE)
        items = evaluate(each["items"], list[annotation], results)
        if items is GAP:
            return Skipped(f"its items come from {results.gap_in(each['items'])}").outcome(claim)
        items = listed(items)
    except Unfit as unfit:
        raise signature.refusal(unfit.within(first)) from None

    shared_payload, shared = (
        signature.dump({})
        if isinstance(given, Skipped)
        else _payload(claim, spec, wiring["arguments"], results, given)
    )
    stored = load_stored(claim.options)
    options = dump_stored({**stored, "shares": True} if shared else stored)
    window = [Gate(key("each", claim.id), each["concurrency"])] if each["concurrency"] else []
    large = is_too_large_to_copy(size)
    origin = results.item_wires(expansion_of(claim.id), each["items"]) if large else None

    def planned(position: int, item: object) -> tuple[Phase, str, Sequence[Gate]]:
        if isinstance(given, Skipped):
            return Phase.PREPARE, as_json({"inputs": [], "skip": True, "reason": given.reason}), ()
        try:
            payload, own = signature.dump({first: item})
            gates = _gates(spec, own | shared, stored) if spec.is_gated else ()
        except InvalidArguments as refusal:
            if each["optional"]:  # Then it must not keep the others from running.
                return Phase.PREPARE, as_json({"inputs": [], "refusal": str(refusal)}), ()
            raise InvalidArguments(f"item {position}: {refusal}") from None
        if origin:
            payload = results.reference(origin[0], ["build", "", {first: origin[1][position]}])
        return Phase.RUN, payload, [*gates, *window] if gates else window

    undoable, watched = each.get("undoable", False), each.get("watched", False)
    protection = spec.undo_protection if undoable and spec.kind is Kind.JOB else None
    steps = []
    for position, item in enumerate(items):
        phase, payload, gates = planned(position, item)
        job = NewJob(
            step_id(expansion_id, position), spec.name, claim.queue, claim.priority, payload,
            options, spec.kind, wiring["delay"] * (phase is Phase.RUN), None, each["expires_in"],
            gates,
        )  # fmt: skip
        name = f"{each['name']}[{position}]"
        steps.append(NewStep(job, name, phase, (), each["optional"], False, protection))
    plan = as_json({"size": len(steps), "shared": shared_payload, "watched": watched})
    expansion = Expansion(expansion_id, plan, steps, watching=watched, protects=undoable)
    outcome = ClaimOutcome(claim.id, claim.token, Verdict.EXPANDED, expansion=expansion)
    return fitting(outcome, claim)


def _gates(spec: Spec, arguments: Arguments, stored: Stored) -> Sequence[Gate]:
    gates = spec.gates(arguments)
    for gate in gates:
        if gate.key in stored.get("held", ()):
            raise UsageError(
                f"{spec.name} needs a slot of {gate.key}, which its own run holds, so it could "
                "deadlock; give the run and the step limits of different names or keys"
            )
    return gates


def _undo_gates(claim: Claim, gates: Sequence[Gate]) -> Sequence[Gate]:
    """An undo must not be refused, so if its own run holds a slot, undos take turns in that."""
    held = load_stored(claim.options).get("held", ())
    return [Gate(key("each", f"{claim.root} {x.key}"), 1) if x.key in held else x for x in gates]
