from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from demur.errors import InputError
from demur.predictor import Predictor
from demur.train import list_operating_points, refit
from support.html_injection_data import CLASSES, NUMBER, TARGET, fit_model, generate_table, generate_training_table
from support.shared_data import ROOT

pytestmark = pytest.mark.integration

CALIBRATION_TABLE, TEST_TABLE = generate_table(4000, seed=21), generate_table(8000, seed=22)


def predict_test_table(model):
    """Return the predictions and the true class indices."""
    predictions = Predictor(model, device="cpu").predict(TEST_TABLE)
    return predictions, np.array([predictions.classes.index(name) for name in TEST_TABLE[TARGET]])


def get_targets(model):
    policy = model.manifest.policy
    return policy.max_error, policy.refer_rate, policy.coverage


def test_lower_max_error_refers_more_rows_and_keeps_probabilities():
    original, _ = predict_test_table(fit_model())
    refitted, true_labels = predict_test_table(refit(fit_model(), CALIBRATION_TABLE, max_error=0.02))
    assert np.array_equal(refitted.probabilities, original.probabilities)
    assert original.referred.mean() < refitted.referred.mean() < 1
    assert (refitted.label_indices != true_labels)[~refitted.referred].mean() < 0.025


def test_referral_rate_and_coverage_hold_on_test_rows():
    predictions, true_labels = predict_test_table(refit(fit_model(), CALIBRATION_TABLE, refer_rate=0.1, coverage=0.97))
    covered_mask = predictions.prediction_set_mask[np.arange(len(true_labels)), true_labels]
    assert predictions.referred.mean() == pytest.approx(0.1, abs=0.02)
    assert covered_mask.mean() == pytest.approx(0.97, abs=0.01)


def test_stored_metrics_match_new_policy():
    model = refit(fit_model(), CALIBRATION_TABLE, max_error=0.02)
    referred_fraction = Predictor(model).predict(CALIBRATION_TABLE).referred.mean()
    assert model.manifest.record.held_out.referred == pytest.approx(referred_fraction)


def test_omitted_targets_are_kept():
    rate_model = refit(fit_model(), CALIBRATION_TABLE, refer_rate=0.0, coverage=0.8)
    assert get_targets(refit(rate_model, CALIBRATION_TABLE)) == (None, 0.0, 0.8)
    error_model = refit(rate_model, CALIBRATION_TABLE, max_error=0.03)
    assert get_targets(error_model) == (0.03, None, 0.8)
    assert get_targets(refit(error_model, CALIBRATION_TABLE, coverage=0.95)) == (0.03, None, 0.95)


def test_provenance_names_immediate_parent():
    parent, started_at = fit_model(), datetime.now(UTC)
    child = refit(parent, CALIBRATION_TABLE, max_error=0.02)
    grandchild = refit(child, CALIBRATION_TABLE, max_error=0.03)
    assert child.provenance.parent_version == parent.version != child.version
    assert grandchild.provenance.parent_version == child.version
    assert started_at <= child.provenance.trained_at <= grandchild.provenance.trained_at


def test_training_rows_are_rejected_before_and_after_refit():
    training_sample = generate_training_table().sample(fraction=0.7, shuffle=True, seed=0)
    for model in (fit_model(), refit(fit_model(), CALIBRATION_TABLE)):
        with pytest.raises(InputError) as raised:
            refit(model, training_sample)
        assert raised.value.code == "training_data_reused"


@pytest.mark.parametrize("options", [{"max_error": 0.1, "refer_rate": 0.1}, {"coverage": 0.0}])
def test_invalid_option_error_names_keyword(options):
    with pytest.raises(InputError) as raised:
        refit(fit_model(), CALIBRATION_TABLE, **options)
    assert raised.value.code == "invalid_option"
    assert all(keyword in str(raised.value) for keyword in options)


def test_table_without_labels_error_names_target():
    with pytest.raises(InputError, match=TARGET):
        refit(fit_model(), CALIBRATION_TABLE.drop(TARGET))


def test_refit_without_table_equals_refit_on_the_stored_rows(tmp_path):
    refit(fit_model(), CALIBRATION_TABLE).save(tmp_path / "model")
    with_table = refit(tmp_path / "model", CALIBRATION_TABLE, max_error=0.03)
    assert refit(tmp_path / "model", max_error=0.03).version == with_table.version


def test_each_operating_point_is_reproduced_by_its_options():
    points = list_operating_points(fit_model())
    assert {key for point in points for key in point.options} == {"max_error", "refer_rate"}
    for point in points:
        model = refit(fit_model(), **point.options)
        predictions, true_labels = predict_test_table(model)
        assert model.manifest.record.held_out == point.metrics
        assert (predictions.label_indices != true_labels)[~predictions.referred].mean() < point.error_bound + 0.005


def test_model_without_stored_predictions_needs_a_table():
    with pytest.raises(InputError) as raised:
        refit(ROOT / "tests/artifact/formats/1-rank1", max_error=0.1)
    assert raised.value.code == "insufficient_data"


@pytest.mark.parametrize("keeps_unlabeled_rows", [False, True])
def test_labels_on_referred_rows_only_give_no_exact_guarantee(keeps_unlabeled_rows):
    referred = pl.Series(predict_test_table(fit_model())[0].referred)
    table = (
        TEST_TABLE.with_columns(pl.when(referred).then(TARGET)) if keeps_unlabeled_rows else TEST_TABLE.filter(referred)
    )
    assert refit(fit_model(), TEST_TABLE, refer_rate=0.1).manifest.policy.guarantee == "exact"
    assert refit(fit_model(), table, refer_rate=0.1).manifest.policy.guarantee == "approximate"


def test_miss_cost_changes_label_and_the_fields_that_refer_to_it():
    predictions, _ = predict_test_table(refit(fit_model(), miss_cost={CLASSES[0]: 20}, review_cost=0.5))
    costly = predictions.probabilities[:, predictions.classes.index(CLASSES[0])].astype(float)
    assert [label == CLASSES[0] for label in predictions.labels] == (20 * costly > 1 - costly).tolist()
    assert np.array_equal(predictions.uncertain_mask, np.minimum(20 * costly, 1 - costly) > 0.5)
    assert all(row["label"] in row["prediction_set"] for row in predictions)
    np.testing.assert_allclose(
        predictions.confidence, [row["probabilities"][row["label"]] for row in predictions], rtol=1e-6
    )


def test_range_is_kept_by_later_refits():
    predictions, _ = predict_test_table(refit(refit(fit_model(), range={NUMBER: (-1, 1)}), max_error=0.1))
    is_outside = (TEST_TABLE[NUMBER].abs() > 1).to_list()
    assert [{"code": "out_of_range", "column": NUMBER} in row["reasons"] for row in predictions] == is_outside
