"""HTTP/1.1 on raw sockets: framing, pipelining, upgrades, deadlines, and the limits on connections and responses."""

import json
import select
import socket
import sys
from contextlib import ExitStack, suppress
from http.client import parse_headers

import httpx
import pytest

from demur.serve.http.request_parser import MAX_HEADER_BYTES, MAX_PIPELINED_REQUESTS
from support.external_programs import check_output
from support.server_process import ServerProcess, read_response, wait_until

MIB = 2**20
BODY = json.dumps({"instances": [["Dream", 44.1, 18.0, 195, None, "female"]]}).encode()
CHUNKED_BODY = b"5;name=value\r\n%b\r\n%x\r\n%b\r\n0\r\nX-Timeout-Ms: x\r\n\r\n" % (BODY[:5], len(BODY) - 5, BODY[5:])
H2C_HEADERS = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
HEALTH_REQUEST = b"GET /health/live HTTP/1.1\r\n\r\n"
JAVA_CLIENT = """import java.net.URI; import java.net.http.*;
class Client { public static void main(String[] args) throws Exception {
    var client = HttpClient.newHttpClient();
    var body = HttpRequest.BodyPublishers.ofString(args[1]);
    var request = HttpRequest.newBuilder(URI.create(args[0])).POST(body).build();
    for (int i = 0; i < 2; i++)
        System.out.println(client.send(request, HttpResponse.BodyHandlers.ofString()).statusCode());
} }"""


@pytest.fixture(name="server", scope="module")
def start_server(example):
    """A server with 1,024 descriptors, and a budget that two responses of `request_draws` exceed."""
    launcher = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", sys.executable, "-m", "demur")
    with ServerProcess(example, env={"DEMUR_MAX_UNSENT_BYTES": 16 * MIB}, launcher=launcher) as server:
        yield server
        assert not [record for record in server.read_log_records() if record["level"] == "error"]


@pytest.fixture(name="short_timeout_server", scope="module")
def start_short_timeout_server(example):
    env = {"DEMUR_HEADER_TIMEOUT": 0.5, "DEMUR_KEEP_ALIVE": 1, "DEMUR_WRITE_TIMEOUT": 0.5}
    with ServerProcess(example, env=env) as server:
        yield server


def encode_post(headers=b"", body=BODY, version=b"1.1"):
    return b"POST /predict HTTP/%b\r\n%bContent-Length: %d\r\n\r\n%b" % (version, headers, len(body), body)


def read_next_response(stream, has_body=True):
    status, headers = int(stream.readline().split()[1]), parse_headers(stream)
    content = stream.read(int(headers.get("content-length", 0))) if has_body else b""
    return httpx.Response(status, headers=headers.items(), content=content)


def request_draws(server, rows):
    """Return a socket that has requested a response of about 11 MB, which exceeds the kernel's buffers."""
    body = json.dumps({"instances": rows[:300], "samples": 1024, "include": ["draws"]}).encode()
    client_socket = server.open_socket(encode_post(body=body))
    client_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    return client_socket


@pytest.mark.parametrize(
    "data",
    [
        encode_post(),
        encode_post(H2C_HEADERS),
        encode_post(b"Connection: keep-alive\r\n", version=b"1.0"),
        encode_post().replace(b"/predict", b"http://localhost/models/%70enguins/predict?trace=1"),
        b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKED_BODY,
        b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n%b\r\n%b" % (H2C_HEADERS, CHUNKED_BODY),
    ],
    ids=["plain", "h2c", "HTTP/1.0", "absolute target", "chunked", "chunked h2c"],
)
def test_request_gets_one_response_and_connection_is_reused(server, data):
    with server.open_socket(data) as client_socket, client_socket.makefile("rb") as stream:
        first_response = read_next_response(stream)
        client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in data + HEALTH_REQUEST:
            client_socket.send(bytes([byte]))
        assert read_next_response(stream).json()["predictions"] == first_response.json()["predictions"]
        assert read_next_response(stream).json() == {"live": True}


def test_default_java_client_gets_200(server, tmp_path):
    (tmp_path / "Client.java").write_text(JAVA_CLIENT)
    assert check_output("java", tmp_path / "Client.java", f"{server.url}/predict", BODY.decode()).split() == ["200"] * 2


def test_pipelined_responses_are_in_request_order(server):
    bodies = [BODY, b"{", BODY.ljust(MIB), *[b"{"] * 2000, *[BODY] * 3 * MAX_PIPELINED_REQUESTS]
    data = b"".join(encode_post(b"X-Request-Id: %d\r\n" % index, body) for index, body in enumerate(bodies))
    with server.open_socket(data) as client_socket, client_socket.makefile("rb") as stream:
        for index, body in enumerate(bodies):
            response = read_next_response(stream)
            assert (response.headers["x-request-id"], response.is_success) == (str(index), body != b"{")


def test_head_response_has_length_and_no_body(server):
    with server.open_socket(HEALTH_REQUEST.replace(b"GET", b"HEAD") + HEALTH_REQUEST) as client_socket:
        stream = client_socket.makefile("rb")
        head_response, get_response = read_next_response(stream, has_body=False), read_next_response(stream)
    assert int(head_response.headers["content-length"]) == len(get_response.content) > 0
    assert "date" in get_response.headers


def test_continue_is_sent_only_if_body_will_be_read(server):
    headers = encode_post(b"Expect: 100-continue\r\n").removesuffix(BODY)
    with server.open_socket(headers) as client_socket, client_socket.makefile("rb") as stream:
        assert read_next_response(stream).status_code == 100
        client_socket.sendall(BODY)
        assert read_next_response(stream).status_code == 200
        client_socket.sendall(headers.replace(b"/predict", b"/models/absent/predict"))
        assert read_next_response(stream).status_code == 404
        assert stream.read() == b""


@pytest.mark.parametrize("data", [encode_post(b"Connection: close\r\n"), encode_post(version=b"1.0")])
def test_connection_closes_when_client_asks(server, data):
    with server.open_socket(data + HEALTH_REQUEST) as client_socket, client_socket.makefile("rb") as stream:
        assert read_next_response(stream).headers["connection"] == "close"
        assert stream.read() == b""


@pytest.mark.parametrize(
    ("data", "status", "code"),
    [
        (b"\x16\x03\x01\x02\x00", 400, "bad_request"),
        (b"GET http:// HTTP/1.1\r\n\r\n", 400, "bad_request"),
        (b"CONNECT localhost:1 HTTP/1.1\r\n\r\n", 405, "method_not_allowed"),
        (encode_post(b"Content-Length: 1\r\n"), 400, "bad_request"),
        (encode_post(b"Transfer-Encoding: chunked\r\n"), 400, "bad_request"),
        (b"POST /predict HTTP/1.1\r\nTransfer-Encoding: gzip, chunked\r\n\r\n", 400, "unsupported_header"),
        (b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "bad_request"),
        (encode_post(b"Cookie: %b\r\n" % (b"x" * MAX_HEADER_BYTES * 2)), 431, "limit_exceeded"),
        (
            b"POST /predict HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n" + b"a: b\r\n" * MIB,
            431,
            "limit_exceeded",
        ),
        (encode_post(body=b" " * 40 * MIB), 413, "limit_exceeded"),
    ],
    ids=lambda value: ascii(value[-20:]) if isinstance(value, bytes) else None,
)
def test_invalid_request_gets_error_after_earlier_response_then_close(server, assert_error, data, status, code):
    with server.open_socket(encode_post() + data) as client_socket, client_socket.makefile("rb") as stream:
        assert read_next_response(stream).status_code == 200
        assert_error(read_next_response(stream), status, code)
        assert stream.read() == b""


@pytest.mark.parametrize("data", [b"", b"POST /pre", encode_post()[:-1]], ids=["silent", "headers", "body"])
def test_health_check_passes_with_more_stalled_connections_than_descriptors(server, data):
    with ExitStack() as stack:
        for _ in range(1100):
            stack.enter_context(server.open_socket(data))
        assert read_response(server.send_request(json.loads(BODY)["instances"])).status_code == 200
        with server.open_socket(HEALTH_REQUEST) as client_socket:
            assert read_next_response(client_socket.makefile("rb")).status_code == 200


def test_unread_responses_stay_within_budget_and_do_not_block_other_clients(server, rows):
    def read_draws():
        with request_draws(server, rows) as client_socket:
            return read_next_response(client_socket.makefile("rb"))

    response_size, initial_bytes = len(read_draws().content), server.get_resident_bytes()
    with ExitStack() as stack:
        sockets = [stack.enter_context(request_draws(server, rows)) for _ in range(20)]
        wait_until(lambda: server.read_log().count("unread bytes") >= 2)
        assert server.predict(rows[:1])
        assert len(select.select(sockets, [], [], 0)[0]) < 10
        assert server.get_resident_bytes() - initial_bytes < 10 * response_size
    assert len(read_draws().json()["predictions"]) == 300


@pytest.mark.integration
def test_silent_and_idle_connections_are_closed(short_timeout_server):
    with short_timeout_server.open_socket() as silent, short_timeout_server.open_socket(HEALTH_REQUEST) as idle:
        assert silent.recv(1) == b""
        assert read_next_response(stream := idle.makefile("rb")).status_code == 200
        assert stream.read() == b""


@pytest.mark.integration
@pytest.mark.parametrize("earlier_requests", [[], [HEALTH_REQUEST]], ids=["first", "second"])
def test_headers_that_keep_arriving_return_408(short_timeout_server, assert_error, earlier_requests):
    with short_timeout_server.open_socket(b"".join(earlier_requests) + b"GET / HTTP/1.1\r\n") as client_socket:
        stream = client_socket.makefile("rb", buffering=0)
        for _ in earlier_requests:
            assert read_next_response(stream).status_code == 200
        wait_until(lambda: client_socket.send(b"a: b\r\n") and select.select([client_socket], [], [], 0)[0])
        assert_error(read_next_response(stream), 408, "request_timeout")


@pytest.mark.integration
def test_unread_response_is_dropped_at_write_timeout(short_timeout_server, rows):
    with request_draws(short_timeout_server, rows) as client_socket:
        wait_until(lambda: "unread bytes" in short_timeout_server.read_log())
        with suppress(ConnectionResetError):
            response = read_next_response(client_socket.makefile("rb"))
            assert len(response.content) < int(response.headers["content-length"])
