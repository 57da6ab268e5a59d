"""The model directory: manifest.json, and one safetensors file that the manifest names.

The name of the tensor file contains the checksum. A replacement is therefore written beside the old file,
and takes effect atomically when the manifest is replaced.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson

from demur.artifact.migrations import CURRENT_FORMAT
from demur.atomic_write import TEMPORARY_PREFIX, open_atomically
from demur.errors import ModelError, format_option

MANIFEST_FILE = "manifest.json"
FORMAT_KEY = "demur_format"
TENSOR_FILE_PATTERN = re.compile(r"guide-[0-9a-f]{12}\.safetensors")
LOCK_FILE = f"{TEMPORARY_PREFIX}lock"

# A tensor file, or a temporary file of a save that was killed.
_REMOVABLE_FILE_PATTERN = re.compile(
    rf"{TENSOR_FILE_PATTERN.pattern}|{TEMPORARY_PREFIX}\w+-({MANIFEST_FILE}|{TENSOR_FILE_PATTERN.pattern})\.tmp"
)


@dataclass(frozen=True)
class SerializedModel:
    """The content of a model directory, in the format that it was written in."""

    format_version: int
    sections: dict[str, Any]
    """The manifest keys that the checksum covers."""
    tensor_bytes: bytes
    provenance: dict[str, Any] | None

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the parsed content, so that whitespace and line endings do not affect it."""
        digest = hashlib.sha256(orjson.dumps(self.sections, option=orjson.OPT_SORT_KEYS))
        digest.update(self.tensor_bytes)
        return digest.hexdigest()

    @property
    def version(self) -> str:
        return self.checksum[:12]


def check_destination(directory: Path, overwrite: bool) -> None:
    """Raise ModelError unless a model may be saved in `directory`. Call it before training as well."""
    if not directory.exists():
        parent = next(parent for parent in directory.absolute().parents if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise ModelError(f"Cannot create {directory}: {parent} is not a writable directory.", code="write_failed")
    elif not directory.is_dir() or (_contains_other_files(directory) and not _contains_model(directory)):
        raise ModelError(f"{directory} exists and is not a demur model. Choose another path.", code="output_exists")
    elif _contains_model(directory) and not overwrite:
        raise ModelError(
            f"{directory} already contains a model. Pass {format_option('overwrite', True)} to replace it.",
            code="output_exists",
        )


def write_model(directory: Path, model: SerializedModel, overwrite: bool) -> None:
    """Write `model` atomically. Only `overwrite` replaces an existing model; other files are kept."""
    check_destination(directory, overwrite)
    try:
        with _lock_directory(directory):
            # Another process may have saved a model since the first check.
            check_destination(directory, overwrite)
            _write_files(directory, model)
    except OSError as error:
        raise ModelError(f"Cannot write {directory}: {error.strerror}.", code="write_failed") from error


def read_model(directory: Path) -> SerializedModel:
    """Read a model directory of any known format, and verify its checksum."""
    if not (directory / MANIFEST_FILE).is_file():
        raise ModelError(f"{directory} is not a demur model: it has no {MANIFEST_FILE}.", code="not_a_model")
    sections = _read_manifest(directory)
    if (format_version := sections.pop(FORMAT_KEY)) > CURRENT_FORMAT:
        raise ModelError(
            f"{directory} has format {format_version}, and this release reads up to {CURRENT_FORMAT}. Upgrade demur.",
            code="unsupported_model_format",
        )
    tensor_file, checksum = str(sections.pop("tensors", "")), sections.pop("checksum", None)
    if format_version < 1 or not TENSOR_FILE_PATTERN.fullmatch(tensor_file):
        raise _create_corruption_error(directory, f"{MANIFEST_FILE} was modified")
    provenance = sections.pop("provenance", None)
    model = SerializedModel(format_version, sections, _read_file(directory / tensor_file), provenance)
    if model.checksum != checksum:
        raise _create_corruption_error(directory, "the checksum does not match, so a file was truncated or modified")
    return model


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory` if necessary, and exclude other saves. A new directory that stays empty is removed."""
    # A deferred import, because loading a model needs no lock.
    from filelock import FileLock

    is_new = not directory.exists()
    try:
        # FileLock creates the directory. The operating system releases the lock if the process is killed.
        with FileLock(directory / LOCK_FILE):
            try:
                yield
            finally:
                with suppress(OSError):
                    (directory / LOCK_FILE).unlink()
    finally:
        if is_new:
            with suppress(OSError):
                directory.rmdir()


def _write_files(directory: Path, model: SerializedModel) -> None:
    tensor_path = directory / f"guide-{model.version}.safetensors"
    header: dict[str, Any] = {FORMAT_KEY: model.format_version, "checksum": model.checksum, "tensors": tensor_path.name}
    if model.provenance is not None:
        header["provenance"] = model.provenance
    try:
        # The inner file is renamed first, so the manifest never names a file that does not exist.
        with open_atomically(directory / MANIFEST_FILE) as manifest_file:
            manifest_file.write(orjson.dumps(header | model.sections, option=orjson.OPT_APPEND_NEWLINE))
            manifest_file.flush()
            with open_atomically(tensor_path) as tensor_file:
                tensor_file.write(model.tensor_bytes)
    finally:
        _remove_unreferenced_files(directory)


def _remove_unreferenced_files(directory: Path) -> None:
    """Remove the files of replaced models and of unfinished saves."""
    manifest_path = directory / MANIFEST_FILE
    manifest_bytes = manifest_path.read_bytes() if manifest_path.exists() else b""
    for path in directory.iterdir():
        if _REMOVABLE_FILE_PATTERN.fullmatch(path.name) and path.name.encode() not in manifest_bytes:
            path.unlink(missing_ok=True)


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ModelError(
            f"Cannot read {path}: {error.strerror}. Copy the whole model directory.", code="corrupt_model"
        ) from error


def _read_manifest(directory: Path) -> dict[str, Any]:
    try:
        manifest = orjson.loads(_read_file(directory / MANIFEST_FILE))
    except orjson.JSONDecodeError as error:
        raise _create_corruption_error(directory, f"{MANIFEST_FILE} is truncated or is not JSON") from error
    if not isinstance(manifest, dict) or not isinstance(manifest.get(FORMAT_KEY), int):
        raise ModelError(
            f"{directory} is not a demur model: its {MANIFEST_FILE} has no {FORMAT_KEY}.", code="not_a_model"
        )
    return manifest


def _contains_other_files(directory: Path) -> bool:
    """Return whether `directory` has more than the files of a save that was killed or is in progress."""
    names = [path.name for path in directory.iterdir()]
    if not any(name.startswith(TEMPORARY_PREFIX) for name in names):
        return bool(names)
    return not all(name.startswith(TEMPORARY_PREFIX) or TENSOR_FILE_PATTERN.fullmatch(name) for name in names)


def _contains_model(directory: Path) -> bool:
    """Return True for a corrupt model too, so that it can be overwritten."""
    manifest_path = directory / MANIFEST_FILE
    return manifest_path.is_file() and f'"{FORMAT_KEY}"'.encode() in manifest_path.read_bytes()


def _create_corruption_error(directory: Path, cause: str) -> ModelError:
    return ModelError(
        f"The model in {directory} is corrupt: {cause}. Restore it from a copy, or train it again.",
        code="corrupt_model",
    )
