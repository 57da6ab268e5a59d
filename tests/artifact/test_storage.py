import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from demur.artifact.migrations import CURRENT_FORMAT
from demur.artifact.storage import MANIFEST_FILE, SerializedModel, read_model, write_model
from demur.errors import ModelError
from support.resource_limits import limit_file_size

# Kills itself before the nth rename, which is the first argument.
KILLED_SAVE_SCRIPT = """
import itertools, os, pathlib, signal, sys
from demur.artifact.storage import SerializedModel, write_model
counter = itertools.count(1)
def kill_at_rename(event, arguments):
    if event == "os.rename" and ".demur-" in str(arguments[0]) and next(counter) == int(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill_at_rename)
write_model(pathlib.Path(sys.argv[2]), SerializedModel(1, {}, b"killed", None), False)
"""


def create_model(tensor_bytes):
    return SerializedModel(CURRENT_FORMAT, {"table": {}}, tensor_bytes, None)


def assert_only_model(directory, model):
    assert read_model(directory) == model
    assert {path.name for path in directory.iterdir()} == {MANIFEST_FILE, f"guide-{model.version}.safetensors"}


@pytest.mark.integration
@pytest.mark.parametrize("rename_number", [1, 2])
def test_save_succeeds_after_killed_save(tmp_path, rename_number):
    command = [sys.executable, "-c", KILLED_SAVE_SCRIPT, str(rename_number), tmp_path]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run(command, env=environment, check=False).returncode == -signal.SIGKILL
    assert any(tmp_path.iterdir())
    write_model(tmp_path, model := create_model(b"retry"), overwrite=False)
    assert_only_model(tmp_path, model)


@pytest.mark.parametrize("overwrite", [False, True])
def test_concurrent_saves_leave_one_complete_model(tmp_path, overwrite):
    models = [create_model(bytes([index]) * 1_000_000) for index in range(4)]
    barrier, directory = Barrier(len(models)), tmp_path / "model"

    def save_model(model):
        barrier.wait()
        try:
            write_model(directory, model, overwrite)
        except ModelError as error:
            return error.code
        return "saved"

    with ThreadPoolExecutor(len(models)) as executor:
        outcomes = list(executor.map(save_model, models))
    assert sorted(outcomes) == (["saved"] * 4 if overwrite else ["output_exists"] * 3 + ["saved"])
    saved_model = read_model(directory)
    assert outcomes[models.index(saved_model)] == "saved"
    assert_only_model(directory, saved_model)
    assert list(tmp_path.iterdir()) == [directory]


def test_full_disk_keeps_old_model_and_creates_no_directory(tmp_path):
    write_model(tmp_path / "old", old_model := create_model(b"old"), overwrite=False)
    for name in ("old", "new"):
        with pytest.raises(ModelError) as exception_info, limit_file_size(10_000):
            write_model(tmp_path / name, create_model(bytes(20_000)), overwrite=True)
        assert exception_info.value.code == "write_failed"
    assert_only_model(tmp_path / "old", old_model)
    assert list(tmp_path.iterdir()) == [tmp_path / "old"]


@pytest.mark.parametrize("name", ["notes.txt", "guide-0123456789ab.safetensors"])
def test_directory_with_other_file_is_rejected(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(ModelError) as exception_info:
        write_model(tmp_path, create_model(b"new"), overwrite=True)
    assert exception_info.value.code == "output_exists"
    assert list(tmp_path.iterdir()) == [tmp_path / name]
