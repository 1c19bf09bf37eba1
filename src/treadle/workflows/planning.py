"""From a layout to jobs, and from a step's wiring to its arguments.

A step that depends on nothing is stored ready to run. Any other is stored with its wiring as its
payload, and is claimed once to be *prepared* when the steps before it have ended.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.jobs.codec import MAX_WRITE, check_size
from treadle.jobs.keys import key
from treadle.jobs.options import Stored, dump_stored, load_stored
from treadle.jobs.signature import Arguments
from treadle.jobs.spec import Spec, each_name
from treadle.jobs.values import Unfit
from treadle.model.errors import UsageError
from treadle.model.ids import child_id, new_id
from treadle.model.records import Claim, Expansion, Gate, NewJob, NewStep, Outcome, Verdict
from treadle.model.states import Kind, Phase
from treadle.model.time import micros
from treadle.stores.support import as_json
from treadle.workflows.inputs import Inputs, Results
from treadle.workflows.layout import Layout, Step, listed
from treadle.workflows.wiring import GAP, resolve

MAX_NESTING = 1000


def expand(claim: Claim, spec: Spec, specs: Mapping[str, Spec], arguments: Arguments) -> Outcome:
    stored = load_stored(claim.options)
    inherited: Stored = {"depth": stored.get("depth", 0) + 1}
    if inherited["depth"] > MAX_NESTING:
        raise UsageError(
            f"{spec.name} is nested past the limit of {MAX_NESTING:,} workflows; "
            "check that its recursion ends, or do more in each level"
        )
    if held := [*stored.get("held", ()), *(g.key for g in spec.gates(arguments) if not g.interval)]:
        inherited["held"] = held
    if "metadata" in stored:
        inherited["metadata"] = stored["metadata"]

    layout, brood = Layout(spec, specs, arguments), new_id()
    steps = [
        _new_step(step, child_id(brood, position), claim.priority, inherited)
        for position, step in enumerate(layout.steps)
    ]
    plan = {"brood": brood, "steps": [step.name for step in layout.steps], "result": layout.result}
    expansion = _checked(Expansion(brood, as_json(plan), steps))
    return Outcome(
        claim.id, claim.token, Verdict.EXPANDED, expansion=expansion, timeout=_timeout(spec, stored)
    )


def resume(claim: Claim, spec: Spec) -> Outcome:
    timeout = _timeout(spec, load_stored(claim.options)) if claim.kind == Kind.WORKFLOW else None
    return Outcome(claim.id, claim.token, Verdict.RESUMED, timeout=timeout)


def _timeout(spec: Spec, stored: Stored) -> int | None:
    timeout = spec.timeout_for(stored)
    return None if timeout is None else micros(timeout)


def _new_step(step: Step, job_id: str, run_priority: int, inherited: Stored) -> NewStep:
    spec, settings, upstreams = step.spec, step.settings, step.upstreams
    priority = run_priority if settings.priority is None else settings.priority
    options = as_json({**inherited, **settings.stored})
    job = NewJob(
        job_id, spec.name, settings.queue, priority, "", options, spec.kind, at=settings.at,
        expires_in=settings.expires_in,
    )  # fmt: skip
    if not (upstreams or step.conditions or step.items or spec.is_gated):
        members = (f'"{name}":{document}' for name, (_, document) in step.arguments.items())
        job = job._replace(payload=f"{{{','.join(members)}}}", delay=settings.delay)
        return NewStep(job, step.name, Phase.RUN, (), step.optional, step.ends_run)

    wiring: dict[str, Any] = {
        "arguments": step.arguments,
        "conditions": step.conditions,
        "inputs": sorted({*step.reads, *step.needs}),
        "needs": step.needs,
        "delay": settings.delay,
    }
    if step.items:
        job = job._replace(name=each_name(spec.name), kind=Kind.EACH, expires_in=None)
        wiring["each"] = {
            "items": step.items,
            "name": step.name,
            "optional": step.optional,
            "concurrency": settings.step.get("concurrency"),
            "expires_in": settings.expires_in,
        }
    job = job._replace(payload=as_json(wiring))
    return NewStep(job, step.name, Phase.PREPARE, upstreams, step.optional, step.ends_run)


def prepare(claim: Claim, spec: Spec, specs: Mapping[str, Spec], inputs: Inputs) -> Outcome:
    wiring, steps = inputs.of(claim)
    results = Results(steps, specs)
    skipped = Outcome(claim.id, claim.token, Verdict.SKIPPED)
    if not all(map(results.succeeded, wiring["needs"])) or not _holds(wiring, results, spec):
        return skipped

    signature, arguments = spec.signature, {}
    signature.check_names(wiring["arguments"])
    for name, wire in wiring["arguments"].items():
        try:
            value = resolve(wire, signature.codecs[name].annotation, results)
        except Unfit as unfit:
            raise signature.refusal(unfit.within(name)) from None
        if value is GAP and not signature.codecs[name].allows_none:
            return skipped
        arguments[name] = None if value is GAP else value
    # The limit on one value was met where each came from; the result of an `each` may be larger.
    payload, arguments = signature.dump(arguments, MAX_WRITE)
    if "each" in wiring:
        return _spread(claim, spec, wiring, results, payload, arguments) or skipped
    gates = _gates(spec, arguments, load_stored(claim.options))
    return Outcome(
        claim.id, claim.token, Verdict.PREPARED, delay=wiring["delay"], payload=payload, gates=gates
    )


def _holds(wiring: Mapping[str, Any], results: Results, spec: Spec) -> bool:
    for word, wire in wiring["conditions"].items():
        try:
            value = resolve(wire, bool, results)
        except Unfit as unfit:
            raise UsageError(f"{spec.name}: {unfit.within(word)}") from None
        if value is GAP or bool(value) != (word == "when"):
            return False
    return True


def _spread(
    claim: Claim,
    spec: Spec,
    wiring: Mapping[str, Any],
    results: Results,
    shared_payload: str,
    shared: Arguments,
) -> Outcome | None:
    """One job an item. The arguments that they share stand once, in the node's plan."""
    each, signature, brood = wiring["each"], spec.signature, new_id()
    first = next(iter(signature.parameters))
    annotation: Any = signature.codecs[first].annotation
    try:
        items = resolve(each["items"], list[annotation], results)
        if items is GAP:
            return None
        items = listed(items)
    except Unfit as unfit:
        raise signature.refusal(unfit.within(first)) from None

    stored = load_stored(claim.options)
    options = dump_stored({**stored, "shares": True} if shared else stored)
    size = each["concurrency"]
    window = [Gate(key("each", claim.id), size)] if size else []
    steps = []
    for position, item in enumerate(items):
        try:
            document, item = signature.codecs[first].dump(item)
        except Unfit as unfit:
            raise signature.refusal(unfit.within(first, position)) from None
        gates = (
            [*_gates(spec, {first: item, **shared}, stored), *window] if spec.is_gated else window
        )
        job = NewJob(
            child_id(brood, position), spec.name, claim.queue, claim.priority,
            f'{{"{first}":{document}}}', options, spec.kind, wiring["delay"], None,
            each["expires_in"], gates,
        )  # fmt: skip
        steps.append(NewStep(job, f"{each['name']}[{position}]", optional=each["optional"]))
    plan = f'{{"brood":"{brood}","size":{len(steps)},"shared":{as_json(shared_payload)}}}'
    expansion = _checked(Expansion(brood, plan, steps))
    return Outcome(claim.id, claim.token, Verdict.EXPANDED, expansion=expansion)


def _gates(spec: Spec, arguments: Arguments, stored: Stored) -> Sequence[Gate]:
    gates = spec.gates(arguments)
    for gate in gates:
        if gate.key in stored.get("held", ()):
            raise UsageError(
                f"{spec.name} needs a slot of {gate.key}, which its own run holds, so it could "
                "deadlock; give the run and the step limits of different names or keys"
            )
    return gates


def _checked(expansion: Expansion) -> Expansion:
    try:
        size = len(expansion.plan) + sum(len(step.job.payload) for step in expansion.steps)
        check_size(size, MAX_WRITE)
    except Unfit as unfit:
        raise UsageError(f"the steps' arguments together: {unfit}") from None
    return expansion
