"""The two trained `dense` posteriors on which demur and its peers are timed."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from sklearn.datasets import make_classification

from demur.artifact.model import Model
from demur.train import fit

COLUMN_COUNT = 64
TRAINING_ROW_COUNT = 8000
TEST_ROW_COUNT = 1024


@dataclass(frozen=True)
class NetworkSize:
    hidden_sizes: tuple[int, ...]
    peer_sample_count: int


NETWORK_SIZES = {"large": NetworkSize((1024, 256, 128), 64), "small": NetworkSize((256, 128), 32)}


def generate_dataset():
    """Return synthetic values and labels. The classes overlap, so that the posterior is uncertain."""
    row_count = TRAINING_ROW_COUNT + TEST_ROW_COUNT
    values, labels = make_classification(
        row_count, COLUMN_COUNT, n_informative=24, n_redundant=16, n_clusters_per_class=4, random_state=0
    )
    return values.round(4), labels


def generate_test_values():
    """Return the rows that are not used for training: (TEST_ROW_COUNT, COLUMN_COUNT)."""
    return generate_dataset()[0][TRAINING_ROW_COUNT:]


def load_or_train_model(size_name, models_directory):
    """Return the model for a key of `NETWORK_SIZES`, which is cached in `models_directory` under that name."""
    if not (model_directory := models_directory / size_name).exists():
        values, labels = generate_dataset()
        frame = pl.from_numpy(values).with_columns(target=np.array(["no", "yes"])[labels])[:TRAINING_ROW_COUNT]
        hidden_sizes = NETWORK_SIZES[size_name].hidden_sizes
        fit(frame, "target", network="dense", hidden=hidden_sizes, device="cpu").save(model_directory)
    return Model.load(model_directory)


def replace_sample_count(model, sample_count):
    """Return `model` as `demur train --samples SAMPLE_COUNT` would have saved it."""
    posterior = replace(model.manifest.posterior, sample_count=sample_count)
    return Model.create_with_probes(model.manifest.model_copy(update={"posterior": posterior}), model.tensors)
