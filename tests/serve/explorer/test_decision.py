import pytest

from support.explorer_page import (
    fetch_description,
    fetch_predictions,
    wait_for_decision,
)
from support.synthetic_data import generate_loans

pytestmark = pytest.mark.integration


def find_loan(server, model_name, condition):
    """Return the first synthetic row that has no input reason and whose prediction meets `condition`, with both."""
    rows = generate_loans(300, seed=1).drop("outcome").to_dicts()
    return next(
        (row, prediction)
        for row, prediction in zip(rows, fetch_predictions(server, model_name, rows), strict=True)
        if all(reason["code"] == "uncertain" for reason in prediction["reasons"]) and condition(prediction)
    )


def get_confidence(prediction):
    return prediction["probabilities"][prediction["label"]]


def test_confident_row_with_second_class_names_only_prediction_set(open_model, protected_server):
    threshold = fetch_description(protected_server, "set_rule")["thresholds"]["confidence_threshold"]
    row, prediction = find_loan(
        protected_server, "set_rule", lambda p: len(p["prediction_set"]) == 2 and get_confidence(p) > threshold + 0.01
    )
    with open_model("set_rule", row) as page:
        [reason] = page.locator("#decision li").all_inner_texts()
        assert f"cannot rule out “{prediction['prediction_set'][1]}”" in reason


@pytest.mark.parametrize(("model_name", "set_size"), [("confidence_rule", 1), ("budget", 2)])
def test_row_under_threshold_names_only_confidence(open_model, protected_server, model_name, set_size):
    description = fetch_description(protected_server, model_name)
    row, prediction = find_loan(
        protected_server, model_name, lambda p: p["decision"] == "refer" and len(p["prediction_set"]) == set_size
    )
    threshold = description["thresholds"]["confidence_threshold"]
    with open_model(model_name, row) as page:
        [reason] = page.locator("#decision li").all_inner_texts()
        assert f"{get_confidence(prediction):.1%} sure, where it needs {threshold:.1%}" in reason
        assert page.locator("#guarantees li").all_inner_texts() == description["guarantees"]


def test_row_over_review_cost_names_only_expected_cost(open_model, protected_server):
    row, prediction = find_loan(protected_server, "cost_rule", lambda p: 0.1 < p["probabilities"]["defaulted"] < 0.25)
    with open_model("cost_rule", row) as page:
        [reason] = page.locator("#decision li").all_inner_texts()
        assert f"{prediction['probabilities']['repaid']:.3g}, exceeds the review cost, 0.7" in reason
        assert "Least costly label: defaulted" in wait_for_decision(page)


def test_less_probable_label_is_explained_by_miss_costs(open_model, protected_server):
    row, _ = find_loan(protected_server, "cost_rule", lambda p: 0.32 < p["probabilities"]["defaulted"] < 0.48)
    with open_model("cost_rule", row) as page:
        decision = wait_for_decision(page)
        assert decision.startswith("Accept: defaulted")
        assert "“repaid” is more probable" in decision
        assert "missing “defaulted” costs 20 against 1" in decision
        assert "where it needs" not in decision


def test_model_that_refers_every_row_gives_its_reason(open_model, protected_server):
    with open_model("unattainable") as page:
        assert fetch_description(protected_server, "unattainable")["thresholds"][
            "all_referred_reason"
        ] in wait_for_decision(page)


def test_value_outside_stated_limit_is_not_called_outside_training_range(open_model, protected_server):
    with open_model("limited", fetch_description(protected_server, "limited")["example"] | {"age": 70}) as page:
        assert "“age” is outside the range that the model accepts" in wait_for_decision(page)


def test_value_just_under_limit_is_not_displayed_as_equal(open_model):
    with open_model("loans") as page:
        texts = page.evaluate("""async () => {
            const { formatDistinctly } = await import("./explorer/format.js");
            return formatDistinctly([0.79996, 0.8], d3.format(".1%"), "%");
        }""")
    assert texts == ["79.996%", "80%"]
