"""The `demur` command. Each subcommand imports its dependencies when it runs, so that `--help` loads no torch."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from demur.cli import check, import_, predict, refit, serve, train
from demur.cli.option_groups import expand_option_groups
from demur.errors import COMMAND_LINE_ACTIVE, DemurError
from demur.version import __version__

COMMANDS: dict[str, Callable[..., None]] = {
    "train": train.run_train,
    "import": import_.run_import,
    "serve": serve.run_serve,
    "predict": predict.run_predict,
    "check": check.run_check,
    "refit": refit.run_refit,
}

app = typer.Typer(
    help="A Bayesian neural network for tables that reports its uncertainty, and accepts or refers each prediction.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for name, command in COMMANDS.items():
    app.command(name)(expand_option_groups(command))


def _print_version(requested: bool) -> None:
    if requested:
        print(f"demur {__version__}")
        raise typer.Exit


@app.callback()
def _activate_command_line(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    # The token resets the variable when the command ends, for callers that invoke `app` in their own process.
    context.with_resource(COMMAND_LINE_ACTIVE.set(True))


def main() -> None:
    """Run the command line. A `DemurError` exits with status 1 and its message, without a traceback."""
    # An exception removes temporary files, unlike the default action. The server handles signals itself.
    if sys.argv[1:2] != ["serve"]:
        signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        app(prog_name="demur")
    except DemurError as error:
        raise SystemExit(f"Error: {error}") from None
