"""What the commands share: settings, the connection, output, and exit codes."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

if TYPE_CHECKING:
    from ustar.app.settings import Settings
    from ustar_client import Client

FAILED, BAD_INPUT, NO_SERVER, NOT_GOOD = 1, 2, 3, 4

DataDir = Annotated[Path | None, typer.Option(help="Holds the database and the policies.", show_default="./ustar-data")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def leave(message: str, code: int) -> NoReturn:
    typer.echo(f"ustar: {message}", err=True)
    raise typer.Exit(code)


@contextmanager
def configured(**given: object) -> Iterator["Settings"]:
    """What goes wrong meanwhile for a reason that the operator can mend ends the command with one line."""
    from pydantic import ValidationError

    from ustar.app.db.database import UNAVAILABLE, cause_of
    from ustar.app.errors import ApiError
    from ustar.app.settings import Settings, SetupError

    try:
        settings = Settings(**{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        leave("; ".join(f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors()), FAILED)
    try:
        yield settings
    except (SetupError, ApiError, OSError, *UNAVAILABLE) as error:
        leave(cause_of(error), FAILED)


@contextmanager
def connected() -> Iterator["Client"]:
    """To USTAR_URL."""
    from ustar_client import Client

    with reporting(), Client(patience=0) as client:
        yield client


@contextmanager
def reporting() -> Iterator[None]:
    """Whatever a server refuses meanwhile ends the command with its cause."""
    from ustar_client import ApiError, JobError, UnreachableError

    try:
        yield
    except UnreachableError as error:
        leave(f"{error}. Start a server with `ustar serve`, or set USTAR_URL", NO_SERVER)
    except ApiError as error:
        faults = [placed(**fault) for fault in error.errors]
        leave("\nustar: ".join(faults or [str(error)]), BAD_INPUT if error.status in (400, 413, 422) else FAILED)
    except (JobError, OSError, ValueError) as error:
        leave(str(error), FAILED)


def placed(pointer: str, detail: str, line: int | None = None, **_: object) -> str:
    if not pointer:
        return detail
    return f"line {line}, {pointer}: {detail}" if line else f"{pointer}: {detail}"


def numbers_in(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        leave(f"found {text!r}; expected numbers with commas between, such as 1,-2.5", BAD_INPUT)


def assigned(pairs: Iterable[str] | None) -> dict[str, Any]:
    """NAME=VALUE pairs, in which a value that reads as JSON is taken as that."""
    found = {}
    for name, has_value, text in (pair.partition("=") for pair in pairs or ()):
        if not has_value:
            leave(f"found {name!r}; expected NAME=VALUE", BAD_INPUT)
        try:
            found[name] = json.loads(text)
        except ValueError:
            found[name] = text
    return found


def show(as_json: bool, data: Any, rows: Iterable[Sequence[object]]) -> None:
    """The data for a script, or else the rows in columns."""
    if as_json:
        typer.echo(json.dumps(data, default=lambda array: array.tolist()))
        return
    cells = [
        ["-" if cell is None else f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"
