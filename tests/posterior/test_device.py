import pytest

from demur.errors import COMMAND_LINE_ACTIVE, OptionError
from demur.posterior.device import resolve_device


@pytest.mark.parametrize(("name", "code"), [("cuda:99", "device_unavailable"), ("tpu", "invalid_option")])
def test_unknown_or_absent_device_is_rejected(name, code):
    with pytest.raises(OptionError, match=name) as raised:
        resolve_device(name)
    assert raised.value.code == code


def test_error_names_keyword_in_python_and_flag_on_command_line():
    with pytest.raises(OptionError, match="pass device='cpu'"):
        resolve_device("cuda:99")
    with COMMAND_LINE_ACTIVE.set(True), pytest.raises(OptionError, match="pass --device cpu"):
        resolve_device("cuda:99")
