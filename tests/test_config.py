import pytest

from demur.config import PolicyConfig
from demur.errors import OptionError


@pytest.mark.parametrize(
    ("initial", "options", "expected"),
    [
        ({"max_error": 0.1, "min_confidence": 0.9}, {"max_error": 0.2}, {"max_error": 0.2, "min_confidence": 0.9}),
        ({"max_error": 0.1, "min_confidence": 0.9}, {"refer_rate": 0.0}, {"refer_rate": 0.0}),
        ({"miss_cost": {"a": 2}}, {"review_cost": 1}, {"miss_cost": {"a": 2}, "review_cost": 1}),
        ({"refer_rate": 0.1}, {"coverage": 0.8, "max_error": None}, {"refer_rate": 0.1, "coverage": 0.8}),
    ],
)
def test_override_keeps_the_selected_rule_and_clears_the_others(initial, options, expected):
    assert PolicyConfig(**initial).override_options(**options) == PolicyConfig(**expected)


@pytest.mark.parametrize(
    "options",
    [
        {"min_confidence": 0.9, "refer_rate": 0.1},
        {"max_error": 0.1, "review_cost": 1},
        {"min_confidence": 80},
        {"miss_cost": {"a": -1}},
        {"review_cost": float("nan")},
    ],
)
def test_invalid_options_error_names_each_keyword(options):
    with pytest.raises(OptionError) as raised:
        PolicyConfig(**options)
    assert all(keyword in str(raised.value) for keyword in options)
