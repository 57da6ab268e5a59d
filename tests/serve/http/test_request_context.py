def test_client_request_id_is_echoed_only_if_valid(server):
    def get_response_id(request_id):
        return server.client.post("/predict", headers={"X-Request-Id": request_id}).headers["x-request-id"]

    assert get_response_id("trace-1") == "trace-1"
    generated_ids = {get_response_id('x" y'), get_response_id("x" * 200)}
    assert len(generated_ids) == 2
    assert "x" not in "".join(generated_ids)
