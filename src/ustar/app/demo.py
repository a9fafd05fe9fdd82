"""`ustar demo`: the corridor from problem file to shock recovery, over HTTP as any client would do it."""

import json
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import numpy as np
from matplotlib.figure import Figure
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table

from ustar.app.server import listen, service, url_of
from ustar.app.settings import Settings
from ustar.models.compiled.native import Native
from ustar.models.examples import examples
from ustar.models.problem import read_problem

# The larger of the two shocks that Onken et al. show.
_SHOCK: dict[str, Any] = {"t": 0.1, "dx": [-1.4, -1, -5.2, -2.8]}


class DemoError(Exception):
    pass


def run_demo(settings: Settings, picture: Path, time_limit: float | None) -> None:
    console = Console(highlight=False, markup=False)
    with _temporary_server(settings) as client:
        with console.status("Compiling kernels; only the first start takes long"):
            while client.get("/readyz").is_error:
                time.sleep(0.2)
        problem = _answer(client.post("/v1/problems", content=examples()["corridor"]))
        job = {"problem": problem["id"], "solver": "neural-hjb", "options": {"time_limit": time_limit}}
        job = _follow(client, _answer(client.post("/v1/jobs", json=job)), console)
        policy = f"/v1/policies/corridor@{job['policy']['version']}"
        runs = {
            "no shock": _answer(client.post(f"{policy}/simulate", json={})),
            f"shock at t = {_SHOCK['t']}": _answer(client.post(f"{policy}/simulate", json={"shocks": [_SHOCK]})),
        }
    table = Table("run", "cost", "running", "pair", "terminal", title="The policy in closed loop")
    for title, run in runs.items():
        table.add_row(
            title, *(f"{cost:.2f}" for cost in (run["cost"], *map(run["parts"].get, ("running", "pair", "terminal"))))
        )
    console.print(table)
    console.print(f"Graded {job['verdict']['grade']}: {'; '.join(job['verdict']['reasons'])}.")
    _draw(runs).savefig(picture, dpi=110)
    console.print(f"Saved the paths to {picture}")


@contextmanager
def _temporary_server(settings: Settings) -> Iterator[httpx.Client]:
    with tempfile.TemporaryDirectory() as folder:
        ours = Settings(
            host="127.0.0.1", port=0, data_dir=Path(folder), database_url="", storage_url="", device=settings.device
        )
        listener = listen(ours)
        with (
            service(ours, listener) as server,
            httpx.Client(base_url=url_of(listener), timeout=120, trust_env=False) as client,
        ):
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                yield client
            finally:
                server.should_exit = True
                thread.join()


def _answer(response: httpx.Response) -> Any:
    if response.is_error:
        raise DemoError(response.json()["detail"])
    return response.json()


def _follow(client: httpx.Client, job: Any, console: Console) -> Any:
    columns = TextColumn("{task.description:<28}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console) as bar, client.stream("GET", f"/v1/jobs/{job['id']}/events") as events:
        task = bar.add_task("queued", total=1)
        for line in events.iter_lines():
            if line.startswith("data:"):
                job = json.loads(line.removeprefix("data:"))
                bar.update(
                    task, completed=job["progress"]["fraction"], description=f"corridor: {job['progress']['stage']}"
                )
    if job["status"] != "succeeded":
        raise DemoError(f"the job {job['status']}: {job['error']}")
    return job


def _draw(runs: dict[str, Any]) -> Figure:
    problem = read_problem(examples()["corridor"])
    goals = problem.layout.constant_rows
    plane = np.stack(np.meshgrid(np.linspace(-5, 4, 180), np.linspace(-5, 3, 160)), axis=-1)
    running_cost = Native.of(problem.equations.symbols.own, [problem.equations.running_cost])
    hills = running_cost(0, plane, [0, 0], [], goals[0])[0].reshape(plane.shape[:2])
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    for axes, (title, run) in zip(figure.subplots(1, len(runs), sharey=True), runs.items(), strict=True):
        axes.contourf(*plane.transpose(2, 0, 1), np.log1p(hills), levels=np.arange(2, 11), cmap="Greys", alpha=0.6)
        paths = np.array(run["x"]).reshape(len(run["x"]), -1, 2)
        struck = int(np.searchsorted(run["t"], _SHOCK["t"] - 1e-9))
        for agent, goal in enumerate(goals):
            path, colour = paths[:, agent], f"C{agent}"
            axes.plot(*path[:struck].T, color=colour, marker="o", markevery=[0], label=f"agent {agent}")
            axes.plot(*path[struck - 1 : struck + 1].T, color=colour, linestyle=":")
            axes.plot(*path[struck:].T, color=colour)
            axes.plot(*goal, color=colour, marker="x", markersize=10)
        axes.set(title=f"{title}: cost {run['cost']:.1f}", aspect="equal", xlabel="x")
    figure.axes[0].set(ylabel="y")
    figure.axes[0].legend(loc="lower right")
    return figure
