"""`ustar demo`: the corridor from problem file to shock recovery, over HTTP as any client would do it."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

from ustar.app.cli.embedded import embedded
from ustar.app.settings import Settings
from ustar.models.examples import examples
from ustar.models.problem import read_problem
from ustar_client import Run

# The larger of the two shocks that Onken et al. show.
_SHOCK = 0.1, [-1.4, -1, -5.2, -2.8]


def run_demo(settings: Settings, picture: Path, time_limit: float | None) -> None:
    console = Console(highlight=False, markup=False)
    with tempfile.TemporaryDirectory() as folder, embedded(settings.on_folder(Path(folder))) as client:
        job = client.train(examples()["corridor"].encode(), "neural-hjb", {"time_limit": time_limit})
        runs = {
            "no shock": client.simulate(job.ref),
            f"shock at t = {_SHOCK[0]}": client.simulate(job.ref, shocks=[_SHOCK]),
        }
        plane = {"agent0.x": (-5, 4, 180), "agent0.y": (-5, 3, 160)}
        landscape = client.slice(job.ref, plane, fields=["running_cost"])
    table = Table("run", "cost", "running", "pair", "terminal", title="The policy in closed loop")
    for title, run in runs.items():
        table.add_row(
            title, *(f"{cost:.2f}" for cost in (run.cost, *map(run.parts.get, ("running", "pair", "terminal"))))
        )
    console.print(table)
    assert job.verdict
    console.print(f"Graded {job.verdict['grade']}: {'; '.join(job.verdict['reasons'])}.")
    _draw(runs, landscape).savefig(picture, dpi=110)
    console.print(f"Saved the paths to {picture}")


def _draw(runs: dict[str, Run], landscape: dict[str, Any]) -> Figure:
    goals = read_problem(examples()["corridor"]).layout.constant_rows
    hills = np.log1p(landscape["running_cost"].T)
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (title, run) in zip(figure.subplots(1, len(runs), sharey=True), runs.items(), strict=True):
        axes.contourf(*landscape["axes"], hills, levels=np.arange(2, 11), cmap="Greys", alpha=0.6)
        paths = run.x.reshape(len(run.x), -1, 2)
        struck = int(np.searchsorted(run.t, _SHOCK[0] - 1e-9))
        for agent, goal in enumerate(goals):
            path, colour = paths[:, agent], f"C{agent}"
            axes.plot(*path[:struck].T, color=colour, marker="o", markevery=[0], label=f"agent {agent}")
            axes.plot(*path[struck - 1 : struck + 1].T, color=colour, linestyle=":")
            axes.plot(*path[struck:].T, color=colour)
            axes.plot(*goal, color=colour, marker="x", markersize=10)
        axes.set(title=f"{title}: cost {run.cost:.1f}", aspect="equal", xlabel="x")
    figure.axes[0].set(ylabel="y")
    figure.axes[0].legend(loc="lower right")
    return figure
