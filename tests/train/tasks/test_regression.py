"""The regression policy's guarantees, tested by simulation with known noise."""

import numpy as np
import pytest

from demur.config import PolicyConfig
from demur.errors import OptionError
from demur.table.schema import Column, Schema
from demur.tasks import create_task
from demur.train.calibration.data import CalibrationData
from demur.train.tasks import create_trainer

SCHEMA = Schema(columns=(), target="price", classes=(), numeric_target=Column(name="price", kind="number"))
TRAINER = create_trainer(SCHEMA)


def simulate_data(row_count, seed, scale_error=1.0, offset=100.0):
    """The predicted scale is `scale_error` times the true one, which varies by row."""
    generator = np.random.default_rng(seed)
    mean, std = generator.uniform(offset, offset + 100, row_count), generator.lognormal(1.5, 0.7, row_count)
    scores = np.column_stack([mean, *[std * scale_error] * 3])
    labels = generator.normal(mean, std)
    return CalibrationData(scores, labels, np.zeros(row_count, bool), np.ones(row_count), np.arange(row_count))


def fit_policy(data, **options):
    previous = TRAINER.create_uncalibrated_policy(PolicyConfig(), data.labels, data.weights)
    return TRAINER.fit_policy(PolicyConfig(**options), data, previous)


@pytest.mark.parametrize("scale_error", [0.3, 1, 4])
@pytest.mark.parametrize("coverage", [0.8, 0.95])
def test_interval_has_target_coverage_at_every_width(scale_error, coverage):
    policy, test_data = (
        fit_policy(simulate_data(5000, 0, scale_error), coverage=coverage),
        simulate_data(30_000, 1, scale_error),
    )
    outcomes = TRAINER.assess_rows(policy, test_data)
    for third in np.array_split(test_data.scores[:, 1].argsort(), 3):
        assert outcomes.is_covered[third].mean() == pytest.approx(coverage, abs=0.02)
    assert not outcomes.referred.any()


@pytest.mark.integration
@pytest.mark.parametrize("tolerance", [10, "7%"])
@pytest.mark.parametrize("scale_error", [0.6, 1])
def test_tolerance_bounds_accepted_error_and_accepts_most_of_hindsight(tolerance, scale_error):
    test_data = simulate_data(60_000, 999, scale_error)
    limit = 10 if tolerance == 10 else 0.07 * np.abs(test_data.labels)
    is_error = np.abs(test_data.labels - test_data.scores[:, 0]) > limit
    policies = [fit_policy(simulate_data(2000, seed, scale_error), tolerance=tolerance) for seed in range(60)]
    outcomes = [TRAINER.assess_rows(policy, test_data) for policy in policies]
    risks = np.cumsum(is_error[np.argsort(-outcomes[0].confidence, kind="stable")]) / np.arange(1, 60_001)
    assert np.array_equal(outcomes[0].is_error, is_error)
    assert np.mean([is_error[~each.referred].mean() > 0.05 for each in outcomes]) <= 0.17
    assert np.mean([~each.referred for each in outcomes]) > 0.85 * np.mean(risks <= 0.05)


@pytest.mark.parametrize(("tolerance", "offset"), [(10, 100), ("7%", 100), ("7%", -200)])
def test_confidence_is_probability_of_no_error(tolerance, offset):
    data = simulate_data(20_000, 0, offset=offset)
    outcomes = TRAINER.assess_rows(fit_policy(data, tolerance=tolerance), data)
    for rows in np.array_split(outcomes.confidence.argsort(), 4):
        assert 1 - outcomes.is_error[rows].mean() == pytest.approx(outcomes.confidence[rows].mean(), abs=0.02)


@pytest.mark.parametrize("tolerance", [None, 10])
@pytest.mark.parametrize("refer_rate", [0, 0.2])
def test_referral_rate_refers_the_least_certain_rows(refer_rate, tolerance):
    data = simulate_data(2000, 0)
    referred = TRAINER.assess_rows(fit_policy(data, refer_rate=refer_rate, tolerance=tolerance), data).referred
    assert referred.mean() == pytest.approx(refer_rate, abs=0.001)
    assert data.scores[~referred, 1].max() <= data.scores[referred, 1].min(initial=np.inf)


def test_small_table_states_the_coverage_that_it_establishes():
    task = create_task(SCHEMA, fit_policy(simulate_data(24, 0), coverage=0.99))
    assert task.describe_policy()["interval_coverage"] == 0.96
    assert "96% of rows" in task.describe_guarantees()[-1]


@pytest.mark.parametrize("tolerance", [2.5, "7%", "0.1%"])
def test_recovered_options_reproduce_the_policy(tolerance):
    data = simulate_data(500, 0)
    policy = fit_policy(data, tolerance=tolerance, max_error=0.1)
    assert TRAINER.fit_policy(TRAINER.recover_config(policy), data, policy) == policy


@pytest.mark.parametrize(
    "options",
    [{"max_error": 0.1}, {"review_cost": 1}, *({"tolerance": value} for value in (0, "-5", "100%", "nan", "ten"))],
)
def test_invalid_option_error_names_keyword(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        fit_policy(simulate_data(100, 0), **options)


def test_many_zeros_do_not_shrink_the_interval_of_other_values():
    data = simulate_data(2000, 0)
    is_zero = np.arange(2000) % 5 > 0
    data.labels[is_zero], data.scores[is_zero, 0] = 0, 0
    data.labels[:] = data.labels.clip(0)
    assert TRAINER.assess_rows(fit_policy(data), data).is_covered[~is_zero].mean() > 0.85
