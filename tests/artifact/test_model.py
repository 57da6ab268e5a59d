import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson
import pytest

import demur
from demur.artifact.model import Model
from demur.errors import ModelError

OTHER_MODEL = Path(__file__).parent / "formats/1-dense"


@pytest.fixture(name="directory")
def copy_example(example, tmp_path):
    return Path(shutil.copytree(example, tmp_path / "copy"))


def find_tensor_file(directory):
    (path,) = directory.glob("*.safetensors")
    return path


def edit_manifest(directory, edit):
    manifest = orjson.loads((directory / "manifest.json").read_bytes())
    edit(manifest)
    (directory / "manifest.json").write_bytes(orjson.dumps(manifest, option=orjson.OPT_INDENT_2))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:-100])


def assert_raises_code(code, function, *args, **kwargs):
    with pytest.raises(ModelError) as raised:
        function(*args, **kwargs)
    assert raised.value.code == code


def test_saving_loaded_model_keeps_version_and_leaves_no_temporary_files(example, tmp_path):
    model = Model.load(example)
    model.save(tmp_path / "new/again")
    assert find_tensor_file(tmp_path / "new/again").name == find_tensor_file(example).name
    assert find_tensor_file(example).name == f"guide-{model.version}.safetensors"
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["again"]


@pytest.mark.parametrize(
    ("corrupt", "code"),
    [
        (lambda directory: truncate_file(find_tensor_file(directory)), "corrupt_model"),
        (lambda directory: truncate_file(directory / "manifest.json"), "corrupt_model"),
        (lambda directory: find_tensor_file(directory).unlink(), "corrupt_model"),
        (lambda directory: (directory / "manifest.json").unlink(), "not_a_model"),
        (lambda directory: edit_manifest(directory, lambda m: m["policy"].update(coverage=0.5)), "corrupt_model"),
        (lambda directory: edit_manifest(directory, lambda m: m.update(tensors="../a.safetensors")), "corrupt_model"),
        (lambda directory: edit_manifest(directory, lambda m: m.update(demur_format=0)), "corrupt_model"),
        (lambda directory: edit_manifest(directory, lambda m: m.update(demur_format=99)), "unsupported_model_format"),
    ],
)
def test_corrupt_model_is_rejected(directory, corrupt, code):
    corrupt(directory)
    assert_raises_code(code, demur.load, directory)


def test_manifest_whitespace_does_not_affect_version(directory, predictor):
    edit_manifest(directory, lambda manifest: None)
    assert demur.load(directory).version == predictor.version


def test_provenance_is_saved_and_does_not_affect_version(predictor, tmp_path):
    model, parent = Model(predictor.manifest, predictor.model.tensors), Model.load(OTHER_MODEL)
    started_at = datetime.now(UTC) - timedelta(hours=1)
    model.attach_provenance(started_at, parent).save(tmp_path / "model")
    loaded = demur.load(tmp_path / "model")
    provenance = loaded.describe_model()["provenance"]
    assert loaded.version == model.version
    assert datetime.fromisoformat(provenance["trained_at"]) == started_at
    assert provenance["training_seconds"] >= 3600
    assert (provenance["demur_version"], provenance["parent_version"]) == (demur.__version__, parent.version)


def test_model_that_fails_probe_check_is_rejected(tmp_path):
    model = Model.load(OTHER_MODEL)
    tensors = model.tensors | {"layer1.weight.loc": -model.tensors["layer1.weight.loc"]}
    Model(model.manifest, tensors).save(tmp_path / "model")
    assert_raises_code("probe_mismatch", demur.load, tmp_path / "model")


def test_only_overwrite_replaces_model_and_other_files_are_kept(directory):
    (directory / "notes.txt").write_text("unrelated")
    replacement = Model.load(OTHER_MODEL)
    assert_raises_code("output_exists", replacement.save, directory)
    replacement.save(directory, overwrite=True)
    assert demur.load(directory).version == replacement.version
    expected_names = {"notes.txt", "manifest.json", find_tensor_file(OTHER_MODEL).name}
    assert {path.name for path in directory.iterdir()} == expected_names


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json"])
def test_overwrite_does_not_replace_other_directory_or_file(predictor, tmp_path, name):
    (tmp_path / name).write_text("{}")
    for destination in (tmp_path, tmp_path / name):
        assert_raises_code("output_exists", predictor.model.save, destination, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


def test_failed_write_leaves_old_model_intact(directory, predictor, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    assert_raises_code("write_failed", Model.load(OTHER_MODEL).save, directory, overwrite=True)
    assert demur.load(directory).version == predictor.version
    assert len(list(directory.iterdir())) == 2
