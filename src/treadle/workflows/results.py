"""The results of a run's steps, read from the store in pieces, and only when they are wanted."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self, get_args, get_origin

from pydantic_core import from_json

from treadle.jobs.spec import Spec
from treadle.model.ids import step_id
from treadle.model.records import Document, Ending
from treadle.model.states import Kind, State
from treadle.serialization.codec import MAX_WRITE, Codec, check_size, codec_for
from treadle.serialization.signature import Arguments
from treadle.serialization.tags import WITH_MARK, part_of, plain
from treadle.serialization.values import Unfit
from treadle.stores import Store
from treadle.support.batching import batches
from treadle.support.documents import as_json
from treadle.support.errors import InvalidResult, JobNotFound
from treadle.workflows.cache import Cache
from treadle.workflows.lagging import check_ended
from treadle.workflows.references import Reference, is_reference
from treadle.workflows.wiring import GAP, Wire, evaluate, keep_defaults, keys_of, sources

PIECE = 4 * 2**20
"""The bytes of results in one read, unless a single result has more."""
_PAGE = 1000
_SHORT, _LONG = 128, 16 * 2**10
_WORTH_SHARING = 1024


class Outdated(Unfit):
    """A stored result does not fit what its job is now said to return."""


class Loaded(NamedTuple):
    value: Any
    untyped_document: Document = ""
    """The stored result, if this worker does not know the step's job."""
    has_details: bool = False
    """Whether that document has details, such as zones, which loading it as plain JSON lost."""


def read_endings(store: Store, ids: Sequence[str], largest: int | None = None) -> dict[str, Ending]:
    """Short results come with their endings, to save a round trip. Long ones give only a size.

    Steps may end between pages. The last page is read first, so that with `ids` in the order of
    their positions, no step shows the effect of an upstream that still seems to run.
    """
    if largest is None:
        largest = min(_LONG, max(_SHORT, PIECE // max(len(ids), 1)))
    pages = reversed([*batches(ids, _PAGE)])
    return {step.id: step for page in pages for step in store.endings(page, largest)}


def by_position(ids: Mapping[int, str], found: Mapping[str, Ending]) -> dict[int, Ending]:
    if not all(job_id in found for job_id in ids.values()):
        raise JobNotFound("the run has been laid out again or deleted")
    return {position: found[job_id] for position, job_id in ids.items()}


def read_steps(
    store: Store, expansion_id: str, size: int, largest: int | None = None
) -> dict[int, Ending]:
    """All the steps of an expansion, by position."""
    ids = {position: step_id(expansion_id, position) for position in range(size)}
    return by_position(ids, read_endings(store, list(ids.values()), largest))


def ended(step: Ending) -> str:
    """A step that did not wholly succeed, in words."""
    words = {State.SKIPPED: "was skipped", State.SUCCEEDED: "has items that did not succeed"}
    return f"{step.step}, which {words.get(State(step.state), step.state)}"


class Results:
    """The results of the steps of one expansion, by their positions.

    `wires` are all that will be evaluated, so that the results which they read can come together.
    With a `cache`, a result of which many steps each take a part is loaded once for them all.
    """

    def __init__(
        self,
        store: Store,
        specs: Mapping[str, Spec],
        steps: Mapping[int, Ending],
        wires: Iterable[Wire],
        cache: Cache | None = None,
    ) -> None:
        self.built: list[tuple[Wire, object]] = []
        """Each `build` wire that has been evaluated, with what it made."""
        self._store = store
        self._specs = specs
        self._steps = steps
        self._wires = wires
        self._cache = cache
        self._piece: dict[int, Ending] = {}
        self._inner: dict[int, Results] = {}
        self._loaded: dict[int, Loaded] = {}
        self._loaded_bytes = 0

    @classmethod
    def behind(cls, reference: Reference, store: Store, specs: Mapping[str, Spec]) -> Self:
        ids = {at: step_id(reference.expansion_id, at) for at, _ in sources(reference.wire)}
        steps = by_position(ids, read_endings(store, list(ids.values())))
        check_ended(step.state for step in steps.values())
        return cls(store, specs, steps, [reference.wire])

    def size(self, wire: Wire) -> int:
        """The bytes of the results that the wire takes whole, found without loading them."""
        return sum(self._size(position) for position, whole in sources(wire) if whole)

    def _size(self, position: int) -> int:
        step = self._steps[position]
        if step.state != State.SUCCEEDED:
            return 0
        # A run's reference may be so long that it was left out of its ending.
        stored = self._stored(position) if step.kind == Kind.WORKFLOW else step.result
        if not is_reference(stored):
            return step.result_size
        reference = Reference.load(stored or "")
        return reference.size or self._behind(position, reference).size(reference.wire)

    def reference(self, expansion_id: str, wire: Wire, size: int = 0) -> Document:
        """What to store in place of the value of a wire that has been evaluated."""
        while self.built:
            keep_defaults(*self.built.pop())
        return Reference(expansion_id, wire, size).dump()

    def item_wires(self, expansion_id: str, wire: Wire) -> tuple[str, list[Wire]] | None:
        """For a list of steps or an `each`, the expansion to read and a wire for every item."""
        match wire:
            case ["list", wires]:
                return expansion_id, wires
            case ["step", position, []] if (step := self._steps[position]).kind == Kind.EACH:
                if is_reference(step.result):  # In format 1 it was a copy.
                    items = Reference.load(step.result or "")
                    return items.expansion_id, [["step", at, []] for at in range(items.wire[1])]
        return None

    # Values

    def annotation(self, position: int) -> Any:
        spec = self._specs.get((step := self._steps[position]).name)
        return spec.result_codec(step.kind).annotation if spec else Any

    def loaded(self, position: int) -> Loaded:
        """The step's result, or `GAP`."""
        if position not in self._loaded:
            check_size(size := self._size(position), MAX_WRITE)
            # A step may take one field from each of more results than fit in memory.
            if self._loaded_bytes + size > MAX_WRITE:
                self._loaded, self._loaded_bytes = {}, 0
            self._loaded[position] = self._load(position, GAP)
            self._loaded_bytes += size
        return self._loaded[position]

    def shared(self, position: int) -> Loaded | None:
        """As `loaded`, if other steps have wanted a part of it too. It must not be changed."""
        step, cache = self._steps[position], self._cache
        is_short = step.kind == Kind.JOB and step.result_size < _WORTH_SHARING
        if not cache or is_short or step.state != State.SUCCEEDED or position in self._loaded:
            return None

        def load() -> tuple[Loaded, int]:
            check_size(size := self._size(position), MAX_WRITE)
            return self._load(position, GAP), size

        key = step, self._specs.get(step.name)  # A step that has run again has another ending.
        return cache.get(key, load) if cache.is_wanted_again(key) else None

    def fresh(self, position: int) -> Any:
        """A copy of the step's result that nobody else has, or `None` for a gap."""
        if self._steps[position].kind != "job":  # A job's result is never over the limit.
            check_size(self._size(position), MAX_WRITE)
            self._inner.pop(position, None)
        return self._load(position, None).value

    def forget(self) -> None:
        """Drop the values that have been loaded, so that the next are fresh copies."""
        self._loaded, self._loaded_bytes, self._inner, self.built = {}, 0, {}, []

    def gap_in(self, wire: Sequence[Any]) -> str:
        """For a wire that gave `GAP`, the step at fault, as in `ship, which failed`."""
        return self.gap_in(wire[2]) if wire[0] == "compare" else ended(self._steps[wire[1]])

    def checked(self, wire: Wire, codec: Codec) -> Any:
        """The value of a reference's wire, as it would be had it been stored."""
        if wire[0] == "items":
            return [self._load(position, None).value for position in range(wire[1])]
        value = evaluate(wire, codec.annotation, self)
        return codec.check(None if value is GAP else value)

    def _load(self, position: int, gap: object) -> Loaded:
        """If this worker does not know the step's job, its consumer's annotation types it."""
        step = self._steps[position]
        if step.state != State.SUCCEEDED:
            return Loaded(gap)
        if not (spec := self._specs.get(step.name)):
            return Loaded(plain(text := self._document(position)), text, WITH_MARK in text)
        stored, codec = self._stored(position), spec.result_codec(step.kind)
        try:
            if not is_reference(stored):
                return Loaded(codec.load(stored))
            reference = Reference.load(stored)
            return Loaded(self._behind(position, reference).checked(reference.wire, codec))
        except Unfit as unfit:
            problem = f"the stored result of step {step.step} no longer fits ({unfit})"
            raise Outdated(problem) from None

    # Documents

    def verbatim(self, wire: Wire, codec: Codec) -> Document | None:
        """The wire's document, if it only joins those that were dumped for the very same types.

        Loading those and dumping them again would change nothing.
        """
        match wire:
            case ["value", document]:
                return str(document)
            case ["step", position, []]:
                step = self._steps[position]
                spec = self._specs.get(step.name) if step.kind == Kind.JOB else None
                return step.result if spec and spec.signature.result is codec else None
            case ["list", wires] if get_origin(codec.annotation) is list:
                codec = codec_for(*get_args(codec.annotation) or [Any])
                items = [x for inner in wires if (x := self.verbatim(inner, codec))]
                return f"[{','.join(items)}]" if len(items) == len(wires) else None
        return None

    def joined(self, wire: Wire) -> Document:
        """The wire's value as one document, for a reader that has no annotation."""
        match wire:
            case ["value", document]:
                return str(document)
            case ["items", count]:
                return f"[{','.join(map(self._document, range(count)))}]"
            case ["step", position, path] if path and self.loaded(position).value is not GAP:
                with suppress(LookupError, TypeError):
                    return part_of(self.loaded(position).untyped_document, keys_of(path))
                return "null"  # It is a property, which only the class can compute.
            case ["step", position, _]:
                return self._document(position)
            case ["list" | "tuple", wires]:
                return f"[{','.join(map(self.joined, wires))}]"
            case ["dict", pairs]:
                return self._object({_key(key): inner for key, inner in pairs})
            case ["build", _, wires, *defaults]:
                return self._object(dict(*defaults) | wires)
        return as_json(None if (value := evaluate(wire, bool, self)) is GAP else value)

    def _object(self, wires: Mapping[str, Wire]) -> Document:
        members = (f"{as_json(name)}:{self.joined(wire)}" for name, wire in wires.items())
        return f"{{{','.join(members)}}}"

    def _document(self, position: int) -> Document:
        if self._steps[position].state != State.SUCCEEDED:
            return "null"
        return whole(self._stored(position), self._store)

    def _behind(self, position: int, reference: Reference) -> "Results":
        if position not in self._inner:
            self._inner[position] = Results.behind(reference, self._store, self._specs)
        return self._inner[position]

    def _stored(self, position: int) -> Document:
        if not _is_left_out(step := self._steps[position]):
            return step.result or "null"
        if position not in self._piece:
            self._piece = self._read_piece(position)
        return self._piece.pop(position).result or "null"

    def _read_piece(self, first: int) -> dict[int, Ending]:
        """One result, and as many as fit of those that have yet to be read."""
        ids, size = {first: self._steps[first].id}, self._steps[first].result_size
        self._unread.pop(first, None)
        for position in list(islice(self._unread, _PAGE - 1)):
            if (size := size + self._steps[position].result_size) > PIECE:
                break
            ids[position] = self._unread.pop(position)
        piece = by_position(ids, {x.id: x for x in self._store.endings(list(ids.values()))})
        check_ended(step.state for step in piece.values())
        return piece

    @cached_property
    def _unread(self) -> dict[int, str]:
        read = (position for wire in self._wires for position, _ in sources(wire))
        return {at: self._steps[at].id for at in read if _is_left_out(self._steps[at])}


def _is_left_out(step: Ending) -> bool:
    return step.result is None and step.result_size > 0


def _key(document: Document) -> str:
    return key if isinstance(key := from_json(document), str) else document


def whole(document: Document, store: Store, *, for_display: bool = False) -> Document:
    """Any stored arguments or result, with what a reference points at put in its place.

    `for_display` gives only a description of results that are too large for any step to take.
    """
    if not is_reference(document):
        return document
    reference = Reference.load(document)
    results = Results.behind(reference, store, {})
    if for_display and (size := reference.size or results.size(reference.wire)) > MAX_WRITE:
        return as_json(f"<{size / 2**20:,.0f} MiB of results; read them from the steps>")
    return results.joined(reference.wire)


def load_result(
    document: Document, spec: Spec, kind: str, store: Store, specs: Mapping[str, Spec]
) -> Any:
    """A stored result in its annotated type. Raises `InvalidResult`."""
    codec = spec.result_codec(kind)
    try:
        if not is_reference(document):
            return codec.load(document)
        reference = Reference.load(document)
        return Results.behind(reference, store, specs).checked(reference.wire, codec)
    except Unfit as unfit:
        raise InvalidResult(f"{spec.name}: stored {unfit.within('result')}") from None


def load_arguments(
    document: Document, spec: Spec, store: Store, specs: Mapping[str, Spec]
) -> Arguments:
    """Stored arguments in their annotated types. Some that the job needs may be missing."""
    signature = spec.signature
    if not is_reference(document):
        return signature.load(document, partial=True)
    reference = Reference.load(document)
    results, wires = Results.behind(reference, store, specs), reference.wire[2]
    signature.check_names(wires)
    arguments = {}
    for name, wire in wires.items():
        try:
            arguments[name] = results.checked(wire, signature.codecs[name])
        except Unfit as unfit:
            raise signature.refusal(unfit.within(name)) from None
    return arguments
