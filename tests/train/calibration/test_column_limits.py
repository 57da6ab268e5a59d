import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.errors import OptionError
from demur.table.schema import Column, Schema
from demur.train.calibration.column_limits import describe_outliers, fit_column_limit, override_limits

AGE = Column(name="age", kind="number")
SCHEMA = Schema(
    columns=(AGE, Column(name="opened", kind="date"), Column(name="plan", kind="category", categories=("a", "b"))),
    target="label",
    classes=("no", "yes"),
)
LIMITS = tuple(fit_column_limit(column, np.arange(200.0) % 2) for column in SCHEMA.columns)
LIGHT_TAILED = {
    "normal": lambda generator, size: generator.normal(50, 10, size),
    "uniform": lambda generator, size: generator.uniform(-5, 20, size),
    "integers": lambda generator, size: generator.integers(1, 6, size).astype(float),
    "binary": lambda generator, size: (generator.random(size) < 0.05).astype(float),
}


def compute_outside_fraction(limit, values):
    return np.mean((values < limit.low) | (values > limit.high))


@settings(max_examples=60)
@given(st.sampled_from(list(LIGHT_TAILED)), st.integers(300, 5000), st.integers(0, 1000), st.sampled_from([1, 10, 1e6]))
def test_light_tailed_column_rejects_half_its_range_despite_a_typo(name, row_count, seed, typo_factor):
    generator = np.random.default_rng(seed)
    values = LIGHT_TAILED[name](generator, row_count)
    outside = np.array([values.min(), values.max()]) + np.ptp(values) * np.array([-0.5, 0.5])
    values[0] *= typo_factor
    limit = fit_column_limit(AGE, values)
    assert compute_outside_fraction(limit, outside) == 1
    assert compute_outside_fraction(limit, LIGHT_TAILED[name](generator, 5000)) < 0.004


@pytest.mark.parametrize("zero_fraction", [0, 0.9])
def test_heavy_tailed_column_accepts_new_extremes_but_not_a_typo(zero_fraction):
    generator = np.random.default_rng(0)
    samples = generator.lognormal(0, 1.5, (50, 2000)) * (generator.random((50, 2000)) > zero_fraction)
    limits = [fit_column_limit(AGE, np.append(values, 1e9)) for values in samples]
    assert np.mean([compute_outside_fraction(limit, samples) for limit in limits]) < 0.0003
    assert max(limit.high for limit in limits) < 1e4


def test_outlier_is_noted_with_its_column_and_value():
    values = np.append(np.arange(1000.0) % 77 + 18, 455)
    assert describe_outliers(fit_column_limit(AGE, values[:-1]), values[:-1], AGE) is None
    note = describe_outliers(fit_column_limit(AGE, values), values, AGE)
    assert '"age"' in note
    assert "455" in note


def test_stated_ranges_replace_only_their_own_limits():
    age, opened, plan = override_limits(SCHEMA, LIMITS, {"Age": ("18", 90), "opened": ("1970-01-03", None)})
    assert (age.low, age.high, opened.low, opened.high, plan) == (18, 90, 2, LIMITS[1].high, LIMITS[2])


@pytest.mark.parametrize("ranges", [{"height": (0, 1)}, {"plan": (0, 1)}, {"age": (5, 1)}, {"age": ("young", 1)}])
def test_invalid_range_error_names_column(ranges):
    with pytest.raises(OptionError, match=next(iter(ranges))):
        override_limits(SCHEMA, LIMITS, ranges)


def test_small_table_of_many_skewed_columns_rarely_rejects_a_new_row():
    training, new = np.split(np.random.default_rng(0).gamma(3, size=(5400, 10)), [400])
    limits = [fit_column_limit(AGE, values) for values in training.T]
    low, high = np.transpose([(limit.low, limit.high) for limit in limits])
    assert ((new < low) | (new > high)).any(1).mean() < 0.008


def test_value_of_a_column_that_is_nonzero_once_is_accepted():
    assert fit_column_limit(AGE, np.eye(500)[0]).high >= 1
