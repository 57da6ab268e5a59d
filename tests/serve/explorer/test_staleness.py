import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from support.browser import open_page
from support.explorer_page import (
    fetch_description,
    get_field,
    read_displayed_row,
    wait_for_decision,
)
from support.server_process import ServerProcess, wait_until

pytestmark = pytest.mark.integration

REQUEST_TIMEOUT_MS = 10_000


@pytest.fixture(name="watching_server", scope="module")
def start_watching_server(model_directory, tmp_path_factory):
    """A server with `--watch`, and the symbolic link that is its first model, `current`."""
    link = tmp_path_factory.mktemp("watched") / "current"
    link.symlink_to(model_directory / "budget")
    with ServerProcess(link, model_directory / "houses", "--watch") as server:
        yield server, link


@contextmanager
def pause_server(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_unanswered_request_dims_result_then_times_out_with_retry(browser, watching_server):
    server, _ = watching_server
    with open_page(browser, server.url) as page:
        wait_for_decision(page)
        page.clock.install()
        with pause_server(server):
            get_field(page, "age").fill("33")
            for selector in ("#decision", "#figures", "#sweep-card"):
                page.wait_for_selector(f"{selector}.stale")
            assert page.locator("#decision h2").evaluate("title => Number(getComputedStyle(title).opacity)") < 0.5
            page.clock.fast_forward(REQUEST_TIMEOUT_MS)
            assert "did not respond" in wait_for_decision(page)
        page.get_by_role("button", name="Retry").click()
        assert "Prediction set" in wait_for_decision(page)
        assert read_displayed_row(page)["age"] == 33
        assert page.locator(".stale").count() == 0


def test_model_switch_clears_result_while_request_hangs(browser, watching_server):
    server, _ = watching_server
    with open_page(browser, server.url) as page:
        wait_for_decision(page)
        with pause_server(server):
            get_field(page, "age").fill("33")
            page.select_option("#model-select", "houses")
            assert page.inner_text("#decision").strip() == "Waiting for the server"
            assert page.locator("#results svg").count() == 0
            assert "area" in read_displayed_row(page)
        assert "Prediction interval" in wait_for_decision(page)


def test_failed_model_list_can_be_retried(browser, server):
    with open_page(browser, server.url, allowed_statuses=[502]) as page:
        wait_for_decision(page)
        page.route("**/models", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"), times=1)
        page.reload()
        assert "502" in page.wait_for_selector("#load-error").inner_text()
        page.get_by_role("button", name="Retry").click()
        assert "Prediction set" in wait_for_decision(page)
        assert page.locator("#load-error").is_hidden()


def test_replaced_model_reloads_description_and_keeps_row(browser, watching_server, model_directory):
    server, link = watching_server
    with open_page(browser, server.url) as page:
        wait_for_decision(page)
        old_version = fetch_description(server, "current")["version"]
        link.with_name("next").symlink_to(model_directory / "confidence_rule")
        link.with_name("next").replace(link)
        wait_until(lambda: fetch_description(server, "current")["version"] != old_version)
        description = fetch_description(server, "current")
        get_field(page, "age").fill("33")
        assert f"where it needs {description['thresholds']['confidence_threshold']:.1%}" in wait_for_decision(page)
        assert description["version"] in page.inner_text("#model-summary")
        assert page.locator("#guarantees li").all_inner_texts() == description["guarantees"]
        assert read_displayed_row(page)["age"] == 33
        expect(get_field(page, "age")).to_be_focused()
