"""Normal and Student-t likelihoods are imported as regression models that match Pyro."""

import numpy as np
import polars as pl
import pyro
import pytest
import torch
from pyro.distributions import StudentT
from pyro.infer import Predictive
from scipy import stats

from demur.posterior.target_decoding import TargetDecoder
from demur.predictor import Predictor
from demur.train import from_pyro
from demur.train.importer.likelihood import StudentTLikelihood

SAMPLE_COUNT = 200
LATENT_SCALE = 'pyro.sample("scale", dist.LogNormal(0.0, 1))'
LATENT_DF = '5 + pyro.sample("df", dist.Gamma(2.0, 1))'
REGRESSION_MODELS = {
    "constant_scale": {"likelihood": "dist.Normal(mean, 1.5)"},
    "learned_scale_and_column_shape": {
        "likelihood": 'dist.Normal(mean[:, None], pyro.param("scale", torch.tensor(2.0), constraints.positive))',
        "plate_dim": -2,
        "observed": "None if y is None else y[:, None]",
    },
    "latent_scale_and_event_dimension": {
        "likelihood": f"dist.Normal(mean[:, None], {LATENT_SCALE}).to_event(1)",
        "observed": "None if y is None else y[:, None]",
    },
    "row_dependent_scale": {"likelihood": "dist.Normal(mean, (x[:, 1] * w[0]).sigmoid() * 3)"},
    "student_t_with_fixed_df": {"likelihood": f"dist.StudentT(5.0, mean, {LATENT_SCALE})"},
    "student_t_with_latent_df": {"likelihood": f"dist.StudentT({LATENT_DF}, mean, 2.0)"},
}


def predict_table(model, table, samples=None):
    return Predictor(model, device="cpu").predict(table, samples=samples)


@pytest.mark.integration
@pytest.mark.parametrize("template_fields", REGRESSION_MODELS.values(), ids=REGRESSION_MODELS)
def test_regression_moments_match_pyro_predictive(train_program, template_fields):
    program = train_program(task="regression", **template_fields)
    model, guide = program.namespace["model"], program.namespace["guide"]
    predictive = Predictive(model, guide=guide, num_samples=SAMPLE_COUNT, return_sites=["obs", "_RETURN"])
    with torch.no_grad(), pyro.validation_enabled(False):
        samples = predictive(program.table.drop("target").to_torch().float())
    targets, means = (samples[site].reshape(SAMPLE_COUNT, -1).numpy() for site in ("obs", "_RETURN"))
    predictions = predict_table(program.import_model(), program.table, samples=1024)

    assert (np.abs(predictions.mean - means.mean(0)) < 5 * means.std(0) / SAMPLE_COUNT**0.5).all()
    np.testing.assert_allclose(predictions.std, means.std(0), rtol=0.25)
    np.testing.assert_allclose(predictions.predictive_std, targets.std(0), rtol=0.35)
    assert (predictions.predictive_std / targets.std(0)).mean() == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("df", [0.25, 1.0, 2.0, 2.1, 3.0, 30.0, 1e6])
def test_student_t_outputs_decode_to_std_and_quantile(df):
    likelihood, distribution = StudentTLikelihood(), StudentT(df, torch.tensor([7.0]), 3.0)
    decoded = TargetDecoder().decode_outputs(likelihood.convert_distribution(distribution)[0])
    interval_scale = stats.t.ppf(0.95, df, scale=3) / 1.645
    np.testing.assert_allclose(decoded, [7, stats.t.std(max(df, 2.1), scale=3), *[interval_scale] * 2], rtol=1e-4)
    assert len(likelihood.list_notes(distribution)) == (df <= 2)


@pytest.mark.integration
def test_calibration_corrects_interval_of_overconfident_likelihood(train_program, held_out_regression_table):
    program = train_program(task="regression", step_count=60, likelihood="dist.StudentT(2.0, mean, 0.2)")
    calibration_table, test_table = held_out_regression_table[:500], held_out_regression_table[500:]

    def compute_coverage(model):
        low, high = predict_table(model, test_table).prediction_interval.T
        return test_table["target"].is_between(pl.Series(low), pl.Series(high)).mean()

    calibrated = program.import_model(calibration=calibration_table)
    assert compute_coverage(program.import_model()) < 0.75
    assert compute_coverage(calibrated) == pytest.approx(0.9, abs=0.05)
    assert any("degrees of freedom" in note for note in calibrated.manifest.record.notes)


@pytest.mark.integration
@pytest.mark.parametrize("distinct_count", [3, 50])
def test_integer_target_is_regression_under_normal_likelihood(train_program, distinct_count):
    program = train_program(task="regression", mean="x @ w + 1000")
    table = program.table.with_columns(target=np.arange(len(program.table)) % distinct_count)
    manifest = from_pyro(program.namespace["model"], program.namespace["guide"], table, "target", samples=8).manifest
    assert manifest.table.task == "regression"
    assert any("RMSE on the training table" in note for note in manifest.record.notes)


@pytest.mark.integration
def test_fifty_integers_are_classes_under_categorical_likelihood(train_program):
    program = train_program(logits="(x @ w).repeat(1, 20)")
    model = program.import_model(program.table.with_columns(target=np.arange(len(program.table)) % 50))
    assert len(model.manifest.table.classes) == 60
