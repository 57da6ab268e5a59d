import json

from demur.errors import ErrorDetail, InputError
from demur.serve.http.responses import encode_error


def test_error_body_has_code_and_details():
    error = InputError("message", [ErrorDetail(3, "age", "problem")], code="invalid_row")
    status, body, _ = encode_error(error)
    details = [{"row": 3, "column": "age", "problem": "problem"}]
    assert (status, json.loads(body)) == (422, {"error": "message", "code": "invalid_row", "details": details})


def test_unexpected_exception_is_500_without_its_message():
    status, body, _ = encode_error(ValueError("confidential"))
    assert (status, json.loads(body)["code"]) == (500, "internal_error")
    assert b"confidential" not in body
