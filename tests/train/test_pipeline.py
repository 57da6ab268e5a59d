from datetime import UTC, datetime
from functools import cache

import numpy as np
import polars as pl
import pyro
import pytest
import torch

from demur.errors import InputError, ModelError
from demur.predictor import Predictor
from demur.train import fit, refit
from demur.version import __version__
from support.random_posteriors import needs_cuda
from support.synthetic_data import FAST_FIT_OPTIONS, compute_true_logits, generate_loans

pytestmark = pytest.mark.integration
each_network = pytest.mark.parametrize("network", ["rank1", "dense"])

TEST_TABLE = generate_loans(4000, seed=1)


@pytest.fixture(name="default_model", scope="module")
def train_default_model():
    return fit(generate_loans(600), "outcome")


def train_small_model(network, **options):
    return fit(generate_loans(200), "outcome", **{"network": network, "hidden": [8], "samples": 50} | options)


get_small_model = cache(train_small_model)


def compute_log_loss(model, table):
    predictions = Predictor(model).predict(table)
    true_labels = [predictions.classes.index(name) for name in table["outcome"]]
    return -np.log(predictions.probabilities[np.arange(len(table)), true_labels]).mean()


def test_default_model_is_close_to_bayes_optimal_log_loss(default_model):
    logits = compute_true_logits(TEST_TABLE)
    optimal_loss = np.logaddexp(0, np.where(TEST_TABLE["outcome"] == "repaid", -logits, logits)).mean()
    assert compute_log_loss(default_model, TEST_TABLE) < optimal_loss + 0.025


def test_record_stores_predictive_checks_and_learning_curves(default_model):
    record, members = default_model.manifest.record, default_model.manifest.posterior.network.members
    assert record.prior_check.saturated_fraction < 0.5
    assert record.posterior_check.baseline_log_loss > record.held_out.log_loss
    for check in record.posterior_check.classes.values():
        assert check.low - 0.02 < check.observed < check.high + 0.02
    assert {member.name for member in members} <= {point.member for point in record.learning_curve}


def test_same_seed_gives_same_version_and_preserves_global_state(default_model):
    rng_state, parameter_names = torch.get_rng_state(), set(pyro.get_param_store())
    model = fit(generate_loans(600), "outcome")
    assert model.version == default_model.version
    assert model.provenance.trained_at > default_model.provenance.trained_at
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert set(pyro.get_param_store()) == parameter_names


def test_different_seed_gives_different_version():
    assert train_small_model("dense", seed=1).version != get_small_model("dense").version


def test_provenance_records_start_time_and_package_version():
    stage_times = [datetime.now(UTC)]
    model = train_small_model("dense", progress=lambda stage, fraction: stage_times.append(datetime.now(UTC)))
    assert stage_times[0] <= model.provenance.trained_at <= stage_times[1]
    assert (model.provenance.demur_version, model.provenance.parent_version) == (__version__, None)


@each_network
@pytest.mark.parametrize("column", ["income", "region"])
def test_single_feature_model_matches_label_frequencies(network, column):
    table = generate_loans(1000, strength=3).select(column, "outcome")
    predictions = Predictor(fit(table, "outcome", network=network, hidden=[8])).predict(table)
    np.testing.assert_allclose(predictions.probabilities.sum(1), 1, atol=1e-5)
    predicted = predictions.probabilities[:, predictions.classes.index("repaid")]
    observed = (table["outcome"] == "repaid").to_numpy()
    high_mask = (table[column] == "east" if column == "region" else table[column] > table[column].median()).to_numpy()
    # The two subsets differ by more than twice the tolerance, so a constant prediction fails.
    assert observed[high_mask].mean() - observed[~high_mask].mean() > 0.2
    for mask in (high_mask, ~high_mask):
        assert predicted[mask].mean() == pytest.approx(observed[mask].mean(), abs=0.1)


def test_unit_prior_saturates_more_predictions_than_fan_in():
    unit_check, fan_in_check = (
        train_small_model("dense", hidden=[64, 64], prior=prior).manifest.record.prior_check
        for prior in ("unit", "fan-in")
    )
    assert unit_check.saturated_fraction > 0.7 > 0.2 > fan_in_check.saturated_fraction


@each_network
def test_empirical_prior_learns_its_scales(network):
    def compute_mean_prior_scale(model):
        scales = [value.flatten() for name, value in model.tensors.items() if name.endswith("prior.scale")]
        return torch.cat(scales).mean()

    learned_scale = compute_mean_prior_scale(train_small_model(network, prior="empirical"))
    assert abs(learned_scale / compute_mean_prior_scale(get_small_model(network)) - 1) > 0.05


@each_network
def test_model_of_random_labels_is_rejected(network):
    with pytest.raises(ModelError) as raised:
        fit(generate_loans(400, strength=0), "outcome", network=network, hidden=[8])
    assert raised.value.code == "insufficient_data"


def test_table_without_informative_feature_is_rejected():
    table = generate_loans(100).select("outcome", name=pl.lit("n") + pl.int_range(100).cast(str))
    with pytest.raises(InputError) as raised:
        fit(table, "outcome", use=["name"])
    assert raised.value.code == "insufficient_data"


def test_samples_option_overrides_tuned_sample_count():
    assert get_small_model("dense").manifest.posterior.sample_count == 52


def test_calibration_table_gives_exact_guarantee():
    manifest = train_small_model("dense", calibration=TEST_TABLE).manifest
    assert (manifest.policy.guarantee, manifest.record.held_out.rows) == ("exact", len(TEST_TABLE))
    assert get_small_model("dense").manifest.policy.guarantee == "approximate"


def test_training_rows_are_rejected_as_calibration_table():
    table = generate_loans(300)
    with pytest.raises(InputError) as raised:
        fit(table, "outcome", calibration=table.sample(200, shuffle=True, seed=0), **FAST_FIT_OPTIONS)
    assert raised.value.code == "training_data_reused"


def generate_customers(customer_count, seed, strength=2.0):
    """Return ten rows per customer that differ slightly in income."""
    table = generate_loans(customer_count, seed, strength).with_row_index("customer", offset=seed * 10_000)
    return pl.concat([table.with_columns(pl.col("income") + index) for index in range(10)])


def test_group_option_rejects_model_that_memorizes_groups():
    table = generate_customers(90, seed=0, strength=0)
    options = FAST_FIT_OPTIONS | {"hidden": [64], "use": ["income", "debt", "age"]}
    record = fit(table, "outcome", ignore=["customer"], **options).manifest.record
    assert record.held_out.log_loss < 0.9 * record.posterior_check.baseline_log_loss
    with pytest.raises(ModelError) as raised:
        fit(table, "outcome", group="customer", **options)
    assert raised.value.code == "insufficient_data"


def test_copied_rows_share_a_fold_and_count_once():
    table = generate_loans(500, strength=3)
    oversampled = pl.concat([table, *[table.filter(outcome="repaid")[:60]] * 7])
    manifest = fit(oversampled, "outcome", **FAST_FIT_OPTIONS | {"hidden": [64]}).manifest
    assert manifest.record.held_out.rows == pytest.approx(100, abs=3)
    assert manifest.record.held_out.classes["repaid"].rows == pytest.approx(
        (table["outcome"] == "repaid").sum() / 5, abs=3
    )
    assert any("420 rows" in note for note in manifest.record.notes)


def test_group_applies_to_calibration_table_and_to_later_refits():
    table, calibration = generate_customers(100, seed=0), generate_customers(200, seed=1)
    model = fit(
        table,
        "outcome",
        group="customer",
        calibration=pl.concat([calibration, table[:7].with_columns(income=1e4)]),
        **FAST_FIT_OPTIONS,
    )
    for policy in (model.manifest.policy, refit(model, calibration).manifest.policy):
        assert policy.guarantee == "approximate"
        assert sum(policy.class_calibration_rows) == pytest.approx(200, abs=25)
    assert model.manifest.record.held_out.rows == 2000
    assert refit(model, calibration.drop("customer")).manifest.policy.guarantee == "approximate"


def test_time_option_fits_thresholds_on_latest_rows():
    table = pl.concat([generate_loans(800, strength=4), generate_loans(200, seed=1, strength=3)]).with_row_index("day")
    model = fit(
        table.with_columns(customer=pl.col("day") // 4), "outcome", time="day", group="customer", **FAST_FIT_OPTIONS
    )
    assert (model.manifest.record.row_count, model.manifest.record.held_out.rows) == (800, 200)
    assert {"day", "customer"}.isdisjoint(column.name for column in model.manifest.table.columns)
    assert model.manifest.policy.guarantee == refit(model, TEST_TABLE).manifest.policy.guarantee == "approximate"


def test_model_that_fails_on_latest_rows_is_rejected():
    table = pl.concat([generate_loans(800, strength=4), generate_loans(200, seed=1, strength=0)]).with_row_index("day")
    with pytest.raises(ModelError, match="day") as raised:
        fit(table, "outcome", time="day", **FAST_FIT_OPTIONS)
    assert raised.value.code == "insufficient_data"


def test_weights_shift_the_probabilities_and_make_the_bounds_approximate():
    table = generate_loans(1500).with_columns(cost=pl.when(outcome="repaid").then(5).otherwise(1))
    model = fit(table, "outcome", weight="cost", **FAST_FIT_OPTIONS)
    logits = np.diff(np.log(Predictor(model).predict(TEST_TABLE).probabilities))[:, 0]
    is_central = np.abs(compute_true_logits(TEST_TABLE)) < 2
    assert np.mean((logits - compute_true_logits(TEST_TABLE))[is_central]) == pytest.approx(np.log(5), abs=0.5)
    assert any("weighted" in reason for reason in model.manifest.policy.approximation_reasons)


def test_referral_rate_includes_rows_referred_for_input():
    table = generate_loans(3000)
    model = fit(table, "outcome", refer_rate=0.2, range={"age": (None, 73)}, **FAST_FIT_OPTIONS)
    predictions = Predictor(model).predict(TEST_TABLE)
    assert predictions.input_flagged_mask.mean() == pytest.approx(0.1, abs=0.03)
    assert model.manifest.record.held_out.referred == pytest.approx(0.2, abs=0.005)
    assert predictions.referred.mean() == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        ({"max_error": 0.1, "refer_rate": 0.1}, "invalid_option"),
        ({"coverage": 90}, "invalid_option"),
        ({"calibration": TEST_TABLE, "time": "age"}, "invalid_option"),
        ({"time": "region"}, "invalid_option"),
        ({"group": "region"}, "insufficient_data"),
        ({"range": {"height": (0, 1)}}, "missing_column"),
        ({"hidden": [0]}, "invalid_option"),
        ({"network": "wide"}, "invalid_option"),
        ({"samples": 5000}, "invalid_option"),
    ],
)
def test_invalid_option_error_names_keyword(options, expected_code):
    with pytest.raises(InputError) as raised:
        fit(generate_loans(100), "outcome", **options)
    assert raised.value.code == expected_code
    assert all(keyword in str(raised.value) for keyword in options)
    assert "--" not in str(raised.value)


@pytest.mark.gpu
@needs_cuda
@each_network
def test_gpu_training_matches_cpu_log_loss(network):
    gpu_loss, cpu_loss = (
        compute_log_loss(fit(generate_loans(2000), "outcome", network=network, device=device), TEST_TABLE)
        for device in ("cuda", "cpu")
    )
    assert gpu_loss == pytest.approx(cpu_loss, abs=0.02)
