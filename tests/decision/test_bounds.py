import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from demur.decision.bounds import compute_proportion_interval, compute_upper_bound


@settings(max_examples=30)
@given(st.integers(0, 300), st.integers(0, 300))
def test_interval_matches_scipy(event_count, other_count):
    row_count = max(1, event_count + other_count)
    expected = binomtest(event_count, row_count).proportion_ci(0.99)
    assert compute_proportion_interval(event_count, row_count, 0.005) == pytest.approx(expected, abs=1e-9)


def test_upper_bound_without_events_has_closed_form():
    assert compute_upper_bound(0, [10, 45], 0.1) == pytest.approx([1 - 0.1 ** (1 / 10), 1 - 0.1 ** (1 / 45)])
