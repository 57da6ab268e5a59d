"""Transparent decompression of a file, selected by its signature."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

from demur.errors import InputError
from demur.table.io.base import MAX_CHUNK_BYTES, check_table_size
from demur.table.parsing.normalization import format_names

# By format name, the signature and the function that opens a decompressing stream.
_STREAM_FORMATS: dict[str, tuple[bytes, Callable[[IO[bytes]], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\0", lzma.open),
    "zstd": (rb"\x28\xb5\x2f\xfd", zstd.open),
}
_STREAM_SUFFIX_PATTERN = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$")
# zipfile raises RuntimeError for an encrypted member or an unknown method, and ValueError for an invalid header.
_ZIP_ERRORS = (zipfile.BadZipFile, RuntimeError, ValueError)
_STREAM_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
# Metadata and documentation that accompany a table in a zip file.
_AUXILIARY_MEMBER_PATTERN = re.compile(r"(^|/)(\.|__MACOSX|readme|licen[sc]e)|\.(md|pdf)$|/$", re.IGNORECASE)


@dataclass(frozen=True)
class FileContent:
    """The decompressed content of the file at `path`."""

    path: Path
    stream: IO[bytes]
    suffix: str
    """The lowercase suffix of the content, such as `.csv` for table.csv.gz."""
    file: IO[bytes]
    """The file itself, whose position measures the progress."""

    def peek_bytes(self, byte_count: int) -> bytes:
        """Return the first bytes of the content, and rewind the stream."""
        data = self.stream.read(byte_count)
        self.stream.seek(0)
        return data

    def read_bytes(self) -> bytes:
        """Return the whole content, or raise TooLargeError."""
        data = bytearray()
        while block := self.stream.read(MAX_CHUNK_BYTES):
            data += block
            check_table_size(byte_count=len(data))
        return bytes(data)


@contextmanager
def open_content(path: Path) -> Iterator[FileContent]:
    """Open a plain, gzip, bzip2, xz, zstd or zip file. A read error within the block raises InputError."""
    name, format_name = path.name.lower(), "plain"
    try:
        with path.open("rb") as file, ExitStack() as exit_stack:
            stream: IO[bytes] = file
            for candidate_name, (signature, open_stream) in _STREAM_FORMATS.items():
                if re.match(signature, file.peek()):
                    format_name, stream = candidate_name, exit_stack.enter_context(open_stream(file))
                    break
            else:
                if name.endswith(".zip"):
                    format_name = "zip"
                    stream = exit_stack.enter_context(_open_zip_member(file, path))
                    name = stream.name.lower()
            yield FileContent(path, stream, PurePosixPath(_STREAM_SUFFIX_PATTERN.sub("", name)).suffix, file)
    except _STREAM_ERRORS as error:
        problem = "cannot be read" if format_name == "plain" else f"is a corrupt or truncated {format_name} file"
        raise InputError(f"{path} {problem} ({error}); copy or export it again", code="unreadable_file") from error


def _open_zip_member(file: IO[bytes], path: Path) -> IO[bytes]:
    try:
        archive = zipfile.ZipFile(file)
        names = [name for name in archive.namelist() if not _AUXILIARY_MEMBER_PATTERN.search(name)]
        if len(names) == 1:
            return archive.open(names[0])
    except _ZIP_ERRORS as error:
        raise InputError(
            f"{path} is not a readable zip file ({error}); extract the table, and pass its path", code="unreadable_file"
        ) from error
    if not names:
        raise InputError(f"{path} contains no table", code="empty_table")
    raise InputError(
        f"{path} contains {len(names):,} files, {format_names(names)}; extract the table, and pass its path",
        code="ambiguous_input",
    )
