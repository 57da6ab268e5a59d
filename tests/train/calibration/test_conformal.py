import numpy as np
import pytest

from demur.train.calibration.conformal import compute_conformal_quantile


@pytest.mark.parametrize(
    ("score_count", "level", "expected"),
    [
        (100, 0.9, (91, 0.9)),
        (9, 0.9, (9, 0.9)),
        pytest.param(8, 0.9, (8, 8 / 9), id="too few scores"),
        pytest.param(99, 0.55, (55, 0.55), id="product is 55.00000000000001"),
    ],
)
def test_quantile_includes_finite_sample_correction(score_count, level, expected):
    assert compute_conformal_quantile(np.arange(score_count, 0, -1), level) == (*expected, score_count)


def test_identical_rows_of_a_group_count_once():
    groups = np.arange(500) // 5
    assert compute_conformal_quantile(groups + 1, 0.9, np.ones(500), groups) == (91, 0.9, 100)


def test_weights_shift_the_quantile():
    scores = np.arange(1000)
    quantile, _, row_count = compute_conformal_quantile(scores, 0.5, np.where(scores < 500, 1.0, 3.0), scores)
    assert quantile == pytest.approx(667, abs=2)
    assert row_count <= 800
