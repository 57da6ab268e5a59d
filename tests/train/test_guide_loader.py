"""The serving code must agree with Pyro on the same guide."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import polars as pl
import pyro
import pytest
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO

import demur
from demur.posterior.sampler import Sampler
from demur.train import fit, load_guide
from demur.train.variational.likelihoods.regression import RegressionLikelihood
from support.synthetic_data import generate_loans

PYRO_SAMPLE_COUNT, CHUNK_COUNT = 1500, 30


@pytest.fixture(name="model_directory", params=["example", "dense"])
def get_model_directory(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(name="uncertain_rows", scope="module")
def generate_uncertain_rows(penguins):
    """Rows with independently shuffled columns, on which the posterior samples disagree."""
    shuffled = penguins.drop(columns="species").dropna().apply(np.random.default_rng(0).permutation)
    return shuffled[:40].to_dict("records")


def compute_statistics(probabilities):
    """Reduce `probabilities` (sample_count, row_count, class_count) to the fields of `Predictions`."""
    entropy = torch.special.entr(probabilities.mean(0)).sum(-1)
    return {
        "probabilities": probabilities.mean(0),
        "std": probabilities.std(0),
        "entropy": entropy,
        "mutual_information": entropy - torch.special.entr(probabilities).sum(-1).mean(0),
    }


@pytest.mark.integration
def test_predictions_match_pyro_predictive_within_monte_carlo_error(model_directory, uncertain_rows):
    model, guide = load_guide(model_directory)
    with torch.random.fork_rng(), torch.no_grad(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        predictive = Predictive(model, guide=guide, num_samples=PYRO_SAMPLE_COUNT, return_sites=["probabilities"])
        samples = predictive(uncertain_rows)["probabilities"].reshape(PYRO_SAMPLE_COUNT, len(uncertain_rows), -1)
    predictions = demur.load(model_directory).predict(uncertain_rows, samples=1024)

    assert samples.std(0).max() > 0.05
    chunk_statistics = [compute_statistics(chunk) for chunk in samples.double().chunk(CHUNK_COUNT)]
    for name, expected in compute_statistics(samples.double()).items():
        # Both sides are estimates, and the served one has fewer samples, hence the factor.
        standard_error = 1.6 * torch.stack([chunk[name] for chunk in chunk_statistics]).std(0) / CHUNK_COUNT**0.5
        difference = (torch.from_numpy(getattr(predictions, name)) - expected).abs()
        assert (difference <= 4.5 * standard_error + 0.004).all(), name


@pytest.mark.integration
def test_mc_error_matches_observed_error_across_noise_seeds(model_directory, uncertain_rows):
    predictor = demur.load(model_directory)
    posterior, tensors = replace(predictor.manifest.posterior, allow_bfloat16=False), predictor.model.tensors
    features, _ = predictor.manifest.encoder(predictor.parser.parse_rows(uncertain_rows))
    reference = Sampler(replace(posterior, sample_count=20_000, seed=99), tensors)(features).probabilities
    runs = [Sampler(replace(posterior, seed=seed), tensors)(features) for seed in range(20)]
    observed_errors = [(run.probabilities - reference)[np.arange(len(features)), run.label_indices] for run in runs]
    assert 0.7 < np.sqrt(np.square([run.mc_error for run in runs]).mean() / np.square(observed_errors).mean()) < 2


@pytest.mark.integration
def test_svi_continues_training_loaded_guide(dense, penguins):
    model, guide = load_guide(dense)
    rows, labels = penguins[:8], torch.ones(8, dtype=torch.long)

    def predict_label_probability():
        return Predictive(model, guide=guide, num_samples=30)(rows)["probabilities"][..., 1].mean()

    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        initial_probability = predict_label_probability()
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
        for _ in range(20):
            svi.step(rows, labels)
        assert initial_probability < 0.2 < 0.8 < predict_label_probability()


@pytest.fixture(name="regression_table", scope="module")
def generate_regression_table():
    """A target far from zero, so that a missing center or scale is detected."""
    first, second, noise = np.random.default_rng(0).normal(size=(3, 150))
    return pl.DataFrame({"first": first, "second": second, "price": 5000 + 300 * first + 60 * noise})


@pytest.fixture(name="regression_directory", scope="module", params=["rank1", "dense"])
def train_regression_model(request, regression_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models") / request.param
    # The comparisons hold for any parameters, so training does not need to converge.
    with patch.object(RegressionLikelihood, "schedule", replace(RegressionLikelihood.schedule, max_step_count=60)):
        fit(regression_table, "price", network=request.param, hidden=[8], samples=8).save(directory)
    return directory


@pytest.mark.integration
def test_regression_predictions_match_pyro_predictive(regression_directory, regression_table):
    model, guide = load_guide(regression_directory)
    rows, sample_count = regression_table.drop("price")[:30], 300
    with pyro.get_param_store().scope(), torch.random.fork_rng(), torch.no_grad(), pyro.validation_enabled(False):
        torch.manual_seed(0)
        sites = ["mean", "noise_std", "obs", "_RETURN"]
        samples = Predictive(model, guide=guide, num_samples=sample_count, return_sites=sites)(rows)
    means, noise_stds, targets, returned = (samples[site].reshape(sample_count, len(rows)).numpy() for site in sites)
    predictions = demur.load(regression_directory).predict(rows, samples=1024)

    np.testing.assert_array_equal(returned, means)
    assert (np.abs(predictions.mean - means.mean(0)) < 5 * means.std(0) / sample_count**0.5).all()
    np.testing.assert_allclose(predictions.std, means.std(0), rtol=0.25)
    np.testing.assert_allclose(predictions.predictive_std, np.sqrt((noise_stds**2).mean(0) + means.var(0)), rtol=0.1)
    assert np.std((targets - means) / noise_stds) == pytest.approx(1, abs=0.04)


@pytest.mark.integration
def test_svi_moves_regression_mean_toward_new_targets(regression_directory, regression_table):
    model, guide = load_guide(regression_directory)
    rows, targets = regression_table.drop("price"), regression_table["price"].to_torch().float()

    def predict_mean_residual():
        return (Predictive(model, guide=guide, num_samples=10)(rows)["mean"] - targets).mean()

    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        initial_residual = predict_mean_residual()
        svi = SVI(model, guide, pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
        for _ in range(30):
            svi.step(rows, targets + 200)
        assert 50 < predict_mean_residual() - initial_residual < 300


def test_loaded_model_error_names_missing_column(example):
    model, _ = load_guide(example)
    with pytest.raises(demur.DemurError, match="island"):
        model(generate_loans(3))
