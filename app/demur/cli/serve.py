"""`demur serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.errors import OptionError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
EXAMPLE_DIRECTORIES = (PACKAGE_DIRECTORY / "examples/penguins", PACKAGE_DIRECTORY.parents[1] / "models/penguins")
"""The example model's location in an installed wheel, and in a checkout."""


def run_serve(
    models: Annotated[list[Path] | None, Argument(metavar="MODEL...", help="Model directories.")] = None,
    example: Annotated[bool | None, Option("--example", help="Serve the example model, penguins.")] = None,
    host: Annotated[str | None, Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000.")] = None,
    device: Annotated[str | None, Option(help="auto, cpu, cuda or cuda:N. Default: auto.")] = None,
    workers: Annotated[int | None, Option(help="Worker processes. Default: 1.")] = None,
    threads: Annotated[int | None, Option(help="Threads per worker. Default: CPUs / workers.")] = None,
    watch: Annotated[bool | None, Option("--watch", help="Reload a model when its directory changes.")] = None,
    access_log: Annotated[bool | None, Option(help="Log each prediction request. Default: on.")] = None,
) -> None:
    """Serve POST /predict. Each option is also a DEMUR_* variable, such as DEMUR_PORT."""
    from demur.serve.server import run_server
    from demur.serve.settings import read_settings

    settings = read_settings(
        models=models or None,
        example=example,
        host=host,
        port=port,
        device=device,
        workers=workers,
        threads=threads,
        watch=watch,
        access_log=access_log,
    )
    directories = settings.models + ([next(filter(Path.is_dir, EXAMPLE_DIRECTORIES))] if settings.example else [])
    if not directories:
        raise OptionError("No model to serve. Pass a model directory, or --example.")
    run_server(settings.model_copy(update={"models": directories}))
