import runpy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyro
import pytest
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO

from demur import DemurError
from demur.predictor import Predictor
from demur.train.importer import import_from_files

EXAMPLE_DIRECTORY = Path(__file__).parent / "example_models"
REFERENCE_SAMPLE_COUNT, SERVED_SAMPLE_COUNT = 300, 1024

LINEAR_MODEL_TEMPLATE = """
import numpy, pyro, torch
import pyro.distributions as dist
from pyro.infer import autoguide
from pyro.nn import PyroModule, PyroSample
from torch import nn
{setup}
def model(x, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(8, 3), 1).to_event(2))
    logits = {logits}
    with pyro.plate("rows", len(x)):
        {likelihood}
    return logits.softmax(-1)
guide = {guide}
"""
TEMPLATE_DEFAULTS = {
    "setup": "",
    "logits": "x @ w",
    "likelihood": 'pyro.sample("obs", dist.Categorical(logits=logits), obs=y)',
    "guide": "autoguide.AutoNormal(model, init_scale=0.3)",
}


REGRESSION_MODEL_TEMPLATE = """
import pyro, torch
import pyro.distributions as dist
from pyro.infer import autoguide
from torch.distributions import constraints
def model(x, y=None):
    w = pyro.sample("w", dist.Normal(torch.zeros(8), 3).to_event(1))
    mean = {mean}
    likelihood = {likelihood}
    with pyro.plate("rows", len(x), dim={plate_dim}):
        pyro.sample("obs", likelihood, obs={observed})
    return mean
guide = {guide}
"""
REGRESSION_TEMPLATE_DEFAULTS = TEMPLATE_DEFAULTS | {
    "mean": "x @ w + 20",
    "likelihood": "dist.Normal(mean, 1.0)",
    "plate_dim": -1,
    "observed": "y",
}


def generate_regression_table(row_count=96, seed=0):
    """Return the columns of `generate_table`, and a linear target with a mean of 20 and standard Normal noise."""
    noise = np.random.default_rng(seed + 100).normal(size=row_count)
    return generate_table(row_count, seed=seed).with_columns(target=(2 * pl.col("x0") + 20 + noise).cast(pl.Float32))


def generate_table(row_count=96, class_count=3, seed=0):
    """Return seven continuous columns, an integer column from 0 to 3, and the target."""
    rng = np.random.default_rng(seed)
    features = np.column_stack([rng.normal(size=(row_count, 7)).round(3), rng.integers(4, size=row_count)])
    labels = (features[:, :class_count] + 0.3 * rng.normal(size=(row_count, class_count))).argmax(1)
    return pl.DataFrame(features, schema=[f"x{index}" for index in range(8)]).with_columns(target=labels)


@dataclass
class TrainedProgram:
    """A user's source file after training: its global variables, and its saved parameter store."""

    source_path: Path
    checkpoint_path: Path
    table: pl.DataFrame
    namespace: dict

    def call_with_table(self, function):
        features = self.table.drop("target").to_torch().to(self.namespace.get("DTYPE", torch.float32))
        labels = self.table["target"].to_torch()
        return function(features, labels=labels) if "DTYPE" in self.namespace else function(features, labels)

    def import_model(self, table=None, **options):
        table = self.table if table is None else table
        return import_from_files(self.source_path, self.checkpoint_path, table, "target", **{"samples": 16} | options)

    def assert_import_fails(self, code, pattern, table=None, **options):
        """`pattern` identifies the cause, because several causes have the same `code`."""
        with pytest.raises(DemurError, match=pattern) as raised:
            self.import_model(table, **options)
        assert raised.value.code == code

    def assert_matches_pyro(self, model):
        predictive = Predictive(
            self.namespace["model"],
            guide=self.namespace["guide"],
            num_samples=REFERENCE_SAMPLE_COUNT,
            return_sites=["_RETURN"],
        )
        samples = self.call_with_table(predictive)["_RETURN"].detach()
        samples = samples.reshape(REFERENCE_SAMPLE_COUNT, len(self.table), -1)
        expected_mean, expected_std = samples.mean(0).numpy(), samples.std(0).numpy()
        predictions = Predictor(model, device="cpu").predict(self.table, samples=SERVED_SAMPLE_COUNT)
        assert expected_std.mean() > 0.01, "the comparison requires a guide with nonzero variance"
        standard_error = np.maximum(expected_std, predictions.std) * np.sqrt(
            1 / REFERENCE_SAMPLE_COUNT + 1 / SERVED_SAMPLE_COUNT
        )
        assert (np.abs(predictions.probabilities - expected_mean) < 5 * standard_error + 0.002).all()
        assert np.linalg.norm(predictions.std - expected_std) < 0.15 * np.linalg.norm(expected_std)


@pytest.fixture(name="held_out_table")
def generate_held_out_table():
    return generate_table(row_count=400, seed=1)


@pytest.fixture(name="held_out_regression_table")
def generate_held_out_regression_table():
    return generate_regression_table(row_count=1000, seed=1)


@pytest.fixture(name="train_program")
def create_program_trainer(tmp_path):
    """A function that trains an example model by name, or a linear template with some fields replaced."""

    def train_program(example_name=None, step_count=3, task="classification", **template_fields):
        source_path = EXAMPLE_DIRECTORY / f"{example_name}.py" if example_name else tmp_path / "model.py"
        template, defaults = {
            "classification": (LINEAR_MODEL_TEMPLATE, TEMPLATE_DEFAULTS),
            "regression": (REGRESSION_MODEL_TEMPLATE, REGRESSION_TEMPLATE_DEFAULTS),
        }[task]
        if not example_name:
            source_path.write_text(template.format(**defaults | template_fields))
        pyro.clear_param_store()
        torch.manual_seed(0)
        namespace = runpy.run_path(str(source_path))
        class_count = namespace.get("CLASS_COUNT", 3)
        table = generate_regression_table() if task == "regression" else generate_table(class_count=class_count)
        program = TrainedProgram(source_path, tmp_path / "params.pt", table, namespace)
        svi = SVI(namespace["model"], namespace["guide"], pyro.optim.Adam({"lr": 0.05}), Trace_ELBO())
        for _ in range(step_count):
            program.call_with_table(svi.step)
        pyro.get_param_store().save(program.checkpoint_path)
        return program

    with pyro.get_param_store().scope(), torch.random.fork_rng([]):
        yield train_program
