import os
from pathlib import Path

import pytest

from demur.errors import InputError
from demur.serve.settings import Settings, read_settings

MAX_PROXY_IDLE_SECONDS = 600
"""The idle timeout of Google's load balancers. That of nginx and AWS is 60 seconds."""


def test_option_overrides_environment_variable(monkeypatch):
    monkeypatch.setenv("DEMUR_PORT", "9000")
    monkeypatch.setenv("DEMUR_MODELS", f"a{os.pathsep}b")
    assert (read_settings(port=None).port, read_settings(port=9001).port) == (9000, 9001)
    assert read_settings().models == [Path("a"), Path("b")]


def test_kubernetes_service_port_is_ignored(monkeypatch):
    monkeypatch.setenv("DEMUR_PORT", "tcp://10.0.0.1:80")
    assert read_settings().port == 8000


def test_keep_alive_exceeds_proxy_idle_timeout():
    assert read_settings().keep_alive > MAX_PROXY_IDLE_SECONDS


@pytest.mark.parametrize(
    ("name", "value"), [("API_KEY", ""), ("API_KEY", " \n"), ("TIMEOUT", "inf"), ("MAX_ROWS", "0"), ("PORT", "70000")]
)
def test_invalid_variable_error_names_variable(monkeypatch, name, value):
    monkeypatch.setenv(f"DEMUR_{name}", value)
    with pytest.raises(InputError, match=f"DEMUR_{name}") as raised:
        read_settings()
    assert raised.value.code == "invalid_option"


def test_every_variable_is_documented():
    documentation = (Path(__file__).parents[2] / "docs/serving.md").read_text()
    assert [name for name in Settings.model_fields if f"`DEMUR_{name.upper()}`" not in documentation] == []
