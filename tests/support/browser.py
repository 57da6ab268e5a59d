"""Headless Chromium, for the tests of the explorer and the report."""

import shutil
from contextlib import contextmanager
from urllib.parse import urldefrag

from playwright.sync_api import sync_playwright

from support.prerequisites import skip_or_fail

TIMEOUT_MS = 30_000


@contextmanager
def launch_chromium():
    """Launch the browser on PATH. Without one, skip the test, or fail it in CI."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    executable = executable or skip_or_fail("chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@contextmanager
def open_page(browser, url, allowed_statuses=(), url_prefix=None, **context_options):
    """Yield a page at `url`.

    On exit, assert that every request was under `url_prefix`, which defaults to `url`, and that the console has no
    message other than those for the HTTP errors in `allowed_statuses`.
    """
    with browser.new_context(**context_options) as context:
        page, messages, requested_urls = context.new_page(), [], []
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(str(error)))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url)
        yield page
        unexpected = [text for text in messages if not any(f"status of {code}" in text for code in allowed_statuses)]
        assert not unexpected, unexpected
        url_prefix = url_prefix or urldefrag(url).url
        assert [requested_url for requested_url in requested_urls if not requested_url.startswith(url_prefix)] == []


def has_horizontal_overflow(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
