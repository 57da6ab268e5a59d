"""The public data sets, which are stored next to the checkout."""

from pathlib import Path

import polars as pl

SHARED_DIRECTORY = Path(__file__).resolve().parents[2] / "shared"
DATA_DIRECTORY = SHARED_DIRECTORY / "data"


def get_split_path(dataset, split):
    """Return the path of a data set's `train` or `test` split."""
    return DATA_DIRECTORY / dataset / f"{split}.csv.gz"


def read_split(dataset, split, **options):
    """Read a data set's `train` or `test` split. `options` are passed to `polars.read_csv`."""
    return pl.read_csv(get_split_path(dataset, split), **options)
