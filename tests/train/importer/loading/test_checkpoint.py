from pathlib import Path

import pytest
import torch

from demur import DemurError
from demur.train.importer import import_from_files


class FileCreatingPickle:
    """Creates the file `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def assert_checkpoint_is_unreadable(path, pattern):
    with pytest.raises(DemurError, match=pattern) as raised:
        import_from_files("model.py", path, [], "target")
    assert raised.value.code == "unreadable_file"


def test_checkpoint_cannot_execute_code(tmp_path):
    marker_path = tmp_path / "executed"
    store_state = {"params": {"loc": torch.zeros(3)}, "constraints": {"loc": torch.distributions.constraints.real}}
    torch.save(store_state | {"extra": FileCreatingPickle(marker_path)}, tmp_path / "params.pt")
    assert_checkpoint_is_unreadable(tmp_path / "params.pt", "could execute code")
    assert not marker_path.exists()


def test_source_file_is_rejected_as_checkpoint(tmp_path):
    (tmp_path / "model.py").write_text("\nimport pyro\n")
    assert_checkpoint_is_unreadable(tmp_path / "model.py", "not a tensor file")


def test_checkpoint_without_parameters_is_rejected(tmp_path):
    torch.save({"epoch": 3}, tmp_path / "params.pt")
    assert_checkpoint_is_unreadable(tmp_path / "params.pt", "state_dict:")


def test_missing_checkpoint_error_names_path(tmp_path):
    assert_checkpoint_is_unreadable(tmp_path / "missing.pt", r"missing\.pt is not a file")
