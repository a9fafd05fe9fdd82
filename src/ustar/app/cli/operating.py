"""Commands that run the service and look after its data."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ustar.app.cli.shared import DataDir, configured, reporting

if TYPE_CHECKING:
    from ustar.app.db.database import Database

commands = typer.Typer()
keys = typer.Typer(help="Manage API keys, directly in the database.", no_args_is_help=True)
commands.add_typer(keys, name="keys")

_SETTLE_SECONDS = 0.5  # in which running servers learn of a change
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="cuda if there is one")]


@commands.command()
def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    data_dir: DataDir = None,
    device: Device = None,
    processes: Annotated[int | None, typer.Option(help="Of the API, each on a core.", show_default="1")] = None,
    worker: Annotated[bool | None, typer.Option(help="Whether to run jobs here too.", show_default="worker")] = None,
) -> None:
    """Run the API and one worker."""
    from ustar.app.server import listen, service, url_of

    with (
        configured(
            host=host, port=port, data_dir=data_dir, device=device, processes=processes, worker=worker
        ) as settings,
        service(settings, listener := listen(settings)) as server,
        suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again, and all must end in order
        typer.echo(f"Serving on {url_of(listener)}, with the console at / and the API's reference at /docs")
        server.run([listener])


@commands.command()
def worker(device: Device = None, data_dir: DataDir = None) -> None:
    """Run one more worker, for a server with the same database and storage."""
    from ustar.app.jobs.worker import work

    with configured(device=device, data_dir=data_dir) as settings:
        work(settings)


@commands.command()
def backup(folder: Annotated[Path, typer.Argument(help="A new or empty one.")], data_dir: DataDir = None) -> None:
    """Copy the database and the policies to a folder, also while the service runs."""
    from ustar.app.backup import back_up

    with configured(data_dir=data_dir) as settings:
        typer.echo(f"Backed up {back_up(settings, folder)} version(s) to {folder}")


@commands.command()
def restore(
    folder: Annotated[Path, typer.Argument(help="A backup, or a data folder.")], data_dir: DataDir = None
) -> None:
    """Fill an empty service from a backup."""
    from ustar.app import backup

    with configured(data_dir=data_dir) as settings:
        typer.echo(f"Restored {backup.restore(settings, folder)} version(s)")


@contextmanager
def _database(data_dir: Path | None, settle: float = 0.0) -> Iterator["Database"]:
    from ustar.app.db.database import Database

    with configured(data_dir=data_dir) as settings:
        (database := Database(settings)).migrate()
        yield database
    time.sleep(settle)


@keys.command("create")
def create_key(
    name: Annotated[str, typer.Argument(help="Of its holder; logs and the history show it.")],
    scope: Annotated[Literal["query", "train", "admin"], typer.Option(help="Each includes those before it.")] = "query",
    data_dir: DataDir = None,
) -> None:
    """Make a key and print it, this once. From the first key on, every request needs one."""
    from ustar.app.access import keys

    with _database(data_dir, _SETTLE_SECONDS) as database:
        typer.echo(keys.create_key(database, name, scope))


@keys.command("list")
def list_keys(data_dir: DataDir = None) -> None:
    """Names, scopes and dates."""
    from ustar.app.access import keys

    with _database(data_dir) as database:
        for key in keys.list_keys(database):
            dates = {"made": key.created_at, "revoked": key.revoked_at}
            told = (f"{what} {time.strftime('%Y-%m-%d %H:%M', time.localtime(at))}" for what, at in dates.items() if at)
            typer.echo(f"{key.name:24} {key.scope:6} {', '.join(told)}")


@keys.command("revoke")
def revoke_key(name: str, data_dir: DataDir = None) -> None:
    """End a key's use, on open streams too."""
    from ustar.app.access import keys

    with _database(data_dir, _SETTLE_SECONDS) as database:
        keys.revoke_key(database, name)


@commands.command()
def demo(
    picture: Annotated[Path, typer.Option(help="Where to save the paths.")] = Path("ustar-demo.png"),
    time_limit: Annotated[float | None, typer.Option(help="Seconds for the job.", min=0.001)] = None,
) -> None:
    """Serve, train the corridor, shock it and show the result. Keeps nothing but the picture."""
    from ustar.app.cli.demo import run_demo

    with reporting(), configured() as settings:
        run_demo(settings, picture, time_limit)
