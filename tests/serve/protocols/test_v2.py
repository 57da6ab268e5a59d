"""Open Inference Protocol v2 returns the same predictions as /predict, over raw HTTP and through real clients."""

import json
import math
import os
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.serve.protocols.v2_inputs import MIN_VECTORIZED_ROW_COUNT
from support.server_process import ServerProcess
from support.shared_data import ROOT

CLIENT_PYTHON = ROOT / ".venv/clients/bin/python"
INFER_PATH = "/v2/models/penguins/infer"
JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "INT32": "<i4", "UINT8": "u1", "BOOL": "?"}
REGRESSION_ROWS = [{"area": area, "region": "north", "sold": "2025-06-01"} for area in (50.0, 120.5, 9000.0)]


@pytest.fixture(name="server", scope="module")
def start_server(example, escaped_model, regression_models):
    with ServerProcess(example, escaped_model, regression_models[0]) as server:
        yield server


def build_tensor(name, cells, datatype):
    array = np.array(cells, object)
    return {"name": name, "shape": list(array.shape), "datatype": datatype, "data": array.ravel().tolist()}


def build_column_tensors(rows):
    datatypes = {name: "BYTES" if isinstance(cell, str) else "FP64" for name, cell in rows[0].items()}
    return [build_tensor(name, [row[name] for row in rows], datatype) for name, datatype in datatypes.items()]


def pack_cells(datatype, cells):
    if datatype != "BYTES":
        return np.array(cells, DTYPES[datatype]).tobytes()
    texts = [cell if isinstance(cell, bytes) else str(math.nan if cell is None else cell).encode() for cell in cells]
    return b"".join(struct.pack("<I", len(text)) + text for text in texts)


def post_inference(server, inputs, binary=False, path=INFER_PATH, **request):
    if not binary:
        return server.client.post(path, content=json.dumps({"inputs": inputs, **request}))
    payload = [pack_cells(entry["datatype"], entry["data"]) for entry in inputs]
    inputs = [
        {key: entry[key] for key in ("name", "shape", "datatype")} | {"parameters": {"binary_data_size": len(data)}}
        for entry, data in zip(inputs, payload, strict=True)
    ]
    header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}, **request}).encode()
    return server.client.post(
        path, content=b"".join([header, *payload]), headers={JSON_LENGTH_HEADER: str(len(header))}
    )


def parse_outputs(response):
    assert response.status_code == 200, response.text
    length = int(response.headers.get(JSON_LENGTH_HEADER, len(response.content)))
    outputs, remaining_bytes = {}, response.content[length:]
    for output in json.loads(response.content[:length])["outputs"]:
        if (cells := output.get("data")) is None:
            size = output["parameters"]["binary_data_size"]
            data, remaining_bytes = remaining_bytes[:size], remaining_bytes[size:]
            cells = (
                list(unpack_strings(data))
                if output["datatype"] == "BYTES"
                else np.frombuffer(data, DTYPES[output["datatype"]])
            )
        outputs[output["name"]] = np.reshape(cells, output["shape"]).tolist()
    assert not remaining_bytes
    return outputs


def unpack_strings(data):
    start = 0
    while start < len(data):
        stop = start + 4 + struct.unpack_from("<I", data, start)[0]
        yield data[start + 4 : stop].decode()
        start = stop


def assert_outputs_match(outputs, predictions):
    classes = list(predictions[0].get("probabilities", ()))
    assert outputs.keys() == predictions[0].keys()
    for name, column in outputs.items():
        expected = [prediction[name] for prediction in predictions]
        if name in ("label", "decision"):
            assert column == expected
        elif name == "reasons":
            assert list(map(json.loads, column)) == expected
        elif name == "prediction_set":
            assert column == [[label in members for label in classes] for members in expected]
        else:
            numbers = [list(cell.values()) if isinstance(cell, dict) else cell for cell in expected]
            # Novelty is a rank, which rounding can change by one quantile.
            np.testing.assert_allclose(
                column, numbers, atol=0.02 if name == "novelty" else 1e-3, rtol=1e-4, err_msg=name
            )


def predict_prices(server, include=()):
    response = server.client.post("/models/price/predict", json={"instances": REGRESSION_ROWS, "include": include})
    return response.raise_for_status().json()["predictions"]


def run_client(*arguments, stdin_text):
    if not CLIENT_PYTHON.exists():
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs `make .venv/.clients`")
    result = subprocess.run([CLIENT_PYTHON, *arguments], input=stdin_text, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_documented_client_examples_run(server):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    (prediction,) = server.predict([["Dream", 44.1, 18.0, 195, None, "female"]])
    script = "\n".join(examples).replace("localhost:8000", server.url.removeprefix("http://"))
    assert run_client("-", stdin_text=script).count(prediction["label"]) == len(examples) == 2


@pytest.mark.parametrize("client", ["triton", "kserve"])
def test_real_client_matches_predict(server, rows, client):
    complete_rows = [row for row in rows[::8] if None not in row.values()] + [rows[0] | {"island": "Île"}]
    columns = json.dumps({name: [row[name] for row in complete_rows] for name in complete_rows[0]})
    results = json.loads(
        run_client(
            Path(__file__).parents[1] / f"clients/{client}_client.py", server.url, "penguins", stdin_text=columns
        )
    )
    assert (results["ready"], results["unknown_model_is_ready"]) == ([True] * 3, False)
    assert_outputs_match(results["binary"], server.predict(complete_rows))
    assert_outputs_match(
        results["json"], server.predict(complete_rows, include=["interval", "draws"] if client == "triton" else [])
    )
    assert 'column "island"' in results["error"]


@pytest.mark.parametrize("client", ["triton", "kserve"])
def test_real_client_matches_predict_for_regression(server, client):
    columns = json.dumps({name: [row[name] for row in REGRESSION_ROWS] for name in REGRESSION_ROWS[0]})
    script = Path(__file__).parents[1] / f"clients/{client}_client.py"
    results = json.loads(run_client(script, server.url, "price", stdin_text=columns))
    assert_outputs_match(results["binary"], predict_prices(server))
    assert_outputs_match(results["json"], predict_prices(server, ["interval", "draws"] * (client == "triton")))


@pytest.mark.parametrize("binary", [False, True])
def test_regression_outputs_match_metadata_and_predict(server, assert_error, binary):
    metadata, inputs = server.client.get("/v2/models/price").json(), build_column_tensors(REGRESSION_ROWS)
    shapes = {output["name"]: output["shape"] for output in metadata["outputs"]}
    assert [shapes[name] for name in ("mean", "prediction_interval", "draws")] == [[-1], [-1, 2], [-1, -1]]
    path, outputs = "/v2/models/price/infer", [{"name": name} for name in shapes]
    response = post_inference(server, inputs, binary, path, outputs=outputs)
    assert_outputs_match(parse_outputs(response), predict_prices(server, ["interval", "draws"]))
    assert_error(post_inference(server, inputs, binary, path, outputs=[{"name": "label"}]), 422, "invalid_option")


def test_two_tensors_that_match_one_column_return_422(server, rows, assert_error):
    island, *other_tensors = build_column_tensors(rows[:1])
    inputs = [island | {"name": "Island"}, island | {"name": "ISLAND"}, *other_tensors]
    assert_error(post_inference(server, inputs), 422, "duplicate_column")


def test_standard_client_parameters_are_ignored(server, rows):
    parameters = {"priority": 1, "timeout": 1000, "content_type": "pd"}
    assert parse_outputs(post_inference(server, build_column_tensors(rows[:1]), parameters=parameters))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("row_count", [1, 12])
def test_every_tensor_layout_matches_predict_with_missing_values(server, rows, binary, row_count):
    request_rows = rows[:row_count]
    assert row_count == 1 or None in request_rows[3].values()
    columns = build_column_tensors(request_rows)
    for inputs in (
        columns,
        [entry | {"shape": [row_count, 1]} for entry in reversed(columns)],
        [build_tensor("unused", [1, 2], "INT32"), *(entry | {"name": entry["name"].upper()} for entry in columns)],
        [build_tensor("input", [list(row.values()) for row in request_rows], "BYTES")],
    ):
        assert_outputs_match(parse_outputs(post_inference(server, inputs, binary)), server.predict(request_rows))


def test_nested_json_data_is_accepted(server, rows):
    table = [list(row.values()) for row in rows[:3]]
    assert_outputs_match(
        parse_outputs(post_inference(server, [build_tensor("input", table, "BYTES") | {"data": table}])),
        server.predict(table),
    )


@pytest.mark.parametrize("datatype", ["FP16", "FP32", "FP64", "INT32"])
@pytest.mark.parametrize("row_count", [1, 2, MIN_VECTORIZED_ROW_COUNT])
def test_nan_in_numeric_table_is_missing_value(server, datatype, row_count):
    table = [[0, 40 + index, 18, 190, 3800 if datatype == "INT32" else None, 1] for index in range(row_count)]
    assert_outputs_match(
        parse_outputs(post_inference(server, [build_tensor("input", table, datatype)], True)), server.predict(table)
    )


@pytest.mark.parametrize("row_count", [1, MIN_VECTORIZED_ROW_COUNT])
def test_float32_code_matches_category_in_single_column_model(server, escaped_model, row_count):
    expected_body = server.client.post(
        f"/models/{escaped_model.name}/predict", json={"instances": [[0.1]] * row_count}
    ).json()
    (column,) = server.client.get(f"/v2/models/{escaped_model.name}").json()["inputs"]
    for name in ("input", column["name"]):
        response = post_inference(
            server, [build_tensor(name, [0.1] * row_count, "FP32")], True, f"/v2/models/{escaped_model.name}/infer"
        )
        assert_outputs_match(parse_outputs(response), expected_body["predictions"])


@pytest.mark.parametrize("binary", [False, True])
def test_request_split_across_batches_returns_all_rows(server, rows, binary):
    parameters = {"samples": 1024, "binary_data_output": binary}
    outputs = parse_outputs(post_inference(server, build_column_tensors(rows * 3), binary, parameters=parameters))
    assert_outputs_match(outputs, server.predict(rows * 3, samples=1024))


def test_id_samples_and_requested_outputs_are_applied(server, predictor, rows):
    outputs = [{"name": "draws", "parameters": {"binary_data": True}}, {"name": "label"}]
    response = post_inference(
        server, build_column_tensors(rows[:2]), id='%d"é', outputs=outputs, parameters={"samples": 200}
    )
    header = json.loads(response.content[: int(response.headers[JSON_LENGTH_HEADER])])
    assert (header["id"], header["model_name"], header["model_version"]) == ('%d"é', "penguins", predictor.version)
    assert header["parameters"]["samples"] == predictor.resolve_sample_count(200)
    assert [(output["name"], "data" in output) for output in header["outputs"]] == [("draws", False), ("label", True)]
    assert np.shape(parse_outputs(response)["draws"]) == (2, 3, predictor.resolve_sample_count(200))


def test_route_label_is_v2_infer_unless_unmonitored(server, rows):
    def read_counts():
        requests = [server.get_metric("demur_requests_total", route=route) for route in ("v2_infer", "what_if")]
        return np.array([*requests, server.get_metric("demur_predictions_total")])

    initial_counts = read_counts()
    post_inference(server, build_column_tensors(rows[:2]))
    post_inference(server, build_column_tensors(rows[:5]), parameters={"monitor": False})
    assert (read_counts() - initial_counts).tolist() == [1, 1, 2]


def test_metadata_and_readiness_check_model_version(server, predictor, rows, assert_error):
    assert "binary_tensor_data" in server.client.get("/v2").json()["extensions"]
    metadata = server.client.get("/v2/models/penguins").json()
    assert (metadata["versions"], metadata["classes"]) == ([predictor.version], list(predictor.schema.classes))
    declared_outputs = {output["name"]: output["shape"] for output in metadata["outputs"]}
    assert list(declared_outputs) == list(server.predict(rows[:1], include=["interval", "draws"])[0])
    assert [declared_outputs[name] for name in ("label", "interval", "draws")] == [[-1], [-1, 3, 2], [-1, 3, -1]]
    current_path, unknown_path = (f"/v2/models/penguins/versions/{version}" for version in (predictor.version, 1))
    assert server.client.get(current_path).json() == metadata
    assert server.client.get(f"{current_path}/ready").json() == {"name": "penguins", "ready": True}
    assert_error(server.client.get(unknown_path), 404, "not_found")
    assert_error(server.client.get(f"{unknown_path}/ready"), 404, "not_found")
    assert_error(post_inference(server, build_column_tensors(rows[:1]), path=f"{unknown_path}/infer"), 404, "not_found")


@pytest.mark.parametrize(
    ("column", "cell", "binary"),
    [("body_mass_g", math.inf, True), ("body_mass_g", math.nan, False), ("sex", b"\xff", True)],
)
def test_invalid_cell_returns_422_with_row_and_column(server, rows, assert_error, column, cell, binary):
    error = assert_error(
        post_inference(server, build_column_tensors([rows[0], rows[1] | {column: cell}]), binary), 422, "invalid_row"
    )
    assert [(detail["row"], detail["column"]) for detail in error["details"]] == [(1, column)]


@pytest.mark.parametrize(
    ("change", "code", "expected_text"),
    [
        ({"name": "sex"}, "duplicate_column", "sex"),
        ({"name": "other"}, "invalid_row", "island"),
        ({"datatype": ["FP64"]}, "invalid_input", "datatype"),
        ({"shape": [-2]}, "invalid_input", "shape"),
        ({"shape": [2**64]}, "invalid_input", "shape"),
        ({"shape": [1, 2]}, "invalid_input", "shape"),
        ({"shape": [1], "data": ["Dream"]}, "invalid_input", "row counts"),
        ({"data": None}, "invalid_input", '"data"'),
        ({"parameters": {"binary_data_size": 8}}, "invalid_input", "sum of the inputs' binary_data_size"),
        ({"parameters": {"binary_data_size": -1}}, "invalid_input", "binary_data_size"),
    ],
)
def test_malformed_tensor_returns_422_with_cause(server, rows, assert_error, change, code, expected_text):
    first_tensor, *other_tensors = build_column_tensors(rows[:2])
    assert (
        expected_text
        in assert_error(post_inference(server, [first_tensor | change, *other_tensors]), 422, code)["error"]
    )


@pytest.mark.parametrize(
    ("member", "code"),
    [
        *((member, "invalid_input") for member in ({"id": "\ud800"}, {"id": 1}, {"parameters": []})),
        *((member, "invalid_option") for member in ({"outputs": [{"name": "logits"}]}, {"outputs": [[]]})),
        *((member, "invalid_option") for member in ({"monitor": False}, {"parameters": {"monitr": False}})),
    ],
)
def test_malformed_member_returns_422_with_its_name(server, rows, assert_error, member, code):
    response = post_inference(server, build_column_tensors(rows[:1]), **member)
    assert next(iter(member)) in assert_error(response, 422, code)["error"]


def test_table_tensor_is_checked_against_model_and_limits(server, assert_error):
    response = post_inference(server, [build_tensor("input", [[1, 2]], "FP32")], True)
    assert "[rows, 6]" in assert_error(response, 422, "invalid_input")["error"]
    assert_error(
        post_inference(server, [build_tensor("input", [[0] * 6] * 10_001, "UINT8")], True), 413, "limit_exceeded"
    )


@settings(max_examples=200)
@given(data=st.data())
def test_corrupted_binary_request_never_returns_500(server, rows, data):
    request = post_inference(server, build_column_tensors(rows[:2]), True).request
    body = bytearray(request.content)
    offset = len(body) - 1 - data.draw(st.integers(0, len(body) - 1))
    body[offset : offset + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=4))
    length = data.draw(st.sampled_from([request.headers[JSON_LENGTH_HEADER]] * 4 + ["0", "-1", "9" * 5000, "x"]))
    assert server.client.post(INFER_PATH, content=bytes(body), headers={JSON_LENGTH_HEADER: length}).status_code in (
        200,
        422,
    )
