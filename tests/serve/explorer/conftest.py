from contextlib import suppress
from functools import partial

import httpx
import numpy as np
import polars as pl
import pytest

from demur.train import fit, refit
from support import html_injection_data
from support.browser import launch_chromium
from support.explorer_page import API_KEY, INJECTION_MODEL_NAME, open_model_page
from support.external_programs import find_free_ports, start_program
from support.server_process import ServerProcess, wait_until
from support.synthetic_data import FAST_FIT_OPTIONS, generate_loans

LOAN_POLICIES = {
    "set_rule": {"max_error": 0.2, "min_confidence": 0.5, "coverage": 0.99},
    "confidence_rule": {"max_error": 0.2, "min_confidence": 0.95, "coverage": 0.5},
    "cost_rule": {"miss_cost": {"defaulted": 20}, "review_cost": 0.7},
    "budget": {"refer_rate": 0.3},
    "unattainable": {"max_error": 0.0001},
    "limited": {"range": {"age": (30, 60)}},
}
HOUSE_POLICIES = {
    "relative_tolerance": {"tolerance": "10%", "max_error": 0.1},
    "absolute_tolerance": {"tolerance": 40_000},
    "width_budget": {"refer_rate": 0.3},
}
NGINX_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location /team/open/ {{ proxy_pass {open_url}/; }}
        location /team/protected/ {{ proxy_pass {protected_url}/; }}
    }}
}}
"""


def generate_houses(row_count):
    """Return a table with the target `price`, whose noise grows with `area`. `share` spans exactly 0 to 1."""
    generator = np.random.default_rng(0)
    area, rooms = generator.uniform(30, 200, row_count).round(1), generator.integers(1, 8, row_count)
    district, share = generator.choice(["north", "center"], row_count), generator.random(row_count).round(2)
    price = 2000 * area + 8000 * rooms + 60_000 * (district == "center") + generator.normal(0, 8000 + 40 * area)
    return pl.DataFrame({"area": area, "rooms": rooms, "district": district, "share": share, "price": price})


def generate_wide_table():
    generator, labels = np.random.default_rng(0), np.arange(400) % 8
    features = {f"x{index}": generator.normal(2 * (labels == index)) for index in range(18)}
    return pl.DataFrame(features | {"y": [f"class {label}" for label in labels]})


@pytest.fixture(name="model_directory", scope="session")
def train_models(tmp_path_factory):
    """The parent of `loans` and `houses`, a copy of each per policy, `wide` and the injection model."""
    fit_quickly = partial(fit, device="cpu", **FAST_FIT_OPTIONS)
    loans, houses = fit_quickly(generate_loans(2000), "outcome"), fit_quickly(generate_houses(1500), "price")
    models = {
        "loans": loans,
        "houses": houses,
        "wide": fit_quickly(generate_wide_table(), "y"),
        INJECTION_MODEL_NAME: html_injection_data.fit_model(),
        **{name: refit(loans, **options) for name, options in LOAN_POLICIES.items()},
        **{name: refit(houses, **options) for name, options in HOUSE_POLICIES.items()},
    }
    directory = tmp_path_factory.mktemp("models")
    for name, model in models.items():
        model.save(directory / name)
    return directory


@pytest.fixture(name="protected_server", scope="session")
def start_protected_server(example, model_directory):
    """A server that requires API_KEY, with the example and every model in `model_directory`."""
    directories = sorted(path.parent for path in model_directory.glob("*/manifest.json"))
    with ServerProcess(example, *directories, env={"DEMUR_API_KEY": API_KEY}) as server:
        server.client.headers["Authorization"] = f"Bearer {API_KEY}"
        yield server


@pytest.fixture(name="proxy", scope="module")
def start_proxy(server, protected_server, tmp_path_factory):
    """nginx, with `server` at /team/open/ and `protected_server` at /team/protected/: its URL and access log."""
    directory, [port] = tmp_path_factory.mktemp("nginx"), find_free_ports(1)
    config = NGINX_CONFIG.format(port=port, open_url=server.url, protected_url=protected_server.url)
    (directory / "nginx.conf").write_text(config)
    url, options = f"http://127.0.0.1:{port}", ["-p", directory, "-c", directory / "nginx.conf", "-e", "stderr"]

    def is_ready():
        assert_running()
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/team/open/health/ready", trust_env=False).is_success

    with start_program("nginx", *options, log_path=directory / "log") as assert_running:
        wait_until(is_ready)
        yield url, directory / "access.log"


# Not per session: while Playwright runs, no other test in the process can start an event loop.
@pytest.fixture(name="browser", scope="module")
def start_browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(name="open_model")
def create_page_opener(browser, protected_server):
    """`open_model_page` for `protected_server`."""
    return partial(open_model_page, browser, protected_server.url)
