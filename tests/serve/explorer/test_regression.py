import json

import pytest

from support.browser import has_horizontal_overflow
from support.explorer_page import (
    fetch_description,
    fetch_predictions,
    paste_row,
    read_sweep_markers,
    wait_for_decision,
)

pytestmark = pytest.mark.integration

HOUSE = {"area": 180, "rooms": 5, "district": "center", "share": 0.5}


def test_figures_match_api_response(open_model, protected_server):
    [prediction] = fetch_predictions(protected_server, "houses", [HOUSE], include=["draws", "interval"])
    low, high = prediction["prediction_interval"]
    noise_std = (prediction["predictive_std"] ** 2 - prediction["std"] ** 2) ** 0.5
    with open_model("houses", HOUSE) as page:
        assert wait_for_decision(page).startswith(f"Accept: {prediction['mean']:,.0f}")
        assert f"90% prediction interval: {low:,.0f} to {high:,.0f}" in page.text_content("#estimate")
        assert "Tolerance" not in page.text_content("#estimate")
        assert page.locator("#estimate circle").count() == len(prediction["draws"])
        assert f"Noise in the data: ±{noise_std:,.0f}" in page.text_content("#uncertainty")
        assert page.locator("#sweep [aria-label=area] path").count() == 2
        assert read_sweep_markers(page) == [f"this row, price: {prediction['mean']}", "this row is accepted"]
        assert (
            page.locator("#guarantees li").all_inner_texts()
            == fetch_description(protected_server, "houses")["guarantees"]
        )


@pytest.mark.parametrize(
    ("model_name", "compute_range"),
    [
        ("relative_tolerance", lambda mean: (mean / 1.1, mean / 0.9)),
        ("absolute_tolerance", lambda mean: (mean - 40_000, mean + 40_000)),
    ],
)
def test_tolerance_spans_true_values_that_are_no_error(open_model, protected_server, model_name, compute_range):
    [prediction] = fetch_predictions(protected_server, model_name, [HOUSE])
    low, high = compute_range(prediction["mean"])
    with open_model(model_name, HOUSE) as page:
        assert f"{low:,.0f} to {high:,.0f}" in page.text_content("#estimate")


@pytest.mark.parametrize(
    ("model_name", "expected_reason"),
    [
        ("relative_tolerance", "at most 10% of the true value is under the required"),
        ("width_budget", "exceeds the limit"),
    ],
)
def test_uncertain_row_names_failed_rule(open_model, protected_server, model_name, expected_reason):
    rows = [HOUSE | {"area": area, "district": name} for area in range(30, 201, 10) for name in ("north", "center")]
    reason_codes = [
        [reason["code"] for reason in prediction["reasons"]]
        for prediction in fetch_predictions(protected_server, model_name, rows)
    ]
    accepted_row, referred_row = (rows[reason_codes.index(codes)] for codes in ([], ["uncertain"]))
    with open_model(model_name, accepted_row) as page:
        assert wait_for_decision(page).startswith("Accept")
        assert expected_reason not in wait_for_decision(page)
        paste_row(page, json.dumps(referred_row))
        assert wait_for_decision(page).startswith("Refer to a person")
        assert expected_reason in wait_for_decision(page)


def test_category_sweep_fits_phone_viewport(open_model):
    with open_model("relative_tolerance", HOUSE, viewport={"width": 360, "height": 700}) as page:
        page.select_option("#sweep-column", "district")
        wait_for_decision(page)
        assert "▸ center" in page.text_content("#sweep")
        assert page.locator("#sweep circle").count() == 2
        assert not has_horizontal_overflow(page)
