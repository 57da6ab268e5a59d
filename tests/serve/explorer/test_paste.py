import json

import pytest

from support.explorer_page import (
    paste_row,
    read_displayed_row,
    wait_for_decision,
)
from support.html_injection_data import INJECTED_SELECTOR

pytestmark = pytest.mark.integration

ROW = {"income": 41000.5, "debt": 17000, "age": 40, "region": "east"}
ACCEPTED_TEXTS = [
    (json.dumps(ROW), ROW, ""),
    ('[41000.5, 17000, 40, "east"]', ROW, ""),
    (json.dumps({"instances": [ROW, ROW]}), ROW, "first of 2 rows"),
    ("41000.5,17000,40,east\n", ROW, ""),
    ('id, Region ,age,debt,income\r\n"a,b",east,40,17000,41000.5', ROW, "Ignored: “id”"),
    ("income;debt;age;region\n41000,5;17000;40;east", ROW, ""),
    ("\tNA\t40\teast", ROW | {"income": None, "debt": None}, ""),
    (
        '{"income": 41000.5, "debt": "17000", "region": "<u>west</u>"}',
        ROW | {"age": None, "region": "<u>west</u>"},
        "missing: “age”",
    ),
]
REJECTED_TEXTS = [
    ('{"income": ', "not valid JSON"),
    ("1,2,3", "Expected 4 values"),
    ("[]", "got 0"),
    ("income,debt,age,region", "only a header"),
    ("income,debt,age,region\n1,2", "got 2"),
    ('{"height": 1}', "none of the model's columns"),
]


def test_pasted_json_or_csv_fills_form(open_model):
    with open_model("loans") as page:
        for text, expected_row, expected_notice in ACCEPTED_TEXTS:
            page.get_by_role("button", name="Reset").click()
            paste_row(page, text)
            assert "Prediction set" in wait_for_decision(page), text
            assert read_displayed_row(page) == expected_row, text
            notice = page.text_content("#row-notice")
            assert expected_notice in notice if expected_notice else notice == ""
        assert "“region” has a value that is not in the training data" in wait_for_decision(page)
        assert page.locator(INJECTED_SELECTOR).count() == 0


def test_invalid_text_shows_error_and_keeps_row(open_model):
    with open_model("loans", ROW) as page:
        for text, expected_error in REJECTED_TEXTS:
            paste_row(page, text)
            assert expected_error in page.inner_text("#paste-error")
            page.get_by_role("button", name="Cancel").click()
            assert read_displayed_row(page) == ROW
