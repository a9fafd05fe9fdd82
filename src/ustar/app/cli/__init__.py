"""The `ustar` command. Each subcommand imports what it needs, so that --help is quick."""

import typer

from ustar.app.cli import operating, policies, solving

app = typer.Typer(
    help="Solve optimal-control problems and serve their policies.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (solving, policies, operating):
    app.add_typer(group.commands)
