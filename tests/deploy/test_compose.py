"""The Compose files, as parsed by Docker Compose. No Docker engine is required."""

import json
import os
from pathlib import Path, PurePosixPath

import pytest
import yaml

from demur.serve.settings import Settings
from support.external_programs import check_output
from support.shared_data import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.integration]

CPU_FILES = ["docker-compose.yml"]
GPU_FILES = ["docker-compose.yml", "docker-compose.gpu.yml"]


def read_services(compose_files, **env):
    """Return the resolved services by name, with `env` as the only environment variables."""
    options = ["--env-file", os.devnull, *(f"--file={ROOT / name}" for name in compose_files)]
    return json.loads(check_output("docker-compose", *options, "config", "--format=json", env=env))["services"]


def resolve_host_path(service, container_path):
    """Return the host path that is mounted at `container_path`."""
    container_path = PurePosixPath(container_path)
    (mount,) = [volume for volume in service["volumes"] if container_path.is_relative_to(volume["target"])]
    return Path(mount["source"]) / container_path.relative_to(mount["target"])


@pytest.mark.parametrize("compose_files", [CPU_FILES, GPU_FILES], ids=["cpu", "gpu"])
def test_services_are_hardened_and_published_on_loopback_only(compose_files):
    services = read_services(compose_files)
    assert set(services) == {"demur", "prometheus", "grafana"}
    for service in services.values():
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert service["read_only"]
        assert service["cap_drop"] == ["ALL"]
    assert services["demur"]["tmpfs"] == ["/tmp"]


def test_model_variable_selects_model_and_defaults_to_example(example):
    default_service = read_services(CPU_FILES)["demur"]
    churn_service = read_services(CPU_FILES, MODEL="churn")["demur"]
    assert resolve_host_path(default_service, default_service["command"][1]) == example
    assert resolve_host_path(churn_service, churn_service["command"][1]) == ROOT / "models/churn"


def test_api_key_and_other_settings_are_forwarded():
    names = Settings.model_fields.keys() - {"models", "example", "host", "port", "watch"}
    env = {f"DEMUR_{name.upper()}": f"value of {name}" for name in names}
    services = read_services(CPU_FILES, **env)
    assert services["demur"]["environment"] == env
    assert services["prometheus"]["environment"] == {"DEMUR_API_KEY": env["DEMUR_API_KEY"]}
    assert resolve_host_path(services["prometheus"], services["prometheus"]["entrypoint"][1]).is_file()
    # An empty key would stop the server from starting.
    assert read_services(CPU_FILES)["demur"]["environment"].get("DEMUR_API_KEY") is None


def test_mounted_configuration_matches_service_addresses_and_paths():
    services = read_services(CPU_FILES)
    addresses = {name: f"{name}:{service['ports'][0]['target']}" for name, service in services.items()}
    grafana = services["grafana"]

    def read_yaml(service_name, container_path):
        return yaml.safe_load(resolve_host_path(services[service_name], container_path).read_text())

    (job,) = read_yaml("prometheus", "/etc/prometheus/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [addresses["demur"]]}]
    (data_source,) = read_yaml("grafana", "/etc/grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert data_source["url"] == f"http://{addresses['prometheus']}"
    (provider,) = read_yaml("grafana", "/etc/grafana/provisioning/dashboards/demur.yml")["providers"]
    home_dashboard = resolve_host_path(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert list(resolve_host_path(grafana, provider["options"]["path"]).iterdir()) == [home_dashboard]


def test_grafana_has_anonymous_viewers_and_no_administrator():
    environment = read_services(CPU_FILES)["grafana"]["environment"]
    assert environment["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert environment["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_gpu_override_builds_for_cuda_and_runs_one_worker_on_one_device():
    service = read_services(GPU_FILES, DEMUR_WORKERS="4")["demur"]
    assert service["build"]["args"]["TORCH"].startswith("cu")
    assert service["image"] != read_services(CPU_FILES)["demur"]["image"]
    set_variables = {name: value for name, value in service["environment"].items() if value is not None}
    assert set_variables == {"DEMUR_DEVICE": "cuda", "DEMUR_WORKERS": "1"}
    (device,) = service["deploy"]["resources"]["reservations"]["devices"]
    assert (device["capabilities"], device["count"]) == (["gpu"], 1)
