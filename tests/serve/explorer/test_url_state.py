from urllib.parse import urlencode

import pytest

from support.browser import open_page
from support.explorer_page import (
    API_KEY,
    INJECTION_MODEL_NAME,
    fetch_description,
    get_field,
    read_displayed_row,
    read_url_state,
    submit_api_key,
    wait_for_decision,
)
from support.html_injection_data import BOOLEAN, CATEGORIES, CATEGORY, DATE, NUMBER
from support.server_process import wait_until

pytestmark = pytest.mark.integration


def test_reload_keeps_model_row_and_sweep_column(open_model):
    with open_model(INJECTION_MODEL_NAME) as page:
        get_field(page, NUMBER).fill("0.25")
        get_field(page, CATEGORY).select_option(CATEGORIES[1])
        get_field(page, BOOLEAN).select_option("true")
        page.select_option("#sweep-column", label=DATE)
        decision, command = wait_for_decision(page), page.text_content("#curl")
        wait_until(lambda: read_url_state(page).get("sweep") == DATE)
        page.reload()
        submit_api_key(page)
        assert (wait_for_decision(page), page.text_content("#curl")) == (decision, command)
        assert page.input_value("#sweep-column") == DATE
        assert API_KEY not in page.url


def test_back_restores_model_and_row(open_model):
    with open_model("loans") as page:
        for age in ("33", "34"):
            get_field(page, "age").fill(age)
        decision = wait_for_decision(page)
        page.select_option("#model-select", "houses")
        assert "Prediction interval" in wait_for_decision(page)
        page.go_back()
        assert get_field(page, "age").input_value() == "34"
        assert wait_for_decision(page) == decision
        assert page.input_value("#model-select") == "loans"


@pytest.mark.parametrize(
    ("state", "expected_notice"),
    [({"model": "<u>gone</u>", "row": "{}"}, "no model “<u>gone</u>”"), ({"row": '{"island"'}, "row is invalid")],
)
def test_invalid_fragment_shows_example_and_notice(browser, server, state, expected_notice):
    with open_page(browser, f"{server.url}/#{urlencode(state)}") as page:
        wait_for_decision(page)
        assert expected_notice in page.inner_text("#row-notice")
        assert read_displayed_row(page) == fetch_description(server, "penguins")["example"]
