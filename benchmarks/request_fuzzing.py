"""Coverage-guided fuzzing of the request decoders and of the HTTP connection. It requires `pip install atheris`.

    python -m benchmarks.request_fuzzing decoders|connection [MODEL...] -max_total_time=600 [LIBFUZZER_OPTION...]

An exception other than DemurError, a failed assertion or a hang stops the run, and libFuzzer saves the input.
"""

import asyncio
import json
import logging
import struct
import sys
import tempfile
from functools import partial
from itertools import takewhile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["demur.serve", "demur.table"]):
    from demur.errors import DemurError
    from demur.predictor import Predictor
    from demur.serve.batcher import ResultSlice
    from demur.serve.http.connection import HttpConnection
    from demur.serve.http.http_server import create_server_state
    from demur.serve.http.responses import encode_error
    from demur.serve.protocols import json_predict, v2
    from demur.serve.protocols.v2_outputs import JSON_LENGTH_HEADER
    from demur.serve.settings import Settings

EXAMPLE_DIRECTORY = Path(__file__).parents[1] / "models/penguins"
SETTINGS = Settings(max_body_bytes=512, max_rows=20)
HANG_SECONDS = 20
TOKENS = ["null", "true", "NaN", "-Infinity", "1e999", "\\ud800", "[]", "{}", "FP16", "UINT64", "BOOL", "BYTES"]
TOKENS += ["\r\n", "CONNECT", "HEAD", "HTTP/1.0", "Upgrade: h2c\r\n", "Connection: close\r\n", "0\r\n\r\n"]
CONNECTION_SEEDS = [
    b"\x07GET /a%20b?c=d HTTP/1.0\r\nConnection: keep-alive\r\n\r\nHEAD http://localhost/ HTTP/1.1\r\n\r\n",
    b"\x01POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n{}",
    b"\x20POST / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: 2\r\n\r\n{}GET / HTTP/1.1\r\n\r\n",
    b"\x03POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\n{}\r\n0\r\nTrailer: c\r\n\r\n",
    b"\x7f" + b"GET / HTTP/1.1\r\n\r\n" * 20,
]


def generate_decoder_seeds(predictors):
    """Yield a valid input of `fuzz_decoders` for each model, protocol and tensor layout."""
    for index, predictor in enumerate(predictors):
        row = predictor.describe_model()["example"]
        columns = [{"name": name, "shape": [1], "datatype": "BYTES", "data": [cell]} for name, cell in row.items()]
        options = {"samples": 8, "monitor": False}
        request = {"instances": [row, list(row.values())], "include": ["interval"], **options}
        yield bytes([index, 0]) + json.dumps(request).encode()
        outputs = [{"name": "draws", "parameters": {"binary_data": True}}]
        request = {"id": "a", "inputs": columns, "outputs": outputs, "parameters": options}
        yield bytes([index, 1]) + json.dumps(request).encode()
        strings = b"".join(struct.pack("<I", len(text)) + text for text in (str(c).encode() for c in row.values()))
        for datatype, row_count, payload in (("BYTES", 1, strings), ("FP32", 12, bytes(48 * len(row)))):
            tensor = {"name": "input", "shape": [row_count, len(row)], "datatype": datatype}
            request = {"inputs": [tensor | {"parameters": {"binary_data_size": len(payload)}}]}
            yield bytes([index, 1]) + json.dumps(request).encode() + b"\0" + payload


def fuzz_decoders(predictors, data):
    """Byte 0 selects the model, and byte 1 the protocol. For v2, a NUL separates the JSON from binary data."""
    if len(data) < 2:
        return
    predictor, protocol, body, headers = predictors[data[0] % len(predictors)], data[1] % 2, data[2:], {}
    if protocol and b"\0" in body:
        headers, body = {JSON_LENGTH_HEADER: b"%d" % body.index(b"\0")}, body.replace(b"\0", b"", 1)
    try:
        key, values, encode_response = (json_predict, v2)[protocol].decode_request(body, headers, predictor, SETTINGS)
    except DemurError as error:
        if encode_error(error)[0] not in (413, 422):
            raise
        return
    predictions = predictor.predict_parsed(values, key.sample_count, key.include)
    response, response_headers = encode_response(key, [ResultSlice(predictions, 0, len(values))])
    decoded = json.loads(response[: int(dict(response_headers).get(JSON_LENGTH_HEADER, len(response)))])
    assert (decoded["outputs"][0]["shape"][0] if protocol else len(decoded["predictions"])) == len(values)


class RecordingTransport(asyncio.Transport):
    """Records the writes other than `100 Continue`, which depends on how the input is split."""

    def __init__(self):
        super().__init__()
        self.responses, self.is_paused, self.has_eof, self.is_closed = [], False, False, False

    def write(self, data):
        assert not self.has_eof
        if not data.startswith(b"HTTP/1.1 100"):
            self.responses.append(data)

    def write_eof(self):
        self.has_eof = True

    def pause_reading(self):
        self.is_paused = True

    def resume_reading(self):
        self.is_paused = False

    def is_closing(self):
        return self.is_closed

    def set_write_buffer_limits(self, high=None, low=None):
        pass

    def abort(self):
        raise AssertionError("The connection failed. The log above has the cause.")


async def echo_request(request):
    try:
        return 200, repr((request.method, request.path, await request.read_body(HANG_SECONDS))).encode(), []
    except DemurError as error:
        return encode_error(error)


async def collect_responses(state, data, chunk_size):
    """Feed `data` to a new connection in chunks, disconnect, and return the responses up to the first error.

    Whether the connection survives an error depends on whether the request's body had arrived.
    """
    connection, transport = HttpConnection(state), RecordingTransport()
    connection.connection_made(transport)
    for start in range(0, len(data), chunk_size):
        connection.data_received(data[start : start + chunk_size])
        await asyncio.sleep(0)
        assert not transport.is_paused
    transport.is_closed = True
    connection.connection_lost(None)
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    assert not state.connections
    return list(takewhile(lambda response: response.startswith(b"HTTP/1.1 200"), transport.responses))


def fuzz_connection(loop, state, data):
    """Byte 0 selects a chunk size. The responses must not depend on it."""
    if len(data) > 1:
        split, whole = (
            loop.run_until_complete(collect_responses(state, data[1:], n)) for n in (data[0] + 1, len(data))
        )
        assert split == whole, (split, whole)


def main():
    target, *model_paths = [argument for argument in sys.argv[1:] if not argument.startswith("-")]
    logging.basicConfig()
    if target == "decoders":
        predictors = [Predictor.load(path, "cpu") for path in model_paths or [EXAMPLE_DIRECTORY]]
        fuzz_input, seeds = partial(fuzz_decoders, predictors), generate_decoder_seeds(predictors)
    else:
        state = create_server_state(echo_request, SETTINGS)
        fuzz_input, seeds = partial(fuzz_connection, asyncio.new_event_loop(), state), CONNECTION_SEEDS
    # libFuzzer ends the process without running cleanup code, so the corpus stays for inspection.
    directory = Path(tempfile.mkdtemp(prefix="demur-fuzz-"))
    (corpus_directory := directory / "corpus").mkdir()
    for index, seed in enumerate(seeds):
        (corpus_directory / str(index)).write_bytes(seed)
    escaped_tokens = ("".join(f"\\x{byte:02x}" for byte in token.encode()) for token in TOKENS)
    (directory / "dictionary").write_text("".join(f'"{token}"\n' for token in escaped_tokens))
    options = [f"-dict={directory}/dictionary", f"-artifact_prefix={directory}/", f"-timeout={HANG_SECONDS}"]
    options += [argument for argument in sys.argv[1:] if argument.startswith("-")]
    atheris.Setup([sys.argv[0], str(corpus_directory), *options], fuzz_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
