import math

import numpy as np
import pytest

from demur.decision.metrics import compute_classification_metrics, compute_log_loss, compute_regression_metrics

PROBABILITIES = np.array([[0.9, 0.1, 0], [0.75, 0.25, 0], [0.45, 0.55, 0], [0.15, 0.85, 0]], np.float32)
LABELS = np.array([0, 1, 0, 1])


def compute_metrics(probabilities, set_mask, referred, labels, classes, weights=(1, 1, 1, 1)):
    is_error = probabilities.argmax(1) != labels
    return compute_classification_metrics(
        probabilities, set_mask, referred, is_error, labels, np.array(weights, float), classes
    )


def test_metrics_match_manual_calculation():
    referred = np.array([False, False, True, False])
    metrics = compute_metrics(PROBABILITIES, PROBABILITIES > 0.3, referred, LABELS, ["a", "b", "absent"])
    assert metrics.model_dump(exclude={"classes"}) == pytest.approx(
        {
            "rows": 4,
            "log_loss": -math.log(0.9 * 0.25 * 0.45 * 0.85) / 4,
            "accuracy": 0.5,
            "brier": 2 * (0.1**2 + 0.75**2 + 0.55**2 + 0.15**2) / 4,
            "calibration_error": (0.1 + 0.75 + 0.55 + 0.15) / 4,
            "aurc": (0 + 0 + 1 / 3 + 2 / 4) / 4,
            "coverage": 0.75,
            "set_size": 1.25,
            "referred": 0.25,
            "accepted_error": 1 / 3,
        }
    )
    assert [tuple(per_class.model_dump().values()) for per_class in metrics.classes.values()] == [
        (2, 1, 1.5, 0.5, 0),
        (2, 0.5, 1, 0, 0.5),
        (0, None, None, None, None),
    ]


def test_integer_weights_equal_repeated_rows():
    arrays, weights = (PROBABILITIES, PROBABILITIES > 0.3, np.arange(4) == 2, LABELS), [3, 1, 2, 1]
    weighted = compute_metrics(*arrays, "abc", weights)
    repeated = compute_metrics(*(array.repeat(weights, axis=0) for array in arrays), "abc", np.ones(7))
    excluded = {"rows", "classes", "aurc"}
    assert weighted.model_dump(exclude=excluded) == pytest.approx(repeated.model_dump(exclude=excluded))


def test_regression_metrics_match_manual_calculation():
    mean, labels, interval = np.array([10.0, 20]), np.array([11.0, 27]), np.array([[8.0, 12], [14, 24]])
    is_second = np.array([False, True])
    metrics = compute_regression_metrics(
        mean, np.array([1.0, 7]), interval, 0.9, is_second, is_second, labels, np.ones(2)
    )
    assert metrics.model_dump() == pytest.approx(
        {
            "rows": 2,
            "rmse": 5,
            "mae": 4,
            "nll": 0.5 + math.log(7) / 2 + math.log(2 * math.pi) / 2,
            "coverage": 0.5,
            "interval_width": 7,
            "interval_score": 7 + 20 * 3 / 2,
            "referred": 0.5,
            "accepted_rmse": 1,
            "error_rate": 0.5,
            "accepted_error": 0,
        }
    )


def test_accepted_error_is_none_when_every_row_is_referred():
    assert compute_metrics(PROBABILITIES, PROBABILITIES > 0, np.ones(4, bool), LABELS, "abc").accepted_error is None


def test_log_loss_is_finite_for_zero_probability():
    assert compute_log_loss(PROBABILITIES, np.full(4, 2)) == pytest.approx(-math.log(1e-15))
