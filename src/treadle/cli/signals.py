"""`treadle signal`."""

from typing import Annotated

from typer import Argument, Option

from treadle import InvalidArguments, UsageError
from treadle.cli.options import Json, Namespace, Url, use_store
from treadle.cli.output import output_kept_clean, report
from treadle.cli.targets import TARGET_HELP, find_signal
from treadle.cli.values import Reader
from treadle.serialization.values import Unfit
from treadle.signals.pairing import firsts
from treadle.signals.steps import described
from treadle.signals.stored import Channel


def signal(
    target: Annotated[str, Argument(metavar="TARGET:SIGNAL", help=f"{TARGET_HELP}, and a signal.")],
    key: Annotated[str, Argument(help="The key that the step waits for.")],
    value: Annotated[str, Argument(help="Read as the signal's type; JSON for a model or a list.")],
    idempotency_key: Annotated[str | None, Option(help="A repeat with it sends nothing.")] = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Send a signal to the step that waits for this key, or keep it for the next that does."""
    with output_kept_clean():
        found = find_signal(target)
    try:
        read = Reader(found._spec.signature.result).from_words([value])
    except Unfit as unfit:
        raise InvalidArguments(f"the signal {found.name}: {unfit.within('value')}") from None
    registry = found._registry
    use_store(registry, url, namespace)
    if registry.location == "memory://":
        raise UsageError("a send to memory:// would end with this command; give a lasting --url")
    sending = found._sending(key, read, idempotency_key)
    sending.commit(registry.store)
    channel = Channel(found.name, key)
    repeat = sending.was_repeat
    kept = not repeat and firsts(registry.store, channel)[0] is not None
    text = f"Sent {described(channel)}."
    if repeat:
        text = f"Sent nothing, as an earlier send had the idempotency key {idempotency_key!r}."
    elif kept:  # This is all that shows a mistyped key.
        text += " No step waits for that key, so it is kept until one does."
    report(as_json, {"signal": found.name, "key": key, "kept": kept, "repeat": repeat}, text)
