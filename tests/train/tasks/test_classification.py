"""The classification policy's guarantees, tested by simulation with known true probabilities."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from demur.config import PolicyConfig
from demur.errors import InputError
from demur.table.schema import Schema
from demur.tasks import create_task
from demur.train.calibration.data import CalibrationData
from demur.train.tasks import create_trainer


def create_data(probabilities, labels):
    count = len(labels)
    return CalibrationData(np.float32(probabilities), labels, np.zeros(count, bool), np.ones(count), np.arange(count))


def simulate_data(row_count, seed, mean_logit=0.0, overconfidence=1.0):
    """`overconfidence` scales the predicted logit."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(mean_logit, 3, row_count)
    labels = (generator.random(row_count) < expit(logits)).astype(np.int64)
    return create_data(expit(np.outer(overconfidence * logits, [-1, 1])), labels)


def create_schema(data):
    return Schema(columns=(), target="label", classes=tuple("abcdef"[: data.scores.shape[1]]))


def fit_task(data, **options):
    schema = create_schema(data)
    return create_task(schema, create_trainer(schema).fit_policy(PolicyConfig(**options), data, None))


def assess_rows(task, data):
    return task.assess_rows(data.scores, data.labels, data.input_flagged_mask)


def compute_metrics(task, data):
    return task.compute_metrics(data.scores, data.labels, data.input_flagged_mask, data.weights)


def compute_accepted_error(task, data):
    outcomes = assess_rows(task, data)
    return outcomes.is_error[~outcomes.referred].sum() / max(1, (~outcomes.referred).sum())


@pytest.mark.integration
@pytest.mark.parametrize("overconfidence", [1.0, 1.3, 2.5])
def test_error_target_holds_at_confidence_level_and_is_tight(overconfidence):
    test_data = simulate_data(100_000, 999, overconfidence=overconfidence)
    tasks = [fit_task(simulate_data(2000, seed, overconfidence=overconfidence)) for seed in range(200)]
    error_rates = np.array([compute_accepted_error(task, test_data) for task in tasks])
    assert np.mean(error_rates > 0.05) <= 0.13
    assert np.median(error_rates) > 0.035


@pytest.mark.integration
def test_overconfident_model_accepts_about_as_much_as_calibrated_one():
    for seed in range(40):
        calibrated, overconfident = (
            1 - compute_metrics(fit_task(data := simulate_data(5000, seed, overconfidence=factor)), data).referred
            for factor in (1, 2.5)
        )
        assert overconfident > calibrated - 0.05 > 0.4


@pytest.mark.integration
def test_error_target_holds_for_groups_of_ten_dependent_rows():
    test_data, groups = simulate_data(50_000, 999), np.arange(6000) // 10
    tables = [simulate_data(600, seed).select_rows(groups) for seed in range(100)]
    grouped, ungrouped = (
        np.array(
            [
                compute_accepted_error(
                    fit_task(replace(table, groups=codes, approximation_reasons=("grouped",))), test_data
                )
                for table in tables
            ]
        )
        for codes in (groups, np.arange(6000))
    )
    assert np.mean(grouped > 0.05) <= 0.13 < np.mean(ungrouped > 0.05)
    assert np.median(grouped) > 0.025


@pytest.mark.integration
def test_weights_undo_selective_labeling():
    test_data, error_rates = simulate_data(200_000, 999), []
    for seed in range(100):
        data = simulate_data(8000, seed)
        inclusion = np.where(data.labels == data.scores.argmax(1), 1, 0.25)
        is_labeled = np.random.default_rng(seed + 1000).random(8000) < inclusion
        task = fit_task(replace(data, weights=1 / inclusion).select_rows(is_labeled))
        error_rates.append(compute_accepted_error(task, test_data))
    assert np.mean(np.array(error_rates) > 0.05) <= 0.15
    assert np.median(error_rates) > 0.03


def test_rare_class_is_covered_and_rarely_wrongly_accepted():
    test_data = simulate_data(30_000, 999, mean_logit=-6)
    tasks = [fit_task(simulate_data(3000, seed, mean_logit=-6)) for seed in range(20)]
    rare = [compute_metrics(task, test_data).classes["b"] for task in tasks]
    assert test_data.labels.mean() < 0.05
    assert np.mean([metrics.coverage for metrics in rare]) == pytest.approx(0.905, abs=0.02)
    assert 0.05 < np.mean([metrics.wrongly_accepted for metrics in rare]) < 0.11


@pytest.mark.parametrize(("rare_count", "coverage"), [(60, 0.99), (7, 0.9)])
def test_small_class_gets_and_states_the_level_that_its_rows_establish(rare_count, coverage):
    population, level, coverages = simulate_data(60_000, 0, mean_logit=-4), rare_count / (rare_count + 1), []
    rare_rows, common_rows = np.flatnonzero(population.labels), np.flatnonzero(population.labels == 0)[:200]
    for start in range(0, 60 * rare_count, rare_count):
        data = population.select_rows(np.r_[common_rows, rare_rows[start : start + rare_count]])
        task = fit_task(data, coverage=coverage, refer_rate=0.1)
        coverages.append(assess_rows(task, population.select_rows(rare_rows)).is_covered.mean())
    assert np.mean(coverages) == pytest.approx(level, abs=0.3 * (1 - level))
    assert task.describe_policy()["class_coverage"] == {"a": coverage, "b": level}
    assert f'{100 * level:.3g}% for "b"' in " ".join(task.describe_guarantees())


@pytest.mark.parametrize(
    ("row_count", "options", "expected"),
    [(5000, {}, "exact"), (600, {}, "approximate"), (600, {"refer_rate": 0.2}, "exact")],
)
def test_error_bound_is_exact_only_if_sets_come_from_other_rows(row_count, options, expected):
    assert fit_task(simulate_data(row_count, 0), **options).policy.guarantee == expected


@pytest.mark.parametrize(("class_counts", "expected"), [([97, 3], 0.015), ([60, 40], 0.05)])
def test_default_error_target_is_at_most_half_of_majority_class_error(class_counts, expected):
    assert fit_task(create_data(np.full((100, 2), 0.5), np.repeat([0, 1], class_counts))).policy.max_error == expected


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 0.8), ({"max_error": 0.3}, 0.7), ({"min_confidence": 0.97}, 0.97)]
)
def test_low_confidence_is_referred_even_if_target_allows_it(options, expected):
    probabilities = np.array([[0.98, 0.02], [0.02, 0.98]] * 490 + [[0.51, 0.49]] * 20)
    data = create_data(probabilities, probabilities.argmax(1))
    task = fit_task(data, **options)
    assert task.policy.confidence_threshold == pytest.approx(expected)
    assert assess_rows(task, data).referred.tolist() == [False] * 980 + [True] * 20


def test_referral_rate_includes_input_flagged_rows():
    data = replace(simulate_data(5000, 0), input_flagged_mask=np.arange(5000) < 250)
    assert compute_metrics(fit_task(data, refer_rate=0.2), data).referred == pytest.approx(0.2, abs=0.001)


@pytest.mark.parametrize(("row_count", "overconfidence", "max_error"), [(30, 1, 0.05), (3000, 20, 0.001)])
def test_unverifiable_target_refers_every_row_with_reason(row_count, overconfidence, max_error):
    data = simulate_data(row_count, 0, overconfidence=overconfidence)
    task = fit_task(data, max_error=max_error)
    assert assess_rows(task, data).referred.all()
    assert task.policy.max_error == max_error
    assert f"{100 * max_error:g}%" in task.policy.all_referred_reason in task.describe_guarantees()[0]


def test_cost_policy_beats_most_probable_label_and_both_fixed_actions():
    data = simulate_data(20_000, 0, mean_logit=-5)
    miss_costs = np.where(data.labels, 20, 1)
    most_probable_cost = (miss_costs * (data.scores.argmax(1) != data.labels)).mean()
    labeling = assess_rows(fit_task(data, miss_cost={"b": 20}), data)
    reviewing = assess_rows(fit_task(data, miss_cost={"b": 20}, review_cost=0.5), data)
    never_refer_cost = (miss_costs * labeling.is_error).mean()
    assert not labeling.referred.any()
    assert np.where(reviewing.referred, 0.5, miss_costs * reviewing.is_error).mean() < never_refer_cost < 0.5
    assert never_refer_cost < 0.6 * most_probable_cost


@pytest.mark.parametrize(
    ("options", "code"), [({"miss_cost": {"z": 2}}, "unknown_class"), ({"tolerance": 5}, "invalid_option")]
)
def test_inapplicable_option_is_rejected(options, code):
    with pytest.raises(InputError, match=next(iter(options))) as raised:
        fit_task(simulate_data(100, 0), **options)
    assert raised.value.code == code


def test_single_class_calibration_set_is_rejected():
    with pytest.raises(InputError) as raised:
        fit_task(replace(simulate_data(100, 0), labels=np.zeros(100, np.int64)))
    assert raised.value.code == "insufficient_data"


def test_uncalibrated_sets_add_classes_until_coverage_is_reached():
    data = create_data(np.array([[0.02, 0.96, 0.02], [0.3, 0.05, 0.65], [0.4, 0.3, 0.3]]), np.arange(3))
    policy = create_trainer(create_schema(data)).create_uncalibrated_policy(PolicyConfig(), data.labels, data.weights)
    task = create_task(create_schema(data), policy)
    memberships = [assess_rows(task, replace(data, labels=np.full(3, index))).is_covered for index in range(3)]
    assert np.transpose(memberships).tolist() == [[False, True, False], [True, False, True], [True] * 3]
    assert assess_rows(task, data).referred.tolist() == [False, True, True]
    assert not policy.calibrated


def test_near_tie_includes_both_classes_if_neither_reaches_its_threshold():
    labels = np.arange(2000) % 2
    task = fit_task(create_data(np.eye(2)[labels] * 0.98 + 0.01, labels))
    near_tie_and_clear = create_data(np.array([[0.51, 0.49], [0.9, 0.1]]), np.array([1, 1]))
    assert assess_rows(task, near_tie_and_clear).is_covered.tolist() == [True, False]


@settings(max_examples=40)
@given(st.integers(0, 1000), st.integers(2, 6), st.integers(20, 600), st.floats(0.5, 0.99))
def test_accepted_row_has_only_its_label_in_its_set(seed, class_count, row_count, coverage):
    generator = np.random.default_rng(seed)
    probabilities = generator.dirichlet(np.ones(class_count) / 10, row_count)
    data = create_data(probabilities, (probabilities.cumsum(1) > generator.random((row_count, 1))).argmax(1))
    task = fit_task(data, coverage=coverage, max_error=0.15)
    outcomes = [assess_rows(task, replace(data, labels=np.full(row_count, index))) for index in range(class_count)]
    set_mask, accepted = np.transpose([each.is_covered for each in outcomes]), ~outcomes[0].referred
    assert set_mask[np.arange(row_count), data.scores.argmax(1)].all()
    assert (set_mask[accepted].sum(1) == 1).all()
    assert (outcomes[0].confidence[accepted] >= 0.8).all()
