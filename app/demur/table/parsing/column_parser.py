"""Parsing of whole columns: vectorized for plain cells, and with the cell parser for each distinct other cell."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.table.parsing.cell_parsers import CellParser, create_cell_parser, get_unit_seconds, parse_factorized_cells
from demur.table.parsing.dates import to_epoch_days
from demur.table.parsing.normalization import (
    MAX_CELL_LENGTH,
    MISSING_SPELLINGS,
    CellError,
    format_cell,
    normalize_key,
    replace_surrogates,
    to_text,
)
from demur.table.parsing.numbers import FLOAT32_MAX
from demur.table.parsing.sentinels import SentinelMasker
from demur.table.schema import Column, DecimalSeparator

MICROSECONDS_PER_DAY = 24 * 60 * 60 * 1e6
# The number of cells sampled from each column of each chunk.
DETECTION_SAMPLE_SIZE = 64

# Polars' date parser is lenient about field widths, so it gets only the cells that match this pattern.
_ISO_DATE_PATTERN = r"^[12][0-9]{3}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9]{2}:[0-5][0-9](\.[0-9]{1,6})?)?$"


def parse_column(
    cells: pl.Series, column: Column, decimal: DecimalSeparator | None, parse_cell: CellParser | None = None
) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Return the values (row_count,), with NaN for an invalid cell, and the error messages by row index.

    `parse_cell` is `create_cell_parser(column, decimal)`, for a caller that has cached it.
    """
    if column.kind == "number":
        values = parse_plain_numbers(cells, decimal)
        if cells.dtype == pl.Duration:
            values = values / get_unit_seconds(column)
    else:
        values = _parse_plain_dates(cells) if column.kind == "date" else np.full(len(cells), np.nan)
    unparsed_rows = np.flatnonzero(np.isnan(values))
    errors = {}
    if len(unparsed_rows):
        unique_cells, codes = factorize_cells(
            cells if len(unparsed_rows) == len(cells) else cells.gather(unparsed_rows)
        )
        values[unparsed_rows], cell_errors = parse_factorized_cells(
            parse_cell or create_cell_parser(column, decimal), unique_cells, codes, unparsed_rows
        )
        errors = dict(cell_errors)
    return SentinelMasker([column]).mask_values(values[:, None])[:, 0] if column.sentinels else values, errors


def parse_labels(cells: pl.Series, parse_label: Callable[[object], int]) -> NDArray[np.int64]:
    """Apply a parser from `create_label_parser` to a column, once per distinct cell. Returns (row_count,)."""
    unique_cells, codes = factorize_cells(cells)
    return np.fromiter(map(parse_label, unique_cells), np.int64)[codes]


def factorize_cells(cells: pl.Series) -> tuple[Sequence[object], NDArray[np.intp]]:
    """Return the distinct cells, and each row's index among them. Object and nested cells are not deduplicated."""
    if cells.dtype == pl.Object or cells.dtype.is_nested():
        return cells.to_list(), np.arange(len(cells))
    if has_text_dtype(cells):
        cells = cells.cast(pl.String)
        unique_cells = cells.drop_nulls().unique(maintain_order=True)
        codes = cells.cast(pl.Enum(unique_cells)).to_physical().cast(pl.Int64).fill_null(len(unique_cells)).to_numpy()
        return [*unique_cells.to_list(), *([None] if cells.has_nulls() else [])], codes
    if cells.dtype == pl.Null:
        return [None], np.zeros(len(cells), np.intp)
    if cells.dtype in (pl.Date, pl.Datetime):
        cells = _clip_to_python_range(cells)
    unique_cells = cells.unique().sort()
    codes = cells.rank("dense").fill_null(0).cast(pl.Int64).to_numpy() - (not cells.has_nulls())
    # As a Python float, the float32 category 0.1 would print as 0.10000000149.
    return list(unique_cells.to_numpy()) if cells.dtype == pl.Float32 else unique_cells.to_list(), codes


def _clip_to_python_range(cells: pl.Series) -> pl.Series:
    """Keep typed dates within the years 1 to 9999 in any time zone, so that they convert to Python objects."""
    microseconds = cells.dt.epoch("us")
    low, high = (round(to_epoch_days(limit) * MICROSECONDS_PER_DAY) for limit in (date(1, 1, 2), date(9999, 12, 31)))
    if microseconds.is_between(low, high).all():
        return cells
    return microseconds.clip(low, high).cast(pl.Datetime("us")).cast(cells.dtype)


def count_spellings(cells: pl.Series) -> Counter[str]:
    """Count the cells by their text, skipping those that are too long or that `to_text` rejects."""
    unique_cells, codes = factorize_cells(cells)
    spelling_counts: Counter[str] = Counter()
    for cell, count in zip(unique_cells, np.bincount(codes, minlength=len(unique_cells)).tolist(), strict=True):
        with suppress(CellError):
            if len(text := to_text(cell)) <= MAX_CELL_LENGTH:
                spelling_counts[replace_surrogates(text)] += count
    return spelling_counts


def sample_cells(cells: pl.Series, sample_size: int = DETECTION_SAMPLE_SIZE) -> list[Any]:
    """Return at most `sample_size` evenly spaced cells."""
    return cells.gather_every(len(cells) // sample_size + 1).to_list()


def sample_texts(cells: pl.Series) -> list[str]:
    """Return the text of a sample of the non-missing cells, so that a sparse column still shows its type."""
    if cells.dtype == pl.Object:
        cells = pl.Series(list(map(to_safe_text, cells.to_list())), dtype=pl.String)
    cells = cells.drop_nulls().drop_nans() if cells.dtype.is_float() else cells.drop_nulls()
    if has_text_dtype(cells):
        cells = cells.cast(pl.String)
        cells = cells.filter(~cells.str.strip_chars().str.to_lowercase().is_in(sorted(MISSING_SPELLINGS)))
    return [text for text in map(to_safe_text, sample_cells(cells)) if normalize_key(text) not in MISSING_SPELLINGS]


def cast_plain_numbers(cells: pl.Series) -> pl.Series | None:
    """Return `cells` as floats if all are strings that are blank, NA, or numbers without grouping, comma or unit."""
    if cells.dtype != pl.String:
        return None
    numbers = cells.cast(pl.Float64, strict=False)
    invalid_count = numbers.null_count() - cells.null_count()
    return None if invalid_count and invalid_count > cells.is_in(["", "NA"]).sum() else numbers


def has_categorical_dtype(cells: pl.Series) -> bool:
    """Return whether the source declares the column to be categories."""
    return cells.dtype in (pl.Categorical, pl.Enum)


def has_text_dtype(cells: pl.Series) -> bool:
    """Return whether the column's dtype stores strings."""
    return cells.dtype in (pl.String, pl.Categorical, pl.Enum)


def select_text_cells(cells: pl.Series) -> pl.Series:
    """Return the cells that are strings, which are the only ones that depend on a locale."""
    if cells.dtype == pl.Object:
        return pl.Series([to_safe_text(cell) for cell in cells.to_list() if isinstance(cell, str)], dtype=pl.String)
    return cells.cast(pl.String).drop_nulls() if has_text_dtype(cells) else pl.Series(dtype=pl.String)


def to_safe_text(cell: object) -> str:
    """Convert any cell to text that is encodable as UTF-8, without raising CellError."""
    try:
        return replace_surrogates(to_text(cell))
    except CellError:
        return format_cell(cell)


def parse_plain_numbers(cells: pl.Series, decimal: DecimalSeparator | None) -> NDArray[np.float64]:
    """Parse the cells that are finite numbers without a unit or grouping. Returns (row_count,), NaN elsewhere."""
    if cells.dtype == pl.String:
        if decimal == "comma":
            cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        numbers = cells.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            numbers = cells.str.strip_chars(" ").cast(pl.Float64, strict=False)
    elif cells.dtype == pl.Duration:
        return np.asarray(cells.dt.total_microseconds().to_numpy() / 1e6)
    elif cells.dtype.is_numeric():
        numbers = cells.cast(pl.Float64)
    else:
        return np.full(len(cells), np.nan)
    values = numbers.to_numpy()
    return np.where(np.abs(values) <= FLOAT32_MAX, values, np.nan)


def _parse_plain_dates(cells: pl.Series) -> NDArray[np.float64]:
    """Parse typed dates, and ISO 8601 strings without a time zone, to epoch days. Other cells give NaN."""
    if cells.dtype == pl.String:
        is_iso_date = cells.str.contains(_ISO_DATE_PATTERN).fill_null(False)
        text = cells.set(~is_iso_date, None).str.replace(" ", "T", literal=True)
        text = text.zip_with(text.str.len_bytes().fill_null(0) > len("2024-01-31"), text + "T00:00:00")
        cells = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", strict=False)
    if cells.dtype not in (pl.Date, pl.Datetime):
        return np.full(len(cells), np.nan)
    return np.asarray(cells.dt.epoch("us").to_numpy() / MICROSECONDS_PER_DAY)
