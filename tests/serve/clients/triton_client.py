"""Send the columns on standard input to model NAME at URL with tritonclient, and print the results as JSON."""

import json
import sys

import numpy as np
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException

MODEL_NAME = sys.argv[2]
columns = json.load(sys.stdin)
client = InferenceServerClient(sys.argv[1].removeprefix("http://"))
metadata = client.get_model_metadata(MODEL_NAME)
version = metadata["versions"][0]


def build_inputs(binary):
    for spec in metadata["inputs"]:
        array = np.array(columns[spec["name"]], object if spec["datatype"] == "BYTES" else np.float64)
        tensor = InferInput(spec["name"], array.shape, spec["datatype"])
        tensor.set_data_from_numpy(array, binary_data=binary)
        yield tensor


def read_outputs(result):
    return {output["name"]: result.as_numpy(output["name"]).tolist() for output in result.get_response()["outputs"]}


json_outputs = [InferRequestedOutput(output["name"], binary_data=False) for output in metadata["outputs"]]
results = {
    "ready": [client.is_server_live(), client.is_server_ready(), client.is_model_ready(MODEL_NAME, version)],
    "unknown_model_is_ready": client.is_model_ready("absent"),
    "binary": read_outputs(client.infer(MODEL_NAME, list(build_inputs(True)))),
    "json": read_outputs(
        client.infer(MODEL_NAME, list(build_inputs(False)), model_version=version, outputs=json_outputs)
    ),
}
try:
    client.infer(MODEL_NAME, list(build_inputs(True))[1:])
except InferenceServerException as error:
    results["error"] = error.message()
json.dump(results, sys.stdout, default=bytes.decode)
