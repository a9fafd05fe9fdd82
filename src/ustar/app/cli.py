"""The `ustar` command. Each subcommand imports what it needs, so that --help is quick."""

import socket
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

if TYPE_CHECKING:
    from ustar.app.settings import Settings

app = typer.Typer(
    help="Solve optimal-control problems and serve their policies.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

DataDir = Annotated[Path | None, typer.Option(help="Holds the database and the policies.", show_default="./ustar-data")]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.", show_default="cuda if there is one")]


def _quit(message: str) -> NoReturn:
    typer.echo(f"ustar: {message}", err=True)
    raise typer.Exit(1)


def _settings(**given: object) -> "Settings":
    from pydantic import ValidationError

    from ustar.app.settings import Settings

    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        _quit("; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()))


def _listen(settings: "Settings") -> socket.socket:
    from ustar.app.server import listen

    try:
        return listen(settings)
    except OSError as error:
        _quit(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}")


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(show_default="8000")] = None,
    data_dir: DataDir = None,
    device: Device = None,
) -> None:
    """Run the API and one worker."""
    from ustar.app.server import service, url_of

    settings = _settings(host=host, port=port, data_dir=data_dir, device=device)
    listener = _listen(settings)
    with service(settings, listener) as server, suppress(KeyboardInterrupt):
        typer.echo(f"Serving on {url_of(listener)}, with the API's reference at /docs")
        server.run([listener])


@app.command()
def worker(device: Device = None, data_dir: DataDir = None) -> None:
    """Run one more worker, for a server with the same database and storage."""
    from ustar.app.jobs.worker import work

    work(_settings(device=device, data_dir=data_dir))


@app.command()
def demo(
    picture: Annotated[Path, typer.Option(help="Where to save the paths.")] = Path("ustar-demo.png"),
    time_limit: Annotated[float | None, typer.Option(help="Seconds for the job.", min=0.001)] = None,
) -> None:
    """Serve, train the corridor, shock it and show the result. Keeps nothing but the picture."""
    from ustar.app.demo import DemoError, run_demo

    try:
        run_demo(_settings(), picture, time_limit)
    except (DemoError, OSError) as error:
        _quit(str(error))
