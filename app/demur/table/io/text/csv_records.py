"""Splitting of lines into records, for the quoting styles of RFC 4180, R and Spark."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from demur.errors import TooLargeError
from demur.table.io.base import MAX_CHUNK_BYTES
from demur.table.io.header_detection import HEADER_SEARCH_ROWS, is_number, is_text, strip_cells
from demur.table.parsing.normalization import format_cell

# The length of a few books. It bounds the search for a closing quote.
MAX_MULTILINE_ROW_LENGTH = 2_000_000

UNCLOSED_QUOTE_MESSAGE = 'a quote (") opens a cell and is not closed; remove it, or double it inside a quoted cell'

_BACKSLASH_ESCAPE_PATTERN = re.compile(r'\\[\\"]')
_RFC_ESCAPES = {"\\\\": "\\", '\\"': '""'}

# The default of 131,072 characters is below the limit on a row. The setting is global, so it is never lowered.
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_CHUNK_BYTES))


@dataclass(frozen=True)
class Record:
    """The fields of one or more lines."""

    fields: list[str]
    end_line: int
    """The index of the next line."""
    error: str | None = None


class RecordSplitter:
    """Splits lines into records. A quote that does not open a quoted cell affects only its own line.

    Args:
        lines: Lines without terminators. The list is extended if its last record continues past it.
        delimiter: The field delimiter.
        field_count: The number of fields in a valid record, or None above the header.
        read_lines: Takes a line count, and returns the lines after `lines`.
    """

    def __init__(
        self, lines: list[str], delimiter: str, field_count: int | None, read_lines: Callable[[int], list[str]]
    ) -> None:
        self._lines, self._delimiter, self._field_count, self._read_lines = lines, delimiter, field_count, read_lines
        self._scanned_line = 0
        """The last line that the search for a closing quote has reached."""

    def split_records(self) -> Iterator[Record]:
        """Yield the records that start in the original `lines`."""
        start, stop, single_line_stop = 0, len(self._lines), 0
        while start < stop:
            if '"' not in (line := self._lines[start]):
                record = Record(line.split(self._delimiter), start + 1)
            elif (quoted_record := self._split_quoted(start, allow_multiline=start >= single_line_stop)) is not None:
                record = quoted_record
            else:
                record = self._split_malformed(start)
                # The lines of a failed search are not searched again, which keeps the time linear.
                single_line_stop = self._scanned_line
            start = record.end_line
            yield record

    def _split_quoted(self, start: int, *, allow_multiline: bool) -> Record | None:
        """Return the valid record at `start`, with quotes that are doubled or else escaped with a backslash."""
        for has_backslash_escapes in (False, True):
            reader = csv.reader(
                self._iterate_lines(start, allow_multiline, has_backslash_escapes),
                delimiter=self._delimiter,
                skipinitialspace=f'{self._delimiter} "' in self._lines[start],
                strict=True,
            )
            try:
                fields = next(reader)
            except csv.Error:
                continue
            stop = start + reader.line_num
            if self._field_count in (None, len(fields)) and not self._are_separate_rows(start, stop, len(fields)):
                return Record(fields, stop)
        return None

    def _iterate_lines(self, start: int, allow_multiline: bool, has_backslash_escapes: bool) -> Iterator[str]:
        index, length = start, 0
        while index < len(self._lines):
            line = self._lines[index]
            self._scanned_line = max(self._scanned_line, index)
            if has_backslash_escapes:
                line = _BACKSLASH_ESCAPE_PATTERN.sub(lambda match: _RFC_ESCAPES[match[0]], line)
            yield line + "\n"
            index, length = index + 1, length + len(line) + 1
            if not allow_multiline or (index - start == HEADER_SEARCH_ROWS and self._are_separate_rows(start, index)):
                return
            if length > MAX_MULTILINE_ROW_LENGTH and index - start > 1:
                if self._field_count is None or self._are_separate_rows(start, index):
                    return
                raise TooLargeError(
                    f"a quoted cell with line breaks exceeds the limit of {MAX_MULTILINE_ROW_LENGTH:,} characters, "
                    f"from the line {format_cell(self._lines[start])}; shorten it, or close its quote"
                )
            if index == len(self._lines):
                self._lines += self._read_lines(HEADER_SEARCH_ROWS)

    def _are_separate_rows(self, start: int, stop: int, field_count: int | None = None) -> bool:
        """Return whether lines that a quoted cell would join are rows, the first of which has a stray quote."""
        if stop - start < 2:
            return False
        first_cells = strip_cells(self._split_leniently("".join(self._lines[start].rsplit('"', 1))))
        field_count = field_count or self._field_count or len(self._split_leniently(self._lines[max(0, start - 1)]))
        if len(first_cells) != field_count or field_count < 2:
            return False
        rows = [
            strip_cells(self._split_leniently(line.replace('"', "") if line.count('"') % 2 else line))
            for line in self._lines[start + 1 : min(stop, start + HEADER_SEARCH_ROWS)]
            if line
        ]
        rows_of_width = [cells for cells in rows if len(cells) == len(first_cells)]
        # A line of prose can have as many commas as a row, so its numbers must be in the same columns too.
        number_indices = [index for index, cell in enumerate(first_cells) if is_number(cell)]
        may_be_header = self._field_count is None and not number_indices
        similar_rows = [cells for cells in rows_of_width if may_be_header or _have_same_types(first_cells, cells)]
        has_evidence = (
            self._delimiter == "\t"
            or any(is_number(cells[index]) for cells in similar_rows for index in number_indices)
            or (not number_indices and len(similar_rows) > 1)
        )
        return has_evidence and len(similar_rows) >= max(1, len(rows) / 2)

    def _split_malformed(self, start: int) -> Record:
        line = self._lines[start]
        literal_fields = line.split(self._delimiter)
        # Lenient parsing accepts text after a closing quote. An open quote consumes the second, empty line.
        reader = csv.reader([line, ""], delimiter=self._delimiter, skipinitialspace=f'{self._delimiter} "' in line)
        fields = next(reader)
        is_closed = reader.line_num == 1
        # Many programs write TSV without any quoting.
        if self._delimiter == "\t" and not (is_closed and len(fields) == self._field_count):
            return Record(literal_fields, start + 1)
        return Record(fields, start + 1) if is_closed else Record(literal_fields, start + 1, UNCLOSED_QUOTE_MESSAGE)

    def _split_leniently(self, line: str) -> list[str]:
        return next(csv.reader([line], delimiter=self._delimiter))


def _have_same_types(first_cells: Sequence[str], second_cells: Sequence[str]) -> bool:
    """Return whether no column has a number in one row and text in the other."""
    return not any(
        (is_number(first) and is_text(second)) or (is_text(first) and is_number(second))
        for first, second in zip(first_cells, second_cells, strict=True)
    )
