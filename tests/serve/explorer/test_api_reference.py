import pytest

from support.browser import open_page
from support.server_process import ServerProcess

pytestmark = pytest.mark.integration


def test_example_request_succeeds_behind_nginx_prefix(browser, proxy):
    prefix = f"{proxy[0]}/team/open/"
    with open_page(browser, f"{prefix}docs", url_prefix=(prefix, "data:")) as page:
        operation = page.locator("#operations-default-predict_with")
        operation.get_by_text("Predict", exact=True).click()
        operation.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/predict") as response:
            operation.get_by_role("button", name="Execute").click()
        assert (response.value.url, response.value.status) == (f"{prefix}models/penguins/predict", 200)


def test_every_example_of_every_model_returns_200(model_directory):
    with ServerProcess(model_directory / "loans", model_directory / "houses") as server:
        responding_models = []
        for path, operations in server.client.get("/openapi.json").json()["paths"].items():
            if (operation := operations.get("post")) is None:
                continue
            for name, body in operation["requestBody"]["content"]["application/json"]["examples"].items():
                parameters = {item["name"]: item["examples"][name]["value"] for item in operation["parameters"]}
                server.client.post(path.format(**parameters), json=body["value"]).raise_for_status()
                responding_models.append(name)
    assert responding_models == ["loans", *["loans", "houses"] * 3]


def test_reference_with_api_key_names_no_model_and_points_to_examples(protected_server):
    response = protected_server.client.get("/openapi.json")
    assert "penguins" not in response.text
    operation = response.json()["paths"]["/predict"]["post"]
    assert "GET /models" in operation["description"]
    assert "GET /models" in str(operation["requestBody"])
