"""Line-by-line reading of a text file, in the encoding that chardet detects or the user names."""

import io
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import chardet
import numpy as np

from demur.errors import InputError, OptionError, TooLargeError, format_option
from demur.table.io.base import MAX_CHUNK_BYTES, WHOLE_TABLE, check_table_size
from demur.table.io.decompression import FileContent

ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874"),
    *("iso8859-2", "iso8859-5", "iso8859-6", "iso8859-7", "koi8-r", "cp850", "cp866", "mac-roman"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
# The next values are on chardet's confidence scale, and were selected on tables of 1 to 20 distinct words.
# Windows-1252 is the most frequent code page, and often has only a symbol or an accent to show for it.
WINDOWS_1252_PRIOR = 0.009
MIN_CONFIDENCE = 0.015
# The factors by which the best encoding must lead one that gives different text.
MIN_CONFIDENCE_RATIO, MIN_RATIO_TO_WINDOWS_1252 = 1.05, 1.5
# chardet's language models read no more than this.
SAMPLE_BYTES = 16_384
BLOCK_BYTES = 1 << 16

# None of these bytes can be the second byte of a Shift-JIS, GBK or Big5 character.
_WORD_SEPARATOR_PATTERN = re.compile(rb'[\s,;"]')
# Matches an accented letter that was encoded as UTF-8 and decoded as Windows-1252.
_MOJIBAKE_PATTERN = re.compile("Ã[\xa0-\xbf]")


class LineReader:
    """Reads lines with universal newlines and without their terminators, and supports lookahead."""

    def __init__(self, text_stream: io.TextIOWrapper, content: FileContent, line_count: int) -> None:
        self.path = content.path
        self.line_count = line_count
        """The number of lines in the file if it is read as one chunk, and 0 otherwise."""
        self._text_stream, self._file = text_stream, content.file
        self._file_size = max(self.path.stat().st_size, 1)
        self._lines: deque[str] = deque()
        self._unsplit_text = text_stream.read(BLOCK_BYTES).removeprefix("\ufeff")

    @property
    def progress(self) -> float:
        """The fraction of the file's bytes that has been read."""
        return min(self._file.tell() / self._file_size, 1.0)

    def peek_text(self) -> str:
        """Return the start of the file. Call it before any other method."""
        return self._unsplit_text

    def read_text(self, max_length: int) -> str:
        """Return the text of the file, cut a little after `max_length` characters. It replaces `read_lines`."""
        return self._unsplit_text + self._text_stream.read(max_length)

    def read_lines(self, line_count: int) -> list[str]:
        """Return the next `line_count` lines, or fewer at the end of the file or at about `MAX_CHUNK_BYTES`."""
        length = 0
        while len(self._lines) < line_count and length < MAX_CHUNK_BYTES and (text := self._read_block()):
            self._lines += text.removesuffix("\n").split("\n")
            length += len(text)
        return [self._lines.popleft() for _ in range(min(line_count, len(self._lines)))]

    def unread_lines(self, lines: list[str]) -> None:
        """Push `lines` back, so that `read_lines` returns them next."""
        self._lines.extendleft(reversed(lines))

    def _read_block(self) -> str:
        """Return the next complete lines, or the empty string at the end of the file."""
        text, self._unsplit_text = self._unsplit_text or self._text_stream.read(BLOCK_BYTES), ""
        text += (line_end := self._text_stream.readline(MAX_CHUNK_BYTES))
        if len(line_end) == MAX_CHUNK_BYTES:
            raise TooLargeError(f"{self.path} has a line that exceeds the limit of {MAX_CHUNK_BYTES:,} characters")
        if self._text_stream.encoding == "cp1252" and _MOJIBAKE_PATTERN.search(text):
            raise InputError(f"{self.path} mixes Windows-1252 with UTF-8; save it as UTF-8", code="unreadable_file")
        return text


@contextmanager
def open_line_reader(content: FileContent, chunk_size: int, encoding: str | None) -> Iterator[LineReader]:
    """Open a text file. Decoding is strict, so a change of encoding within the file raises InputError."""
    line_count = _count_lines(content.stream) if chunk_size >= WHOLE_TABLE else 0
    encoding = encoding or _detect_encoding(_sample_words(content.stream), content.path)
    content.stream.seek(0)
    try:
        text_stream = io.TextIOWrapper(content.stream, encoding)
    except LookupError:
        raise OptionError(
            f"{format_option('encoding', encoding)} is not a text encoding; pass a name such as utf-8 or cp1251"
        ) from None
    try:
        with text_stream:
            yield LineReader(text_stream, content, line_count)
    except UnicodeError as error:
        raise InputError(
            f"{content.path} is not valid {encoding} throughout; "
            f"name its encoding with the {format_option('encoding')} option, or save it as UTF-8",
            code="unreadable_file",
        ) from error


def _count_lines(stream: IO[bytes]) -> int:
    """Count the lines without storing them, so that a table past a limit is rejected before it takes memory."""
    byte_count = line_count = 0
    while block := stream.read(BLOCK_BYTES * 4):
        byte_count += len(block)
        # NumPy counts several times faster than `bytes.count`.
        line_count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n" if b"\n" in block else "\r")))
        check_table_size(byte_count=byte_count, row_count=line_count - 1)
    stream.seek(0)
    return line_count


def _sample_words(stream: IO[bytes]) -> bytes:
    """Return the first distinct non-ASCII words. Numbers and repeats, which are most of a table, mislead chardet."""
    block = stream.read(BLOCK_BYTES)
    if b"\0" in block[: block.find(b"\n") + 2] or block.startswith((b"\xff\xfe", b"\xfe\xff")):
        # UTF-16 and UTF-32 cannot be split at single bytes.
        return block
    words: dict[bytes, None] = {}
    non_ascii_length = 0
    while block and non_ascii_length < SAMPLE_BYTES * 64:
        block += (line_end := stream.readline(MAX_CHUNK_BYTES))
        if not block.isascii():
            text = b"\n".join(line for line in block.splitlines() if not line.isascii())
            words |= dict.fromkeys(word for word in _WORD_SEPARATOR_PATTERN.split(text) if not word.isascii())
            non_ascii_length += len(text)
        block = stream.read(BLOCK_BYTES) if len(line_end) < MAX_CHUNK_BYTES else b""
    return b"".join(word + b"\n" for word in words)[:SAMPLE_BYTES]


def _detect_encoding(sample: bytes, path: Path) -> str:
    """Return chardet's best encoding, or raise InputError if another that gives different text is as likely."""
    results = chardet.detect_all(
        sample, ignore_threshold=True, include_encodings=ENCODINGS, compat_names=False, no_match_encoding=None
    )
    scores = {result["encoding"]: result["confidence"] for result in results if result["encoding"]}
    if not scores:
        raise create_binary_file_error(path)
    scores["cp1252"] = scores.get("cp1252", 0) + WINDOWS_1252_PRIOR
    best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
    text = sample.decode(best, "replace")
    rival_scores = {
        name: scores[name] * (MIN_RATIO_TO_WINDOWS_1252 if name == "cp1252" else MIN_CONFIDENCE_RATIO)
        for name in others
        if sample.decode(name, "replace") != text
    }
    if best != "cp1252" and scores[best] < max([MIN_CONFIDENCE, *rival_scores.values()]):
        options = " or ".join(format_option("encoding", name) for name in [best, *rival_scores][:3])
        raise InputError(
            f"{path} has too little non-ASCII text to determine its encoding; pass the encoding, such as {options}",
            code="ambiguous_input",
        )
    return best


def create_binary_file_error(path: Path) -> InputError:
    """Return the error for a file that is not text."""
    return InputError(
        f"{path} is not a text table; save it as CSV in UTF-8, Parquet or xlsx, "
        f"or name its encoding with the {format_option('encoding')} option",
        code="unsupported_file_type",
    )
