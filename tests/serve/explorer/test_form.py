import pytest
from playwright.sync_api import expect

from support.browser import has_horizontal_overflow
from support.explorer_page import (
    INJECTION_MODEL_NAME,
    get_field,
    read_displayed_row,
    wait_for_decision,
)
from support.html_injection_data import DATE, NUMBER

pytestmark = pytest.mark.integration


def test_invalid_value_shows_field_error_until_corrected(open_model):
    with open_model(INJECTION_MODEL_NAME, allowed_statuses=[422]) as page:
        for column, invalid_value, valid_value in ((DATE, "soon", "2024-03-01"), (NUMBER, "1e", "1")):
            field = get_field(page, column)
            field.clear()
            field.press_sequentially(invalid_value)
            assert wait_for_decision(page).startswith("No prediction")
            assert page.locator(".flagged label").all_inner_texts() == [column]
            assert "expected" in page.inner_text(".flagged .error-message")
            field.fill(valid_value)
            assert "Prediction set" in wait_for_decision(page)


def test_unparsable_number_is_kept_and_gives_no_prediction(open_model):
    with open_model("penguins", allowed_statuses=[422]) as page:
        field = get_field(page, "bill_length_mm")
        for text in ("abc", "44,1", "0x2c", "1e999"):
            field.clear()
            field.press_sequentially(text)
            assert wait_for_decision(page).startswith("No prediction")
            assert field.input_value() == text
            assert text in page.inner_text(".flagged .error-message")
            assert page.locator("#figures.stale, #sweep-card.stale").count() == 2


def test_empty_field_is_named_as_missing(open_model):
    with open_model("penguins") as page:
        get_field(page, "bill_length_mm").clear()
        page.locator("#decision li", has_text="“bill_length_mm”").filter(has_text="missing").wait_for()
        assert read_displayed_row(page)["bill_length_mm"] is None


def test_arrow_keys_and_slider_step_by_column_range(open_model):
    with open_model("houses", {"area": 100, "rooms": 3, "district": "north", "share": 0.56}) as page:
        for column, key, expected_text in (
            ("share", "ArrowUp", "0.57"),
            ("share", "PageDown", "0.47"),
            ("rooms", "ArrowUp", "4"),
        ):
            get_field(page, column).press(key)
            assert get_field(page, column).input_value() == expected_text
        slider = page.locator(".field", has_text="rooms").locator("[type=range]")
        for position, expected_rooms in (("5.3", 5), ("7", 7)):
            slider.fill(position)
            assert read_displayed_row(page) == {
                "area": 100,
                "rooms": expected_rooms,
                "district": "north",
                "share": 0.47,
            }


@pytest.mark.parametrize(("width", "height"), [(390, 844), (844, 390)])
def test_phone_shows_every_field_and_decision_by_page_scrolling(open_model, width, height):
    with open_model("wide", viewport={"width": width, "height": height}) as page:
        assert page.locator("#fields").evaluate("fields => fields.scrollHeight <= fields.clientHeight")
        assert not has_horizontal_overflow(page)
        for column in ("x0", "x9", "x17"):
            get_field(page, column).click()
            expect(page.locator("#decision-summary")).to_be_in_viewport(ratio=1)
        assert wait_for_decision(page).startswith(page.inner_text("#decision-summary"))
        page.click("#decision-summary")
        expect(page.locator("#decision h2")).to_be_in_viewport()


def test_desktop_form_counts_fields_below_its_scrolled_area(open_model):
    with open_model("wide", viewport={"width": 1200, "height": 900}) as page:
        expect(get_field(page, "x17")).not_to_be_in_viewport()
        page.locator("#more-fields", has_text="more").click()
        expect(get_field(page, "x17")).to_be_in_viewport()
