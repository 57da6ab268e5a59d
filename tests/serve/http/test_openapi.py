import re
import subprocess
import sys

SCHEMATHESIS_CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_500_or_schema_violation(server, predictor, tmp_path):
    (tmp_path / "schemathesis.toml").write_text(
        f'[parameters]\n"path.name" = "penguins"\n"path.version" = "{predictor.version}"\n'
    )
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{server.url}/openapi.json",
        "--checks",
        SCHEMATHESIS_CHECKS,
    ]
    command += ["--seed", "1", "--max-examples", "25", "--phases", "examples,coverage,fuzzing", "--no-color"]
    command += ["--suppress-health-check", "all"]
    initial_count = server.get_metric("demur_requests_total", route="v2_infer", status="200")
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert server.get_metric("demur_requests_total", route="v2_infer", status="200") > initial_count
    assert server.get_metric("demur_requests_total", status="500") == 0


def test_schemas_require_error_code_and_default_output_fields(server, rows):
    schemas = server.client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Error"]["required"] == ["error", "code", "details"]
    assert schemas["Prediction"]["required"] == list(server.predict(rows[:1])[0])
    assert list(schemas["Prediction"]["properties"]) == list(server.predict(rows[:1], include=["interval", "draws"])[0])


def test_api_reference_loads_only_same_origin_assets(server):
    links = re.findall(r'(?:src|href)="([^"]+)"', server.client.get("/docs").text)
    assert links
    for link in links:
        assert re.fullmatch(r"docs-assets/[\w.-]+", link)
        assert server.client.get(link).status_code == 200
