"""Parsing of single cells. HTTP requests, data frames and files all use these parsers."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from datetime import date, time, timedelta
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from demur.table.parsing.categories import CategoryMatcher
from demur.table.parsing.dates import parse_date_candidates, parse_numeric_date, to_epoch_days
from demur.table.parsing.durations import parse_duration
from demur.table.parsing.normalization import (
    MISSING_SPELLINGS,
    CellError,
    check_cell_length,
    format_cell,
    normalize_key,
    to_text,
)
from demur.table.parsing.numbers import FLOAT32_MAX, PADDED_DASH_PATTERN, parse_formatted_number
from demur.table.parsing.units import SECONDS_PER_UNIT, compute_unit_key
from demur.table.schema import Column, DecimalSeparator

type CellParser = Callable[[object], float]
"""Returns a cell's parsed value, or raises CellError."""

UNKNOWN_CLASS = -1
NO_LABEL = -2

_PLAIN_NUMBER_PATTERN = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?")


def create_cell_parser(column: Column, decimal: DecimalSeparator | None = None) -> CellParser:
    """Return the parser for `column`. If `decimal` is None, `1.234` has a decimal point and `1,234` is an error."""
    if column.kind == "number":
        parse_cell = _create_number_parser(column, decimal)
    elif column.kind == "date":
        parse_cell = _create_date_parser(column)
    else:
        parse_cell = CategoryMatcher(column.categories).find_index

    def parse_required_cell(cell: object) -> float:
        if math.isnan(value := parse_cell(cell)):
            raise CellError("this model does not accept a missing value; pass a value")
        return value

    return parse_required_cell if column.required else parse_cell


def create_label_parser(classes: tuple[str, ...]) -> Callable[[object], int]:
    """Return a function that maps a cell to its index in `classes`, `UNKNOWN_CLASS` or `NO_LABEL`."""
    find_index = CategoryMatcher(classes).find_index

    def parse_label(cell: object) -> int:
        try:
            index = find_index(cell)
        except CellError:
            return UNKNOWN_CLASS
        return NO_LABEL if math.isnan(index) else int(index)

    return parse_label


def parse_factorized_cells(
    parse_cell: CellParser, unique_cells: Collection[object], codes: NDArray[np.intp], row_indices: NDArray[np.intp]
) -> tuple[NDArray[np.float64], Iterator[tuple[int, str]]]:
    """Parse each of `unique_cells` once, and expand the results to rows.

    Args:
        parse_cell: The column's parser.
        unique_cells: The cells to parse.
        codes: (row_count,) each row's index in `unique_cells`.
        row_indices: (row_count,) the index to report for each row.

    Returns:
        The values (row_count,), with NaN for an invalid cell, and a lazy (row index, message) per invalid cell.
    """
    unique_values = np.full(len(unique_cells), np.nan)
    messages = {}
    for code, cell in enumerate(unique_cells):
        try:
            unique_values[code] = parse_cell(cell)
        except CellError as error:
            messages[code] = str(error)
    invalid_indices = np.flatnonzero(np.isin(codes, list(messages))) if messages else ()
    return unique_values[codes], ((int(row_indices[index]), messages[codes[index]]) for index in invalid_indices)


def get_unit_seconds(column: Column) -> float:
    """Return the seconds in one unit of a number column, for converting a typed duration."""
    return SECONDS_PER_UNIT.get(compute_unit_key(column.unit), 1) if column.unit else 1


def _create_number_parser(column: Column, decimal: DecimalSeparator | None) -> CellParser:
    def parse_number(cell: object) -> float:
        if (type(cell) is float or type(cell) is int) and -FLOAT32_MAX <= cell <= FLOAT32_MAX:
            return cell
        if cell is None:
            return math.nan
        if isinstance(cell, str | bytes) or (column.clock_format and isinstance(cell, time)):
            value = _parse_number_text(to_text(cell), column, decimal)
        elif isinstance(cell, int | float | np.integer | np.floating | Decimal) and not isinstance(cell, bool):
            value = math.inf if isinstance(cell, int) and abs(cell) > FLOAT32_MAX else float(cell)
        elif isinstance(cell, timedelta):
            value = cell.total_seconds() / get_unit_seconds(column)
        else:
            raise CellError(f"expected a number, got {format_cell(cell)}")
        if abs(value) > FLOAT32_MAX:
            raise CellError(f"expected a finite number within ±{FLOAT32_MAX:.1e}, got {format_cell(cell)}")
        return value

    return parse_number


def _parse_number_text(text: str, column: Column, decimal: DecimalSeparator | None) -> float:
    if decimal != "comma" and _PLAIN_NUMBER_PATTERN.fullmatch(text):
        return float(text)
    if column.clock_format and (seconds := parse_duration(text, column.clock_format)) is not None:
        return seconds
    if (number := parse_formatted_number(text, column.unit)) is None:
        check_cell_length(text)
        if (key := normalize_key(text)) in MISSING_SPELLINGS:
            is_zero = column.zero_dashes == "all" or (
                column.zero_dashes == "padded" and PADDED_DASH_PATTERN.fullmatch(text)
            )
            return 0.0 if is_zero and key == "-" else math.nan
        if column.clock_format:
            raise CellError(f"expected a time or duration such as 1:30:00, got {format_cell(text)}")
        raise CellError(f"expected a number, got {format_cell(text)}")
    if decimal and decimal not in number.candidates:
        raise CellError(f"expected a number with the table's decimal {decimal}, got {format_cell(text)}")
    if not decimal and "," in text and len(set(number.candidates.values())) > 1:
        raise CellError(f"the comma in {format_cell(text)} may separate decimals or thousands; pass a plain number")
    value = number.candidates[decimal or next(iter(number.candidates))]
    if number.unit is None or number.unit == column.unit:
        return value
    if column.unit is None and number.unit == "%":
        # Shifting the decimal exponent of 7.25 gives the same float as the literal 0.0725. Division may not.
        return float(Decimal(repr(value)).scaleb(-2)) if column.is_fraction else value
    if compute_unit_key(number.unit) == compute_unit_key(column.unit) if column.unit else number.has_symbol:
        return value
    raise CellError(f"expected a number{f' in {column.unit}' if column.unit else ''}, got {format_cell(text)}")


def _create_date_parser(column: Column) -> CellParser:
    date_order, century_start = column.date_order, column.century_start

    def parse_date(cell: object) -> float:
        if isinstance(cell, date):
            return to_epoch_days(cell)
        text = to_text(cell)
        if not (candidates := parse_date_candidates(text, century_start)):
            check_cell_length(text)
            if (epoch_days := parse_numeric_date(text)) is not None:
                return epoch_days
            if normalize_key(text) in MISSING_SPELLINGS:
                return math.nan
            raise CellError(f"expected a date such as 2024-01-31, got {format_cell(cell)}")
        if date_order and date_order not in candidates:
            raise CellError(
                f"expected a date with the {'day' if date_order == 'dmy' else 'month'} first, got {format_cell(cell)}"
            )
        if not date_order and len(set(candidates.values())) > 1:
            raise CellError(f"{format_cell(cell)} may be day first or month first; use the format YYYY-MM-DD")
        return candidates[date_order or next(iter(candidates))]

    return parse_date
