"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelDirectory = Annotated[Path, Argument(metavar="MODEL", help="A model directory.")]
Table = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV, gzipped text, Parquet, JSON Lines or xlsx.")]
Target = Annotated[str, Option(metavar="COLUMN", help="The label column.")]
OutputDirectory = Annotated[Path, Option("--out", metavar="MODEL", help="The directory to save the model in.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing model.")]
Samples = Annotated[int | None, Option(help="The model's default posterior sample count. Default: tuned.")]
Calibration = Annotated[
    Path | None,
    Option(metavar="TABLE", help="Labeled rows outside the training data, to fit the thresholds on."),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Weight = Annotated[str | None, Option(metavar="COLUMN", help="A column of sample weights.")]
Group = Annotated[str | None, Option(metavar="COLUMN", help="Rows with one value in this column are not independent.")]
