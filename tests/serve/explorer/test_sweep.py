import pytest

from support.explorer_page import (
    INJECTION_MODEL_NAME,
    fetch_description,
    fetch_predictions,
    get_field,
    read_sweep_markers,
    wait_for_decision,
)
from support.html_injection_data import DATE
from support.synthetic_data import generate_loans

pytestmark = pytest.mark.integration


def capture_sweep_values(page, column):
    """Select the sweep of `column`, and return the values that the page requests."""
    with page.expect_request(lambda request: len((request.post_data_json or {}).get("instances", ())) > 1) as request:
        page.select_option("#sweep-column", label=column)
    wait_for_decision(page)
    return [row[column] for row in request.value.post_data_json["instances"]]


@pytest.mark.parametrize(
    ("model_name", "column", "value", "decimal_count"),
    [("loans", "age", 19, 0), ("houses", "rooms", 1, 0), ("houses", "share", 0.123, 3), ("houses", "area", 5000, 1)],
)
def test_sweep_has_own_value_exact_ends_and_round_steps(
    open_model, protected_server, model_name, column, value, decimal_count
):
    description = fetch_description(protected_server, model_name)
    [limits] = [candidate for candidate in description["columns"] if candidate["name"] == column]
    with open_model(model_name, description["example"] | {column: value}) as page:
        values = capture_sweep_values(page, column)
    assert {value, limits["min"], limits["max"]} <= set(values)
    assert values[0] < limits["min"] < limits["max"] < values[-1]
    assert values == sorted({round(swept_value, decimal_count) for swept_value in values})


def test_date_sweep_steps_by_whole_days_in_any_time_zone(open_model):
    with open_model(INJECTION_MODEL_NAME, timezone_id="Pacific/Auckland") as page:
        get_field(page, DATE).fill("2024-03-07")
        wait_for_decision(page)
        values = capture_sweep_values(page, DATE)
    assert {"2024-01-01", "2024-03-07", "2024-12-30"} <= set(values)
    assert {len(value) for value in values} == {len("YYYY-MM-DD")}


def test_sweep_passes_through_displayed_result(open_model, protected_server):
    rows = generate_loans(50, seed=1).drop("outcome").to_dicts()
    predictions = fetch_predictions(protected_server, "budget", rows)
    for decision, marker in (("accept", "this row is accepted"), ("refer", "this row is referred")):
        row, prediction = next(pair for pair in zip(rows, predictions, strict=True) if pair[1]["decision"] == decision)
        with open_model("budget", row) as page:
            *line_markers, strip_marker = read_sweep_markers(page)
        assert strip_marker == marker
        probabilities = [float(line_marker.split(": ")[1]) for line_marker in line_markers]
        assert probabilities == pytest.approx(list(prediction["probabilities"].values()), abs=1e-3)


def test_missing_value_has_no_marker(open_model):
    with open_model("loans") as page:
        get_field(page, "income").clear()
        wait_for_decision(page)
        assert read_sweep_markers(page) == []
        assert "its value is missing" in page.inner_text("#sweep-caption")
