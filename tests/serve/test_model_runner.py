"""`--watch`: reloading a model whose directory changes while it is served."""

import shutil

import pytest

import demur
from demur.artifact.model import Model
from support.server_process import ServerProcess, wait_until

SWAP_COUNT = 20


@pytest.fixture(name="model_directory", scope="module")
def copy_example_model(example, tmp_path_factory):
    return shutil.copytree(example, tmp_path_factory.mktemp("watched") / "current")


@pytest.fixture(name="server", scope="module")
def start_server(model_directory):
    with ServerProcess(model_directory, "--watch") as server:
        yield server


def get_model_description(server):
    return server.client.get("/model").json()


def test_reloads_under_load_fail_no_request(
    server, model_directory, predictor, dense, generate_traffic, assert_predictions
):
    predictors = [demur.load(dense, device="cpu"), predictor]
    with generate_traffic(server) as exchanges:
        for replacement in predictors * (SWAP_COUNT // 2):
            replacement.model.save(model_directory, overwrite=True)
            wait_until(lambda replacement=replacement: exchanges[-1][1].json().get("version") == replacement.version)
    assert {response.status_code for _, response in exchanges} == {200}
    for model in predictors:
        model_exchanges = [
            (row, response.json()) for row, response in exchanges if response.json()["version"] == model.version
        ]
        assert_predictions(
            [body["predictions"][0] for _, body in model_exchanges], [row for row, _ in model_exchanges], model
        )
    assert server.get_metric("demur_reloads_total", outcome="swapped") == SWAP_COUNT
    assert server.get_metric("demur_reloads_total", outcome="rejected") == 0
    assert server.get_metric("demur_predictions_total") == len(exchanges)


def truncate_tensors(model_directory, model):
    (tensor_path,) = model_directory.glob("*.safetensors")
    tensor_path.write_bytes(tensor_path.read_bytes()[:1000])


def remove_directory(model_directory, model):
    shutil.rmtree(model_directory)


def save_with_schema_changes(model_directory, model, **changes):
    manifest = model.manifest.model_copy(update={"table": model.manifest.table.model_copy(update=changes)})
    Model(manifest, model.tensors).save(model_directory, overwrite=True)


def rename_column(model_directory, model):
    first_column, *other_columns = model.manifest.table.columns
    save_with_schema_changes(
        model_directory, model, columns=(first_column.model_copy(update={"name": "home"}), *other_columns)
    )


def reverse_classes(model_directory, model):
    save_with_schema_changes(model_directory, model, classes=model.manifest.table.classes[::-1])


@pytest.mark.parametrize(
    ("corrupt_model", "expected_message"),
    [
        (truncate_tensors, "truncated"),
        (remove_directory, "not a demur model"),
        (rename_column, "different columns"),
        (reverse_classes, "different classes"),
    ],
)
def test_invalid_replacement_is_reported_and_old_model_stays(
    server, model_directory, predictor, rows, assert_predictions, corrupt_model, expected_message
):
    rejected_count = server.get_metric("demur_reloads_total", outcome="rejected")
    corrupt_model(model_directory, predictor.model)
    assert expected_message in wait_until(lambda: get_model_description(server)["reload_error"])
    assert any(
        record["level"] == "error" and expected_message in record["message"] for record in server.read_log_records()
    )
    assert server.get_metric("demur_reloads_total", outcome="rejected") == rejected_count + 1
    assert server.client.get("/health/ready").status_code == 200
    assert get_model_description(server)["version"] == predictor.version
    assert_predictions(server.predict(rows), rows)
    predictor.model.save(model_directory, overwrite=True)
    wait_until(lambda: get_model_description(server)["reload_error"] is None)


def test_replacement_with_another_task_is_rejected(server, model_directory, predictor, regression_models):
    Model.load(regression_models[0]).save(model_directory, overwrite=True)
    assert "different task" in wait_until(lambda: get_model_description(server)["reload_error"])
    assert get_model_description(server)["task"] == "classification"
    predictor.model.save(model_directory, overwrite=True)
    wait_until(lambda: get_model_description(server)["reload_error"] is None)


def test_retargeted_symlink_reloads_model(server, model_directory, dense, predictor):
    shutil.rmtree(model_directory)
    model_directory.symlink_to(dense)
    version = demur.load(dense, device="cpu").version
    wait_until(lambda: get_model_description(server)["version"] == version)
    assert server.client.get(f"/v2/models/current/versions/{predictor.version}/ready").status_code == 404
