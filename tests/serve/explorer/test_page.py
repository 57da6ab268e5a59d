import json
import os
import subprocess

import pytest

from support.browser import has_horizontal_overflow, open_page
from support.explorer_page import (
    API_KEY,
    INJECTION_MODEL_NAME,
    get_field,
    open_model_page,
    read_displayed_row,
    submit_api_key,
    wait_for_decision,
)
from support.html_injection_data import BOOLEAN, CATEGORIES, CATEGORY, CLASSES, DATE, INJECTED_SELECTOR, NUMBER

pytestmark = pytest.mark.integration


def test_edit_updates_prediction_and_out_of_range_value_is_referred(browser, server):
    with open_page(browser, server.url) as page:
        get_field(page, "island").select_option("Dream")
        bill_length_field = get_field(page, "bill_length_mm")
        for bill_length, species in (("38", "Adelie"), ("50", "Chinstrap")):
            bill_length_field.fill(bill_length)
            assert wait_for_decision(page).startswith(f"Accept: {species}")
        bill_length_field.fill("5000")
        assert wait_for_decision(page).startswith("Refer to a person")
        assert "“bill_length_mm” is outside its training range, 32.1 to 59.6" in wait_for_decision(page)
        assert page.locator(".flagged label").all_inner_texts() == ["bill_length_mm"]
        page.get_by_role("button", name="Reset").click()
        assert "outside" not in wait_for_decision(page)
        assert page.locator(".flagged").count() == 0
        assert float(bill_length_field.input_value()) == server.client.get("/model").json()["example"]["bill_length_mm"]


def test_plots_match_api_response(browser, server):
    [prediction] = server.predict([server.client.get("/model").json()["example"]], include=["draws"], monitor=False)
    with open_page(browser, server.url) as page:
        wait_for_decision(page)
        assert f"{prediction['probabilities'][prediction['label']]:.1%}" in page.text_content("#probabilities")
        assert page.locator("#probabilities circle").count() == sum(map(len, prediction["draws"].values()))
        assert f"Model uncertainty: {prediction['mutual_information']:.3f}" in page.text_content("#uncertainty")
        assert page.locator("#sweep [aria-label=area] path").count() == len(prediction["probabilities"])


def test_requests_are_excluded_from_prediction_metrics(browser, server):
    server.predict([server.client.get("/model").json()["example"]])
    initial_count = server.get_metric("demur_predictions_total")
    with open_page(browser, server.url) as page:
        with page.expect_request("**/predict") as request:
            get_field(page, "body_mass_g").fill("5000")
        wait_for_decision(page)
    assert request.value.post_data_json["monitor"] is False
    assert server.get_metric("demur_predictions_total") == initial_count


def test_login_form_is_shown_until_api_key_is_valid(browser, protected_server):
    with open_page(browser, protected_server.url, allowed_statuses=[401]) as page:
        submit_api_key(page, "invalid-key")
        page.get_by_text("rejected that key").wait_for()
        assert page.locator("main").is_hidden()
        submit_api_key(page, API_KEY)
        assert "Prediction set" in wait_for_decision(page)
        assert page.locator("#login").is_hidden()
        assert API_KEY not in page.inner_text("body")


def test_every_sweep_escapes_html_and_fits_phone_viewport(open_model):
    with open_model(INJECTION_MODEL_NAME, viewport={"width": 360, "height": 700}) as page:
        assert page.locator("#fields label").all_inner_texts() == [NUMBER, CATEGORY, DATE, BOOLEAN]
        get_field(page, NUMBER).fill("1000")
        assert NUMBER in wait_for_decision(page)
        for column, axis_text in ((NUMBER, NUMBER), (CATEGORY, CATEGORIES[0]), (DATE, "2024"), (BOOLEAN, "true")):
            page.select_option("#sweep-column", label=column)
            wait_for_decision(page)
            assert all(text in page.text_content("#sweep") for text in (axis_text, *CLASSES))
            assert page.locator(INJECTED_SELECTOR).count() == 0
            assert not has_horizontal_overflow(page)


def test_wide_model_has_class_toggle_and_field_filter(open_model):
    with open_model("wide") as page:
        assert page.locator("#probabilities title").count() == 6
        page.get_by_role("button", name="Show all 8").click()
        wait_for_decision(page)
        assert page.locator("#probabilities title").count() == 8
        page.get_by_label("Find a column").fill("X1")
        assert page.locator("#fields label:visible").all_inner_texts() == ["x1", *(f"x1{digit}" for digit in range(8))]


def test_curl_command_reproduces_displayed_prediction(open_model):
    with open_model(INJECTION_MODEL_NAME) as page:
        get_field(page, NUMBER).fill("0.25")
        get_field(page, CATEGORY).select_option(CATEGORIES[1])
        decision, command = wait_for_decision(page), page.text_content("#curl")
    environment = os.environ | {"DEMUR_API_KEY": API_KEY, "no_proxy": "*"}
    result = subprocess.run(["sh", "-c", command], env=environment, capture_output=True, check=True)
    [prediction] = json.loads(result.stdout)["predictions"]
    assert f"{prediction['probabilities'][prediction['label']]:.1%} sure" in decision


def test_page_works_behind_nginx_prefix_and_row_reaches_no_log(browser, proxy, protected_server):
    url, access_log = proxy
    row = {"income": 43210.5, "debt": 17000, "age": 40, "region": "east"}
    with open_model_page(browser, f"{url}/team/protected", "loans", row) as page:
        assert "Prediction set" in wait_for_decision(page)
        assert f"{url}/team/protected/models/loans/predict" in page.inner_text("#curl")
        assert read_displayed_row(page) == row
        assert (
            page.get_by_role("link", name="API reference").evaluate("link => link.href") == f"{url}/team/protected/docs"
        )
    for log in (access_log.read_text(), protected_server.read_log()):
        assert "loans" in log
        assert "43210.5" not in log
