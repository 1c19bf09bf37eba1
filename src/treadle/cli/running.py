"""The commands that take a job and its arguments: `run`, `enqueue` and `graph`."""

import json
import sys
from contextlib import nullcontext
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from rich.console import Console
from rich.tree import Tree
from typer import Argument, Context, Option
from typer.core import TyperCommand

from treadle import Graph, JobFailed, UsageError, Worker
from treadle.cli.live import follow
from treadle.cli.options import Json, Namespace, Url, use_store
from treadle.cli.output import (
    cell,
    complain,
    configure_logging,
    note,
    output_kept_clean,
    report,
    say,
    say_json,
)
from treadle.cli.parameters import read_arguments, split_flags
from treadle.cli.targets import TARGET_HELP, find_job
from treadle.client.calls import Call, Submission
from treadle.model.states import Kind
from treadle.serialization.tags import masked
from treadle.support.text import choice
from treadle.worker.signals import on_stop_signals
from treadle.workflows.layout import Layout
from treadle.workflows.results import whole

Target = Annotated[str, Argument(metavar="TARGET:JOB", help=f"{TARGET_HELP}, and a job.")]
Args = Annotated[str | None, Option("--args", help="Parameters as a JSON object.")]
_PDB_HELP = (
    "Run the steps here one at a time, with no timeouts. Breakpoints work, and a failure opens "
    "the debugger."
)


class JobCommand(TyperCommand):
    """A command whose options are mixed with a job's flags. Only the job can tell them apart.

    It leaves the job and its flags in `context.obj`.
    """

    def parse_args(self, context: Any, args: list[str]) -> list[str]:
        context.allow_extra_args, context.allow_interspersed_args = True, False
        words = super().parse_args(context, list(args))  # It stops at the target.
        *before, target = args[: len(args) - len(words)]
        if "--help" in words and "--" not in words:
            return super().parse_args(context, ["--help"])
        with output_kept_clean():
            job = find_job(target)
        options = [name for option in self.params for name in option.opts]
        own, flags = split_flags(job._spec.signature, words, options, context.params["args"])
        context.obj, context.params, context.allow_interspersed_args = (job, flags), {}, True
        return super().parse_args(context, [*before, target, *map(str, own)])


def _call(context: Context, args: str | None, url: Url, namespace: Namespace) -> Call[Any]:
    job, flags = context.obj
    arguments = read_arguments(job._spec.signature, flags, args)
    use_store(job._registry, url, namespace)
    return Call(job._registry, job._spec, job._settings, arguments)


def enqueue(
    context: Context,
    target: Target,
    args: Args = None,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Enqueue a job with --PARAMETER VALUE arguments, and print its id."""
    call = _call(context, args, url, namespace)
    if call._registry.location == "memory://":
        raise UsageError("a job in memory:// would end with this command; give a lasting --url")
    [handle] = Submission(call._registry, [call]).send()
    report(as_json, {"id": handle.id, "created": handle.created}, handle.id)


def run(
    context: Context,
    target: Target,
    args: Args = None,
    pdb: Annotated[bool, Option("--pdb", help=_PDB_HELP)] = False,
    as_json: Json = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Enqueue a job with --PARAMETER VALUE arguments, work on it alone, and print its result."""
    with output_kept_clean():
        call = _call(context, args, url, namespace)
        configure_logging("warning", "text")
        store = call._registry.store
        # Debounced, the call could merge into a job that some other worker has.
        submission = Submission(call._registry, [call], merged=False)
        worker = Worker(call._registry, {}, only=submission.ids[0], concurrency=1 if pdb else 32)
        submission.reserve_for(worker.id)
        debugger = None
        if pdb:  # Importing it would slow the start of every command.
            from treadle.cli.debugging import Debugger

            debugger = Debugger(call._registry)
        with on_stop_signals(worker.shut_down) as stopping, debugger or nullcontext(), worker:
            worker.pause()  # So that the note comes before all that the job prints.
            [handle] = submission.send()  # A reservation counts only once the worker has started.
            note(f"{call._spec.name} is job {handle.id} in {store.location}")
            worker.resume()
            finished = follow(store, handle.id, stopping, debugger.if_free if debugger else None)
    if not finished:
        note(f"Stopped. Any worker can finish job {handle.id}, or: treadle jobs cancel {handle.id}")
        raise typer.Exit(130)
    try:
        result = handle.result()
    except JobFailed as failure:
        complain(f"{failure}\nTo run what is left: treadle jobs redrive {handle.id}")
        raise typer.Exit(1) from None
    plain = masked(whole(store.endings([handle.id])[0].result or "null", store))
    if as_json:
        say_json(plain)
    elif result is not None:
        speaks = isinstance(result, str) or _has_own_text(result)
        say(str(result) if speaks else json.dumps(plain, indent=2, ensure_ascii=False))


def _has_own_text(result: object) -> bool:
    return type(result).__str__ not in (object.__str__, BaseModel.__str__)


def graph(
    context: Context,
    target: Target,
    format: Annotated[str, Option("--format", help="tree, mermaid or dot.")] = "tree",
    args: Args = None,
) -> None:
    """Draw a workflow as it is laid out for these --PARAMETER VALUE arguments."""
    style = choice(format, ("tree", "mermaid", "dot"), "--format")
    job, flags = context.obj
    if job._spec.kind is not Kind.WORKFLOW:
        raise UsageError(f"{job.name} is a plain job, which has no graph; name a workflow")
    arguments = read_arguments(job._spec.signature, flags, args)
    drawing = Graph.of(Layout(job._spec, job._registry.specs).call(arguments))
    if style == "tree":
        Console(width=None if sys.stdout.isatty() else 10_000).print(_tree(drawing))
    else:
        say((drawing.to_mermaid() if style == "mermaid" else drawing.to_dot()).rstrip())


def _tree(graph: Graph) -> Tree:
    """Each step stands under the last that it waits for, and names the others."""
    before: dict[int, list[int]] = {position: [] for position in range(len(graph.nodes))}
    for edge in graph.edges:
        before[edge.target].append(edge.source)
    root = Tree(cell(graph.name))
    branches: list[Tree] = []
    for node, sources in zip(graph.nodes, before.values(), strict=True):
        title, *notes = node.lines
        notes += [f"also after {graph.nodes[source].name}" for source in sources[:-1]]
        label = f"{title} ({', '.join(notes)})" if notes else title
        branches.append((branches[sources[-1]] if sources else root).add(cell(label)))
    return root
