"""The peers' servers, each configured as its documentation recommends, with batching on and access logs off.

    python -m benchmarks.peers.servers --port PORT

The environment variable PEER_CONFIG is a JSON object. `server` is a key of `SERVERS`. The model is either a
`model_directory` with a `sample_count` and an `engine`, or a `catboost_path`.
"""

import json
import os
import sys
import threading
from itertools import accumulate, pairwise

import numpy as np
import orjson

MAX_BATCH_SIZE = 64
BATCH_TIMEOUT_MS = 1
OUTPUT_NAMES = ("mean", "std", "entropy", "mutual_information")
CONFIG = json.loads(os.environ.get("PEER_CONFIG", "{}"))


def load_batch_predictor():
    """Return a function from a list of requests, each a list of rows, to their responses, computed in one pass."""
    from benchmarks.peers.presampled_baselines import build_engine, sample_weights
    from demur.artifact.model import Model

    layers = sample_weights(Model.load(CONFIG["model_directory"]), CONFIG["sample_count"])
    run_engine = build_engine(CONFIG["engine"], layers)

    def predict_batch(requests):
        features = np.array([row for rows in requests for row in rows], np.float32)
        outputs = [array.tolist() for array in run_engine(features)]
        return [
            {name: output[start:stop] for name, output in zip(OUTPUT_NAMES, outputs, strict=True)}
            for start, stop in pairwise(accumulate(map(len, requests), initial=0))
        ]

    return predict_batch


def run_fastapi(port, empty_route=False):
    import uvicorn
    from fastapi import FastAPI
    from pydantic import BaseModel

    app = FastAPI()

    if empty_route:

        class NamedRows(BaseModel):
            instances: list[dict[str, float | str | None]]

        @app.post("/predict")
        async def count_rows(body: NamedRows) -> dict[str, int]:
            return {"rows": len(body.instances)}

    else:
        predict_batch, lock = load_batch_predictor(), threading.Lock()

        class NumericRows(BaseModel):
            instances: list[list[float]]

        @app.post("/predict")
        def predict_rows(body: NumericRows) -> dict[str, list]:
            with lock:
                return predict_batch([body.instances])[0]

    uvicorn.run(app, port=port, log_level="warning", access_log=False)


def run_mosec(port):
    import mosec

    sys.argv[1:] = ["--port", str(port), "--address", "127.0.0.1", "--timeout", "30000", "--log-level", "error"]
    server = mosec.Server()
    server.append_worker(MosecWorker, max_batch_size=MAX_BATCH_SIZE, max_wait_time=BATCH_TIMEOUT_MS, route="/predict")
    server.run()


def run_litserve(port):
    import litserve

    api = LitServeAPI(max_batch_size=MAX_BATCH_SIZE, batch_timeout=BATCH_TIMEOUT_MS / 1000)
    litserve.LitServer(api, accelerator="cpu").run("127.0.0.1", port, log_level="warning", generate_client_file=False)


def run_bentoml(port):
    service_name = "CatBoostService" if "catboost_path" in CONFIG else "PresampledService"
    command = [sys.executable, "-m", "bentoml", "serve", f"benchmarks.peers.bento_services:{service_name}"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--quiet"]
    os.execve(sys.executable, command, os.environ | {"BENTOML_DO_NOT_TRACK": "true"})


# These frameworks import the worker class by name in a new process, so it must be defined at module level.
if CONFIG.get("server") == "mosec":
    import mosec

    class MosecWorker(mosec.Worker):
        def __init__(self):
            super().__init__()
            self.predict_batch = load_batch_predictor()

        def deserialize(self, data):
            return orjson.loads(data)["instances"]

        def forward(self, data):
            return self.predict_batch(data)

        def serialize(self, data):
            return orjson.dumps(data)

elif CONFIG.get("server") == "LitServe":
    import litserve

    class LitServeAPI(litserve.LitAPI):
        def setup(self, device):
            self.predict_batch = load_batch_predictor()

        def decode_request(self, request):
            return request["instances"]

        def predict(self, requests):
            return self.predict_batch(requests)


SERVERS = {
    "FastAPI": run_fastapi,
    "empty": lambda port: run_fastapi(port, empty_route=True),
    "mosec": run_mosec,
    "LitServe": run_litserve,
    "BentoML": run_bentoml,
}

if __name__ == "__main__":
    SERVERS[CONFIG["server"]](int(sys.argv[-1]))
