"""`demur refit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from demur.cli import options
from demur.cli.terminal import show_progress
from demur.config import PolicyOptions, ReadOptions, TrainingConfig


def run_refit(
    model_directory: options.ModelDirectory,
    output_directory: options.OutputDirectory,
    table: Annotated[
        Path | None,
        Argument(metavar="[TABLE]", help="Held-out labeled rows. Default: the stored held-out predictions."),
    ] = None,
    weight: options.Weight = None,
    group: options.Group = None,
    device: options.Device = TrainingConfig.device,
    overwrite: options.Overwrite = False,
    *,
    policy_options: PolicyOptions,
    read_options: ReadOptions,
) -> None:
    """Fit a new decision policy, without retraining.

    An omitted option keeps its value from MODEL.
    """
    from demur.artifact.storage import check_destination
    from demur.cli.summary import print_policy
    from demur.train import refit

    check_destination(output_directory, overwrite)
    with show_progress() as progress:
        progress("Fitting the thresholds", 0)
        model = refit(
            model_directory,
            table,
            weight=weight,
            group=group,
            device=device,
            **read_options,
            **policy_options,
        )
    model.save(output_directory, overwrite=overwrite)
    print_policy(model, output_directory)
