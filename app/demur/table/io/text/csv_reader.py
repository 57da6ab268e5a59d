"""The CSV and TSV reader. Polars parses well-formed blocks, and the csv module locates malformed lines in the rest."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import get_args

import clevercsv
import polars as pl

from demur.errors import InputError
from demur.table.io.base import MAX_COLUMNS, WHOLE_TABLE, Chunk, Table, check_column_count, check_table_size
from demur.table.io.header_detection import (
    HEADER_SEARCH_ROWS,
    count_expected_names,
    find_header_index,
    normalize_column_names,
)
from demur.table.io.row_filter import RowFilter, create_block, get_row_errors
from demur.table.io.text.csv_records import Record, RecordSplitter
from demur.table.io.text.line_reader import LineReader, create_binary_file_error
from demur.table.parsing.locale_detection import DEFAULT_POINT_AMBIGUITIES, Ambiguity

# In order of preference. A single-column table has the first that does not occur in it.
DELIMITERS = (",", "\t", ";", "|")
# clevercsv takes time quadratic in a cell's length, so it gets a bounded sample.
DIALECT_SAMPLE_LINE_COUNT, DIALECT_SAMPLE_LINE_LENGTH = 30, 1_000

# A comma delimiter implies a decimal point. A semicolon is used with both decimal separators.
_POINT_AMBIGUITIES: dict[str, frozenset[Ambiguity]] = {",": frozenset(get_args(Ambiguity)), ";": frozenset()}
# The default header of R's write.table, whose delimiter is a space.
_R_HEADER_PATTERN = re.compile(r'"[^"]*"( "[^"]*")+')
# The line below the header of sqlcmd, sqlite3 and other fixed-width output. It marks the columns.
_COLUMN_RULE_PATTERN = re.compile(r"-+( +-+)+ *")
# The rules and row counts of psql, mysql and sqlcmd, and Markdown's code fence.
_DECORATION_PATTERN = re.compile(r"[-+=]{3}[-+= ]*|\([0-9]+ rows?( affected)?\)|[0-9]+ rows? in set.*|```\w*")


@dataclass(frozen=True)
class _Layout:
    """The result of splitting the first lines of a file with one delimiter."""

    delimiter: str
    header: list[str]
    header_end_line: int
    expected_name_count: int
    consistency: float
    """The fraction of rows that have the header's width."""


def open_csv_table(reader: LineReader, expected_names: Sequence[str], chunk_size: int) -> Table:
    """Detect the delimiter, and the header with the most `expected_names`. A chunk has up to `chunk_size` rows."""
    lines = reader.read_lines(HEADER_SEARCH_ROWS)
    if not any(map(str.strip, lines)):
        raise InputError("the file is empty; expected a header and rows", code="empty_table")
    if "\0" in lines[0]:
        raise create_binary_file_error(reader.path)
    column_starts = _find_fixed_width_columns(lines)

    def read_lines(line_count: int) -> list[str]:
        return _convert_fixed_width(reader.read_lines(line_count), column_starts)

    # A fixed-width line is one record. Any other record may continue past the lines that have been read.
    read_continuation = _read_no_lines if column_starts else read_lines
    original_lines, lines = lines, _convert_fixed_width(lines, column_starts)
    layout = _detect_layout(lines, expected_names, read_continuation)
    check_column_count(len(layout.header))
    check_table_size(row_count=reader.line_count - 1, column_count=len(layout.header))
    reader.unread_lines(original_lines[layout.header_end_line :])
    # psql and mysql pad their cells to the width of the column.
    is_padded = layout.delimiter == "|" and any(map(_DECORATION_PATTERN.fullmatch, lines))

    def read_blocks() -> Iterator[pl.DataFrame]:
        position = 0
        while block_lines := read_lines(max(chunk_size, HEADER_SEARCH_ROWS)):
            frame, errors = _parse_block_fast(block_lines, layout), None
            if frame is None:
                splitter = RecordSplitter(block_lines, layout.delimiter, len(layout.header), read_continuation)
                records = list(splitter.split_records())
                reader.unread_lines(block_lines[records[-1].end_line :])
                frame, errors = _transpose_records(records, len(layout.header))
            if is_padded:
                frame = frame.select(pl.all().str.strip_chars(" "))
            yield create_block(frame, range(position, position := position + frame.height), errors or ())

    def read_chunks(column_indices: list[int]) -> Iterator[Chunk]:
        for block in RowFilter(layout.header, expected_names).filter_blocks(read_blocks(), chunk_size):
            columns = [block.to_series(index) for index in column_indices]
            if chunk_size >= WHOLE_TABLE:
                columns = [cells.rechunk() for cells in columns]
            yield Chunk(columns, block.height, reader.progress, get_row_errors(block))

    return Table(
        normalize_column_names(layout.header),
        read_chunks,
        _POINT_AMBIGUITIES.get(layout.delimiter, DEFAULT_POINT_AMBIGUITIES),
    )


def _find_fixed_width_columns(lines: list[str]) -> list[int]:
    """Return the character offset of each column if the file has fixed-width columns, and otherwise nothing."""
    for header, line in pairwise(lines):
        if _COLUMN_RULE_PATTERN.fullmatch(line) and not any(delimiter in header for delimiter in DELIMITERS):
            starts = [match.start() for match in re.finditer("-+", line)]
            if len(header[starts[-1] :].split()) and len(starts) <= MAX_COLUMNS:
                return starts
    return []


def _convert_fixed_width(lines: list[str], column_starts: list[int]) -> list[str]:
    """Convert lines with the columns `column_starts` to TSV. Without columns, return them unchanged."""
    if not column_starts:
        return lines
    spans = list(pairwise([*column_starts, None]))
    return [
        "" if _DECORATION_PATTERN.fullmatch(line) else "\t".join(line[start:stop].strip() for start, stop in spans)
        for line in lines
    ]


def _read_no_lines(line_count: int) -> list[str]:
    return []


def _detect_layout(lines: list[str], expected_names: Sequence[str], read_lines: Callable[[int], list[str]]) -> _Layout:
    delimiters = (" ",) if _R_HEADER_PATTERN.fullmatch(lines[0]) else DELIMITERS
    layouts = [_split_header(lines, delimiter, expected_names, read_lines) for delimiter in delimiters]
    most_names = max(layout.expected_name_count for layout in layouts)
    layouts = [layout for layout in layouts if layout.expected_name_count == most_names]
    # A single-column table has no delimiter for clevercsv to detect.
    candidates = {layout.delimiter: layout for layout in layouts if len(layout.header) > 1 and layout.consistency}
    if len(candidates) > 1:
        sample = "\n".join(line[:DIALECT_SAMPLE_LINE_LENGTH] for line in lines[:DIALECT_SAMPLE_LINE_COUNT])
        dialect = clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=candidates, method="consistency")
        if dialect and dialect.delimiter in candidates:
            return candidates[dialect.delimiter]
    return max(candidates.values() or layouts, key=lambda layout: layout.consistency)


def _split_header(
    lines: list[str], delimiter: str, expected_names: Sequence[str], read_lines: Callable[[int], list[str]]
) -> _Layout:
    # The first line is checked before the others are split, so that a very wide table is rejected quickly.
    check_column_count(len(next(RecordSplitter(lines[:1], delimiter, None, _read_no_lines).split_records()).fields))
    records = list(islice(RecordSplitter(lines, delimiter, None, read_lines).split_records(), HEADER_SEARCH_ROWS))
    index = find_header_index([record.fields for record in records], expected_names)
    header, end_line = records[index].fields, records[index].end_line
    rows = [record.fields for record in records[index + 1 :] if any(record.fields) and not _is_decoration(record)]
    has_row_names = _has_row_names(header, rows, delimiter, lines[end_line:])
    resized_header = ["", *header] if has_row_names else _resize_header(header, rows)
    consistency = sum(len(fields) == len(resized_header) for fields in rows) / max(1, len(rows))
    return _Layout(delimiter, resized_header, end_line, count_expected_names(header, expected_names), consistency)


def _resize_header(header: list[str], rows: list[list[str]]) -> list[str]:
    """Pad or truncate `header` to the most frequent field count, if they differ only by trailing delimiters."""
    field_count = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    common_count = min(field_count, len(header))
    if any("".join(fields[common_count:]).strip() for fields in (header, *rows)):
        return header
    return header[:field_count] + [""] * (field_count - len(header))


def _has_row_names(header: list[str], rows: list[list[str]], delimiter: str, row_lines: list[str]) -> bool:
    """Return whether each row starts with a unique name that has no header cell, as R's write.table writes them."""
    if not rows or any(len(fields) != len(header) + 1 for fields in rows):
        return False
    names = [fields[0] for fields in rows]
    is_default = row_lines[0].startswith('"') and all(map(str.isdigit, names))
    # An unquoted decimal comma or a trailing delimiter adds a field too, and is excluded by R's quoted row numbers.
    has_other_cause = delimiter == "," or not any(fields[-1].strip() for fields in rows)
    return (is_default or not has_other_cause) and len(set(names)) == len(rows)


def _is_decoration(record: Record) -> bool:
    return len(record.fields) == 1 and bool(_DECORATION_PATTERN.fullmatch(record.fields[0]))


def _parse_block_fast(lines: list[str], layout: _Layout) -> pl.DataFrame | None:
    """Return the cells of `lines`, or None unless each line is one record with the right field count."""
    data, delimiter = ("\n".join(lines) + "\n").encode(), layout.delimiter
    has_quotes = b'"' in data
    if has_quotes and (data.count(b'"') % 2 or f'{delimiter} "'.encode() in data or b'\\"' in data):
        return None
    if len(layout.header) == 1 and _DECORATION_PATTERN.fullmatch(next(filter(None, reversed(lines)), "")):
        return None
    dtypes = {str(index): pl.String for index in range(len(layout.header))}
    try:
        frame = pl.read_csv(data, has_header=False, separator=delimiter, schema=dtypes)
    except pl.exceptions.PolarsError:
        return None
    if frame.height != len(lines):
        return None
    # Polars pads a short line with nulls, so if the last column has a null, count the delimiters.
    if frame.to_series(-1).has_nulls():
        quoted_count = (
            sum(cells.str.count_matches(delimiter, literal=True).sum() for cells in frame) if has_quotes else 0
        )
        if data.count(delimiter.encode()) - quoted_count != frame.height * (frame.width - 1):
            return None
    return frame


def _transpose_records(records: list[Record], field_count: int) -> tuple[pl.DataFrame, list[str | None]]:
    """Return the cells of `records`, and for each row an error message if it is malformed."""
    rows, errors = [], []
    for record in records:
        fields, error = record.fields, record.error
        if _is_decoration(record) and (field_count > 1 or fields[0].startswith("(")):
            continue
        if len(fields) != field_count:
            if any(map(str.strip, fields)):
                error = error or f"expected {field_count} fields, got {len(fields)}; check delimiters and quotes"
            fields = (fields + [""] * field_count)[:field_count]
        rows.append(fields)
        errors.append(error)
    columns = zip(*rows, strict=True) if rows else [()] * field_count
    frame = pl.DataFrame({str(index): pl.Series(cells, dtype=pl.String) for index, cells in enumerate(columns)})
    return frame.select(pl.all().replace("", None)), errors
