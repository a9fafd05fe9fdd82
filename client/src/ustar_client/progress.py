"""A job's progress bar, in a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ustar_client.results import Job


@contextmanager
def progress_bar() -> Iterator[Callable[[Job], None]]:
    columns = TextColumn("{task.description:<36}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)

        def show(job: Job) -> None:
            stage = job.waiting or job.progress["stage"]
            bar.update(task, completed=job.progress["fraction"], description=f"{job.name}: {stage}")

        yield show
