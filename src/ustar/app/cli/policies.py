"""Commands about stored policies."""

import csv
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ustar.app.cli.shared import BAD_INPUT, AsJson, assigned, connected, leave, numbers_in, percent, show

if TYPE_CHECKING:
    from ustar_client import Run

commands = typer.Typer()

Ref = Annotated[str, typer.Argument(help="name@3, name@latest, name@ALIAS, or name for its champion.")]
Parameters = Annotated[list[str] | None, typer.Option("--parameter", "-p", help="NAME=VALUE.")]
_MOST_LABELLED = 12  # lines in one panel


@commands.command()
def policies(name: Annotated[str | None, typer.Argument()] = None, as_json: AsJson = False) -> None:
    """List versions, with their grades and aliases."""
    with connected() as client:
        found = client.policies(name)
    rows = [
        (
            f"{policy['name']}@{one['version']}",
            one["solver"],
            one["grade"],
            one["created_at"][:16].replace("T", " "),
            ", ".join(alias for alias, version in policy["aliases"].items() if version == one["version"]),
        )
        for policy in found
        for one in policy["versions"]
    ]
    show(as_json, found, rows)


@commands.command()
def control(
    ref: Ref,
    x: Annotated[str, typer.Option(help="The state, as 1,-2.5.")],
    t: float | None = None,
    parameter: Parameters = None,
    budget_ms: float | None = None,
    as_json: AsJson = False,
) -> None:
    """The control for one state."""
    with connected() as client:
        answer = client.control(ref, t, numbers_in(x), assigned(parameter), budget_ms=budget_ms)
    rows = [
        ("u", ", ".join(f"{number:.6g}" for number in answer.u)),
        ("value", answer.value),
        ("status", answer.status),
    ]
    show(as_json, asdict(answer), rows)


def _write_csv(run: "Run", names: dict[str, Any], path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        controls = [*run.u.tolist(), [""] * len(names["u"])]
        rows = ([t, *x, *u] for t, x, u in zip(run.t.tolist(), run.x.tolist(), controls, strict=True))
        csv.writer(file).writerows([["t", *names["x"], *names["u"]], *rows])


def _draw(run: "Run", names: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 6), layout="constrained")
    states, controls = figure.subplots(2, sharex=True)
    lines = {"x": states.plot(run.t, run.x), "u": controls.step(run.t[:-1], run.u, where="post")}
    for axes, (key, drawn) in zip((states, controls), lines.items(), strict=True):
        axes.set_ylabel(key)
        if len(drawn) <= _MOST_LABELLED:
            axes.legend(drawn, names[key], loc="center left", bbox_to_anchor=(1, 0.5))
    controls.set_xlabel("t")
    figure.savefig(path, dpi=110)


@commands.command()
def simulate(
    ref: Ref,
    x: Annotated[str | None, typer.Option(help="The state, as 1,-2.5.", show_default="the centre of start")] = None,
    t: float = 0.0,
    shock: Annotated[list[str] | None, typer.Option(help="T:DX, as 0.1:0,-1.5.")] = None,
    parameter: Parameters = None,
    seed: int = 0,
    csv_file: Annotated[Path | None, typer.Option("--csv", help="Where to save the run.")] = None,
    picture: Annotated[Path | None, typer.Option(help="Where to draw it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run a policy in closed loop."""
    shocks = []
    for at, _, dx in (text.partition(":") for text in shock or ()):
        if not dx or "," in at:
            leave(f"found the shock {at!r}; expected T:DX, such as 0.1:0,-1.5", BAD_INPUT)
        shocks.append((numbers_in(at)[0], numbers_in(dx)))
    with connected() as client:
        version, state = client.version(ref), None if x is None else numbers_in(x)
        pinned = f"{version['name']}@{version['version']}"
        run = client.simulate(pinned, t, state, shocks=shocks, parameters=assigned(parameter), seed=seed)
        for write, path in ((_write_csv, csv_file), (_draw, picture)):
            if path:
                write(run, version, path)
    show(
        as_json,
        asdict(run),
        [("cost", run.cost), *run.parts.items(), ("breach", run.breach), ("diverged", run.diverged)],
    )


@commands.command()
def compare(refs: list[str], runs: int | None = None, seed: int | None = None, as_json: AsJson = False) -> None:
    """Score versions on the same starts and shocks. The first one's problem is the plant."""
    with connected() as client:
        found = client.compare(*refs, runs=runs, seed=seed)
    rows = [
        (
            one["policy"],
            group,
            one[group]["cost"],
            percent(one[group]["gap"]),
            one[group]["wins"],
            one[group]["breaches"],
        )
        for group in ("starts", "shocks")
        for one in found
    ]
    show(as_json, found, [("", "", "cost", "gap", "wins", "breaches"), *rows])


@commands.command()
def promote(
    ref: Ref,
    alias: str = "champion",
    force: Annotated[bool, typer.Option("--force", help="Even if x or u is laid out differently.")] = False,
    as_json: AsJson = False,
) -> None:
    """Point an alias at a version. An earlier one rolls back."""
    with connected() as client:
        found = client.promote(ref, alias, force=force)
    show(as_json, found, [(f"{found['name']}@{found['alias']} is now version {found['version']}",)])


@commands.command()
def export(
    ref: Ref,
    to: Annotated[Path, typer.Option(help="A folder.")] = Path(),
    format: Annotated[Literal["c", "zip"], typer.Option(help="zip is the version's own file, for ustar.load.")] = "c",
    prefix: Annotated[str | None, typer.Option(help="Of the C names.", show_default="the policy's")] = None,
    as_json: AsJson = False,
) -> None:
    """Save a policy, to run with no server."""
    with connected() as client:
        if format == "c":
            paths = client.export(ref, to, prefix=prefix)
        else:
            name, number = itemgetter("name", "version")(client.version(ref))
            to.mkdir(parents=True, exist_ok=True)
            paths = [client.download(f"{name}@{number}", to / Path(f"{name}-{number}.zip").name)]
    show(as_json, list(map(str, paths)), [[path] for path in paths])
