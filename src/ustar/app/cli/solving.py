"""Commands about problems and jobs."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ustar.app.cli.shared import (
    BAD_INPUT,
    NOT_GOOD,
    AsJson,
    DataDir,
    assigned,
    configured,
    connected,
    leave,
    percent,
    placed,
    show,
)

if TYPE_CHECKING:
    from ustar_client import Client

commands = typer.Typer()

ProblemFile = Annotated[Path, typer.Argument(help="A problem, in YAML or JSON.", exists=True, dir_okay=False)]


@commands.command()
def examples(name: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List the example problems, or print one."""
    from ustar.models.document import read_document
    from ustar.models.errors import unknown
    from ustar.models.examples import examples

    if name is None:
        described = {name: read_document(text)["description"] for name, text in examples().items()}
        show(as_json, described, described.items())
    elif name not in examples():
        leave(unknown("example", name, examples()), BAD_INPUT)
    else:
        show(as_json, read_document(examples()[name]), [[examples()[name]]])


def _checked_by_server(client: "Client", file: Path) -> dict[str, Any] | None:
    """None if no server was named, and none answers at the default address."""
    from ustar_client import UnreachableError

    try:
        return client.check(file)
    except UnreachableError:
        if os.environ.get("USTAR_URL"):
            raise
        return None


def _checked_here(file: Path) -> dict[str, Any]:
    from ustar.app.problems.summary import summarise
    from ustar.models.errors import InputError
    from ustar.models.problem import read_problem

    try:
        return summarise(read_problem(file.read_bytes())).model_dump()
    except InputError as error:
        leave("\nustar: ".join(placed(**asdict(fault)) for fault in error.faults), BAD_INPUT)


@commands.command()
def check(file: ProblemFile, as_json: AsJson = False) -> None:
    """Check a problem file, and say which solvers take it. This too works with no server running."""
    with connected() as client:
        found = _checked_by_server(client, file) or _checked_here(file)
    layout = [(key, ", ".join(found[key]) or None) for key in ("x", "u", "parameters")]
    solvers = [
        (name, "applies" if it["applies"] else it["reasons"][0]["detail"]) for name, it in found["solvers"].items()
    ]
    auto = "auto", found["auto"] and f"takes {found['auto']['solver']}: {found['auto']['reason']}"
    show(as_json, found, [("name", found["name"]), *layout, ("hold", found["hold"]), auto, *solvers])


def _verdict_rows(verdict: dict[str, Any]) -> Iterator[list[object]]:
    yield ["", "runs", "cost", "gap", "value off by", "trusted", "breaches"]
    for name in ("starts", "shocks"):
        group = verdict[name]
        shares = (percent(group[key]) for key in ("gap", "value_error", "trusted"))
        yield [name, group["runs"], group["cost"], *shares, group["breaches"]]


@commands.command()
def train(
    file: ProblemFile,
    solver: str = "auto",
    option: Annotated[list[str] | None, typer.Option("--option", "-o", help="NAME=VALUE, as time_limit=60.")] = None,
    name: Annotated[str | None, typer.Option(help="Of the policy.", show_default="the problem's")] = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    priority: int = 0,
    data_dir: DataDir = None,
    as_json: AsJson = False,
) -> None:
    """Solve a problem, and show the verdict. With no server running, this works in the data folder."""
    with connected() as client, ExitStack() as stack:
        if not _checked_by_server(client, file):
            _checked_here(file)  # before the wait for a server
            from ustar.app.cli.embedded import embedded

            settings = stack.enter_context(configured(data_dir=data_dir))
            typer.echo("No server is running; `ustar serve` will serve the result.", err=True)
            client = stack.enter_context(embedded(settings))
        job = client.submit(file, solver, assigned(option), name=name, device=device, priority=priority)
        try:
            job = client.wait(job, progress=True)
        except KeyboardInterrupt:
            client.cancel(job)
            raise
    assert job.verdict
    show(as_json, job.json, _verdict_rows(job.verdict))
    if not as_json:
        typer.echo(
            f"{job.ref}, by {job.solver}, is graded {job.verdict['grade']}: {'; '.join(job.verdict['reasons'])}."
        )
    raise typer.Exit(NOT_GOOD * (job.verdict["grade"] != "good"))


@commands.command()
def jobs(status: str | None = None, limit: int = 20, as_json: AsJson = False) -> None:
    """List jobs, newest first."""
    with connected() as client:
        found = client.jobs(status, limit)
    rows = [
        (
            job.id,
            job.solver,
            job.status,
            job.ref if job.policy else job.name,
            job.error or job.waiting or job.progress["stage"],
        )
        for job in found
    ]
    show(as_json, [job.json for job in found], rows)


@commands.command()
def cancel(job: str, as_json: AsJson = False) -> None:
    """Cancel a job. It publishes nothing."""
    with connected() as client:
        found = client.cancel(job)
    show(as_json, found.json, [(found.id, found.status)])
