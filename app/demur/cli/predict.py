"""The `demur predict` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

import demur
from demur.cli import options
from demur.cli.terminal import show_progress
from demur.config import ReadOptions
from demur.errors import InputError


def run_predict(
    model_directory: options.ModelDirectory,
    table_path: options.Table,
    output_path: Annotated[Path, Option("--out", metavar="SCORES", help="The .csv, .jsonl or .parquet file to write.")],
    samples: Annotated[int | None, Option(help="The number of posterior samples. Default: the model's.")] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this input column to the output. Repeatable.")
    ] = None,
    device: options.Device = "auto",
    *,
    read_options: ReadOptions,
) -> None:
    """Predict a table of any length: one output row per input row, in order."""
    from demur.batch_prediction import predict_file

    predictor = demur.load(model_directory, device=device)
    with show_progress() as progress:
        summary = predict_file(
            predictor,
            table_path,
            output_path,
            progress,
            samples=samples,
            keep=keep or (),
            **read_options,
        )
    print(f"Wrote {summary.row_count:,} rows to {output_path}; {summary.referred_count:,} are referred.")
    if summary.first_error:
        raise InputError(
            f"{summary.unreadable_count:,} of {summary.row_count:,} rows could not be read, and are referred with "
            f"the cause in the `error` column. The first is {summary.first_error}",
            [summary.first_error],
            code="invalid_row",
        )
