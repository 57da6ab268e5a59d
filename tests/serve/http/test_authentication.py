"""A server with an API key: protected routes, public routes, and secrets in logs."""

import pytest

from support.server_process import ServerProcess, wait_until

API_KEY = "open-sesame"
AUTHORIZATION_HEADER = {"Authorization": f"Bearer {API_KEY}"}


@pytest.fixture(name="server", scope="module")
def start_server(example):
    with ServerProcess(example, env={"DEMUR_API_KEY": API_KEY + "\n"}) as server:
        yield server


def test_every_route_except_health_requires_api_key(server, predictor, assert_error):
    paths = server.client.get("/openapi.json").json()["paths"]
    assert paths.keys() >= {"/predict", "/metrics", "/model", "/health/live", "/v2/models/{name}/infer"}
    for template, (method,) in paths.items():
        path = template.format(name="penguins", version=predictor.version)
        response = server.client.request(method, path)
        if "/health/" in path:
            assert response.status_code == 200
        else:
            assert_error(response, 401, "unauthorized")
            assert response.headers["www-authenticate"] == "Bearer"
            assert server.client.request(method, path, headers=AUTHORIZATION_HEADER).status_code in (200, 422)


@pytest.mark.parametrize("header", ["Bearer", f"Bearer {API_KEY}x", f"Basic {API_KEY}", API_KEY, b"Bearer \xe9"])
def test_incorrect_api_key_returns_401(server, assert_error, header):
    assert_error(server.client.get("/model", headers={"Authorization": header}), 401, "unauthorized")


def test_public_routes_expose_no_model_data(server, assert_error):
    for path in ("/", "/docs", "/openapi.json"):
        assert "bill_length_mm" not in server.client.get(path).raise_for_status().text
    assert_error(server.client.post("/models/absent/predict"), 401, "unauthorized")


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("/predict", {}, 401),
        ("/models/absent/predict", AUTHORIZATION_HEADER, 404),
        ("/v2/models/penguins/versions/1/infer", AUTHORIZATION_HEADER, 404),
    ],
)
def test_request_rejected_before_model_is_known_has_no_model(server, monkeypatch, path, headers, status):
    def get_counts():
        with monkeypatch.context() as patch:
            patch.setattr(server.client, "headers", AUTHORIZATION_HEADER)
            return [
                server.get_metric("demur_requests_total", model=name, status=str(status)) for name in ("", "penguins")
            ]

    initial_count, _ = get_counts()
    request_id = server.client.post(path, headers=headers).headers["x-request-id"]
    assert get_counts() == [initial_count + 1, 0]
    (record,) = wait_until(lambda: [r for r in server.read_log_records() if r.get("request_id") == request_id])
    assert (record["model"], record["status"]) == (None, status)


def test_logs_have_request_ids_and_no_cell_value_or_api_key(server, rows):
    row = rows[0] | {"island": "Confidential", "bill_length_mm": 43.21875, "body_mass_g": 3e38}
    bodies = [{"instances": [row]}, {"instances": [row | {"body_mass_g": "Confidential"}]}]
    request_ids = [
        server.client.post("/predict", json=body, headers=AUTHORIZATION_HEADER).headers["x-request-id"]
        for body in bodies
    ]
    wait_until(lambda: request_ids[1] in server.read_log())
    records = {record.get("request_id"): record for record in server.read_log_records()}
    assert [(records[request_id]["model"], records[request_id]["status"]) for request_id in request_ids] == [
        ("penguins", 200),
        ("penguins", 422),
    ]
    for text in (server.read_log(), server.client.get("/metrics", headers=AUTHORIZATION_HEADER).text):
        assert [secret for secret in ("Confidential", "43.21875", API_KEY) if secret in text] == []
