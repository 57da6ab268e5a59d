"""`demur import`."""

import csv
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli import options
from demur.cli.terminal import show_progress
from demur.config import PolicyOptions, ReadOptions, TrainingConfig


def run_import(
    source_path: Annotated[
        Path, Argument(metavar="MODEL.py", help="Defines the model and the guide. It is executed once.")
    ],
    checkpoint_path: Annotated[
        Path, Argument(metavar="PARAMS", help="A saved parameter store, or the guide's state_dict.")
    ],
    data: Annotated[Path, Option(metavar="TABLE", help="The training rows, exactly as the model received them.")],
    target: options.Target,
    output_directory: options.OutputDirectory,
    model: Annotated[str, Option(metavar="NAME", help="The model's name in MODEL.py.")] = "model",
    guide: Annotated[str, Option(metavar="NAME", help="The guide's name in MODEL.py.")] = "guide",
    classes: Annotated[
        str | None,
        Option(metavar="A,B,C", help="A classifier's labels in output order, unless they are 0, 1, ..."),
    ] = None,
    calibration: options.Calibration = None,
    weight: options.Weight = None,
    group: options.Group = None,
    samples: options.Samples = TrainingConfig.samples,
    seed: Annotated[int, Option(help="The same seed gives the same posterior samples.")] = TrainingConfig.seed,
    overwrite: options.Overwrite = False,
    *,
    policy_options: PolicyOptions,
    read_options: ReadOptions,
) -> None:
    """Convert a trained Pyro classifier or regression model to a model that is served without Pyro."""
    from demur.artifact.storage import check_destination
    from demur.cli.summary import print_model
    from demur.train.importer import import_from_files

    check_destination(output_directory, overwrite)
    with show_progress() as progress:
        imported_model = import_from_files(
            source_path,
            checkpoint_path,
            data,
            target,
            model=model,
            guide=guide,
            classes=None if classes is None else next(csv.reader([classes], skipinitialspace=True), []),
            calibration=calibration,
            samples=samples,
            seed=seed,
            progress=progress,
            weight=weight,
            group=group,
            **read_options,
            **policy_options,
        )
    imported_model.save(output_directory, overwrite=overwrite)
    print_model(imported_model, output_directory)
