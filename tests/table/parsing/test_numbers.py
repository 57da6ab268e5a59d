# ruff: noqa: RUF001 (the Cyrillic letters are intended)
import math
from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from demur.table.parsing.row_parser import RowParser
from table.sample_tables import (
    AMOUNTS,
    ROW_COUNT,
    assert_input_error,
    create_single_column_schema,
    cycle_cells,
    infer_column,
    infer_parser,
    parse_table,
)

TEMPLATES = [
    *("Rs. {}", "Rs.{}/-", "HK${}", "NZ$ {}", "CNY {}", "MXN{}", "₱{}", "₦{}", "R {}", "RM{}", "S/ {}", "Ugx {}"),
    *("{} kr.", "{}₫", "{} руб.", "{}円", "${} USD", "US $ {}", "{} sq ft", "{} sq. ft.", "${}/mo", "{} €/m²"),
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_amounts_with_currency_or_unit_give_number_column(template):
    amounts = cycle_cells(*AMOUNTS[:30])
    column, values = infer_column([template.format(f"{amount:,.2f}") for amount in amounts])
    assert (column.kind, values.tolist()) == ("number", amounts)


@pytest.mark.parametrize("template", ["Rs. {}", "CNY {}", "R {}", "RM{}", "{} kr.", "CHF {}.-", "kr {},-"])
def test_few_whole_amounts_with_currency_give_number_column(template):
    assert infer_column(cycle_cells(*map(template.format, (5, 20, 150))))[1].tolist() == cycle_cells(5, 20, 150)


def test_unknown_prefix_applies_to_amounts_without_grouping():
    amounts = cycle_cells(950, *range(1000, 1030))
    assert infer_column([f"Tsh {amount:,}" for amount in amounts], decimal="point")[1].tolist() == amounts


@pytest.mark.parametrize("template", ["M{}", "R{}", "Top {}", "Room {}", "SOS-{}", "RM{:04}", "E11.{}", "INV {}"])
def test_letters_before_digits_give_category_column(template):
    assert infer_column(cycle_cells(*map(template.format, range(10, 50))))[0].kind == "category"


@pytest.mark.integration
@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    # These cents are never those of a sentinel such as -999.
    cents=st.integers(-(10**9), 10**9).map(lambda units: 100 * units + 40),
    template=st.sampled_from(TEMPLATES),
    separators=st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]),
    negative_template=st.sampled_from(["-{}", "({})"]),
)
def test_formatted_amount_round_trips(cents, template, separators, negative_template):
    def format_amount(amount):
        text = template.format(f"{abs(amount):,.2f}".translate(str.maketrans(",.", separators)))
        return negative_template.format(text) if amount < 0 else text

    amounts = [cents / 100, *AMOUNTS[:29]]
    assert infer_column(cycle_cells(*map(format_amount, amounts)))[1][:30].tolist() == amounts


def test_currency_code_matches_its_symbol_and_no_other():
    parse_cell = infer_parser([f"HK${amount}" for amount in AMOUNTS])
    assert [parse_cell(cell) for cell in ("HKD 5", "$5 HKD", 5)] == [5, 5, 5]
    with assert_input_error("invalid_row", "NZ"):
        parse_cell("NZ$5")


def test_many_currencies_in_one_column_are_rejected():
    with assert_input_error("ambiguous_input", '"x".*categorical'):
        infer_column([f"{symbol}{amount}" for symbol, amount in zip(cycle_cells(*"$€£¥₹"), AMOUNTS, strict=True)])


@pytest.mark.parametrize(("template", "zero"), [(" ${} ", " $-   "), ("{} €", " -   € "), (" {} ", " -   ")])
def test_accounting_zero_is_zero(template, zero):
    column, values = infer_column([zero] * 40 + list(map(template.format, AMOUNTS[40:])))
    assert values.tolist() == [0] * 40 + AMOUNTS[40:]
    assert RowParser(create_single_column_schema(unit=column.unit, zero_dashes=column.zero_dashes)).parse_rows(
        [[zero.strip()]]
    ).tolist() == [[0]]


def test_only_padded_dash_is_zero_after_training_without_dashes():
    parse_cell = infer_parser(AMOUNTS)
    assert_array_equal([parse_cell(" -   "), parse_cell("-")], [0, math.nan])


def test_padded_dash_is_missing_beside_explicit_zero_and_in_released_model():
    assert_array_equal(infer_column(cycle_cells(" - ", " 0 ", " 2.5 "))[1][:3], [math.nan, 0, 2.5])
    assert math.isnan(RowParser(create_single_column_schema()).parse_rows([[" -   "]])[0, 0])


@pytest.mark.parametrize(
    ("singular", "plural"),
    [
        ("day", "days"),
        ("lb", "lbs"),
        ("box", "boxes"),
        ("case", "cases"),
        ("foot", "feet"),
        ("Tag", "Tage"),
        ("copy", "copies"),
    ],
)
def test_singular_and_plural_are_one_unit(singular, plural):
    counts = cycle_cells(1, 1, *range(1, 30))
    column, values = infer_column([f"{count} {singular if count == 1 else plural}" for count in counts])
    assert (column.unit, values.tolist()) == (plural.lower(), counts)


def test_typed_duration_is_converted_to_column_unit():
    schema, rows = create_single_column_schema(unit="days"), [{"x": timedelta(hours=36)}] * ROW_COUNT
    assert RowParser(schema).parse_rows(rows)[0, 0] == parse_table(pl.DataFrame(rows), schema)[0][0, 0] == 1.5
