"""Send the columns on standard input to model NAME at URL with kserve's client, and print the results as JSON."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

MODEL_NAME = sys.argv[2]


def build_request(columns, binary):
    inputs = []
    for name, cells in columns.items():
        is_text = isinstance(cells[0], str)
        inputs.append(InferInput(name, [len(cells), 1], "BYTES" if is_text else "FP64"))
        inputs[-1].set_data_from_numpy(np.array(cells, object if is_text else np.float64)[:, None], binary_data=binary)
    return InferRequest(MODEL_NAME, inputs, parameters={"binary_data_output": binary})


async def query_server(url, columns):
    async with InferenceRESTClient(RESTConfig(httpx.AsyncHTTPTransport(), protocol="v2")) as client:
        health_checks = client.is_server_live(url), client.is_server_ready(url), client.is_model_ready(url, MODEL_NAME)
        results = {
            "ready": await asyncio.gather(*health_checks),
            "unknown_model_is_ready": await client.is_model_ready(url, "absent"),
        }
        for encoding in ("binary", "json"):
            response = await client.infer(url, build_request(columns, encoding == "binary"), MODEL_NAME)
            results[encoding] = {output.name: output.as_numpy().tolist() for output in response.outputs}
        try:
            await client.infer(url, build_request(dict(list(columns.items())[1:]), True), MODEL_NAME)
        except httpx.HTTPStatusError as error:
            results["error"] = str(error)
        return results


json.dump(asyncio.run(query_server(sys.argv[1], json.load(sys.stdin))), sys.stdout)
