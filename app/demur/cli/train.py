"""`demur train`."""

from typing import Annotated

from typer import Option

from demur.cli import options
from demur.cli.terminal import show_progress
from demur.config import NaLabel, NetworkName, PolicyOptions, Prior, ReadOptions, TaskName, TrainingConfig
from demur.errors import OptionError


def run_train(
    table: options.Table,
    target: options.Target,
    output_directory: options.OutputDirectory,
    task: Annotated[TaskName, Option(help="auto infers it from the target's values.")] = "auto",
    network: Annotated[NetworkName, Option(help="The network family.")] = TrainingConfig.network,
    hidden: Annotated[str | None, Option(metavar="1024,256,128", help="The widths of the hidden layers.")] = None,
    prior: Annotated[Prior, Option(help="The prior on the weights.")] = TrainingConfig.prior,
    samples: options.Samples = TrainingConfig.samples,
    calibration: options.Calibration = None,
    weight: options.Weight = None,
    group: options.Group = None,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="Fit the thresholds on the latest rows by this column.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="Exclude this column. Repeatable.")] = None,
    categorical: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Parse this column as categories. Repeatable.")
    ] = None,
    use: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Include a column that would be excluded. Repeatable.")
    ] = None,
    na_label: Annotated[NaLabel | None, Option(help="The meaning of the label NA, if a file is ambiguous.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same model.")] = TrainingConfig.seed,
    device: options.Device = TrainingConfig.device,
    overwrite: options.Overwrite = False,
    *,
    policy_options: PolicyOptions,
    read_options: ReadOptions,
) -> None:
    """Train a Bayesian neural network on a labeled table, and save it."""
    from demur.artifact.storage import check_destination
    from demur.cli.summary import print_model
    from demur.train import fit

    check_destination(output_directory, overwrite)
    with show_progress() as progress:
        model = fit(
            table,
            target,
            task=task,
            network=network,
            hidden=TrainingConfig.hidden if hidden is None else _parse_widths(hidden),
            prior=prior,
            samples=samples,
            calibration=calibration,
            weight=weight,
            group=group,
            time=time,
            ignore=ignore or (),
            categorical=categorical or (),
            use=use or (),
            na_label=na_label,
            seed=seed,
            device=device,
            progress=progress,
            **read_options,
            **policy_options,
        )
    model.save(output_directory, overwrite=overwrite)
    print_model(model, output_directory)


def _parse_widths(text: str) -> list[int]:
    try:
        return [int(width) for width in text.split(",")]
    except ValueError:
        raise OptionError(f'--hidden must be comma-separated integers, such as 256,128; got "{text}".') from None
