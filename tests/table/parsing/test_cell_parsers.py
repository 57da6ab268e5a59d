import math

import pytest

from demur.table.parsing.cell_parsers import NO_LABEL, UNKNOWN_CLASS, create_label_parser
from demur.table.parsing.row_parser import RowParser
from demur.table.schema import UNKNOWN_CATEGORY
from table.sample_tables import assert_input_error, create_single_column_schema


def parse_cell(cell, kind="number", **column_fields):
    return RowParser(create_single_column_schema(kind, **column_fields)).parse_rows([{"x": cell}])[0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" 12 ", 12),
        ("1.234", 1.234),
        ("1,5", 1.5),
        ("$1,234", 1234),
        ("-$1,234.50", -1234.5),
        ("1.234,5 €", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("1,23,456.5", 123456.5),
        ("(12.5)", -12.5),
        ("12.5-", -12.5),
        ("\u22123", -3),
        ("\uff11\uff12", 12),
        ("1.5E+3", 1500),
        ("7.25%", 7.25),
    ],
)
def test_formatted_number_is_parsed(text, expected):
    assert parse_cell(text) == expected


@pytest.mark.parametrize(
    "cell",
    ["forty", "1,234", "12 kg", "1_000", "1-2", "--1", "inf", "NaN", "1e39", 1e39, math.nan, 10**400, True, [1], {}],
    ids=lambda cell: str(cell)[:12],
)
def test_invalid_or_non_finite_number_is_rejected(cell):
    with assert_input_error("invalid_row", 'row 0, column "x"'):
        parse_cell(cell)


def test_percentage_uses_training_scale():
    assert parse_cell("7.25%", is_fraction=True) == 0.0725
    assert parse_cell("0.5%", unit="%", is_fraction=True) == 0.5


def test_other_currency_is_rejected():
    assert parse_cell("USD 5", unit="$") == 5
    with assert_input_error("invalid_row", r"\$.*5 €"):
        parse_cell("5 €", unit="$")


@pytest.mark.parametrize(
    ("cell", "index"),
    [(1, 0), (1.0, 0), ("1.0", 0), (7, 1), ("red ", 2), ("RED.", 2), ("Zu\u0308rich", 3), ("blue", UNKNOWN_CATEGORY)],
)
def test_category_spelling_variants_match(cell, index):
    assert parse_cell(cell, "category", categories=("1", "007", "Red", "Zürich")) == index


def test_numeric_code_matches_by_value_only_if_unambiguous():
    indices = [parse_cell(cell, "category", categories=("012", "12")) for cell in ["012", "12", 12, "12.0", "0012"]]
    assert indices == [0, 1, 1, 1, UNKNOWN_CATEGORY]


def test_letter_grade_does_not_match_boolean():
    assert parse_cell("no", "category", categories=("A", "F", "T")) == UNKNOWN_CATEGORY


@pytest.mark.parametrize(
    "text",
    ["2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24", "Wed, January 31st, 2024", "20240131"],
)
def test_unambiguous_date_needs_no_date_order(text):
    assert parse_cell(text, "date") == parse_cell("2024-01-31", "date") == 19753


@pytest.mark.parametrize("text", ["1970-01-01T18:00:00Z", "1970-01-01 20:00+02:00", "1/1/1970 6:00 PM"])
def test_time_is_fraction_of_utc_day(text):
    assert parse_cell(text, "date") == 0.75


def test_ambiguous_date_requires_stored_date_order():
    assert parse_cell("02/01/1970", "date", date_order="dmy") == 1
    assert parse_cell("02/01/1970", "date", date_order="mdy") == 31
    with assert_input_error("invalid_row", "02/01/1970"):
        parse_cell("02/01/1970", "date")


def test_required_column_rejects_null():
    assert parse_cell(1, required=True) == 1
    with assert_input_error("invalid_row", "missing value"):
        parse_cell(None, required=True)


def test_label_parser_distinguishes_unknown_class_from_missing_label(schema):
    labels = map(create_label_parser(schema.classes), ["Stayed ", "left", "moved", ["left"], None, "", math.nan])
    assert list(labels) == [1, 0, UNKNOWN_CLASS, UNKNOWN_CLASS, NO_LABEL, NO_LABEL, NO_LABEL]
