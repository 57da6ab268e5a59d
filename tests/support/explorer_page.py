"""Actions and queries on the explorer's page, for browser tests."""

import json
from contextlib import contextmanager
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from support.browser import open_page

API_KEY = "test-api-key"
INJECTION_MODEL_NAME = "it's <u>injected #1"


@contextmanager
def open_model_page(browser, url, model_name, row=None, allowed_statuses=(), **context_options):
    """Yield the page of a server that requires API_KEY, showing the prediction for `row` or the model's example."""
    fragment = urlencode({"model": model_name} | ({} if row is None else {"row": json.dumps(row)}))
    with open_page(browser, f"{url}/#{fragment}", [401, *allowed_statuses], **context_options) as page:
        submit_api_key(page)
        wait_for_decision(page)
        yield page


def submit_api_key(page, api_key=API_KEY):
    page.get_by_label("API key").fill(api_key)
    page.get_by_role("button", name="Continue").click()


def wait_for_decision(page):
    """Wait until the page has rendered the response to its last change, and return the decision banner's text."""
    page.wait_for_selector("main[aria-busy=false]")
    return page.inner_text("#decision")


def get_field(page, column):
    return page.locator("#fields").get_by_label(column, exact=True)


def paste_row(page, text):
    page.get_by_role("button", name="Paste").click()
    page.get_by_label("JSON or CSV row").fill(text)
    page.get_by_role("button", name="Use this row").click()


def read_displayed_row(page):
    """Return the row in the curl command. It must contain no single quote."""
    return json.loads(page.text_content("#curl").split("-d ")[1].strip("'"))["instances"][0]


def read_url_state(page):
    return dict(parse_qsl(urlsplit(page.evaluate("location.href")).fragment))


def read_sweep_markers(page):
    """Return the accessible labels of the row's own points in the sweep."""
    return [dot.get_attribute("aria-label") for dot in page.locator("#sweep circle[aria-label^='this row']").all()]


def fetch_description(server, model_name):
    return server.client.get(f"/models/{quote(model_name)}").json()


def fetch_predictions(server, model_name, rows, **options):
    response = server.client.post(f"/models/{quote(model_name)}/predict", json={"instances": rows, **options})
    return response.raise_for_status().json()["predictions"]
