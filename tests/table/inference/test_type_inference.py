import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from demur.table.inference.schema_inference import infer_dataset
from table.sample_tables import AMOUNTS, assert_input_error, create_training_frame, cycle_cells, infer_column


@pytest.mark.parametrize(
    ("format_amount", "unit"),
    [
        (lambda amount: f"£{amount:,.2f}", "£"),
        (lambda amount: f"{amount:,.2f} EUR".replace(",", "\xa0").replace(".", ","), "€"),
        (lambda amount: f"{amount:_.2f}".replace(".", ",").replace("_", "."), None),
        (lambda amount: f"{amount} kg", "kg"),
        (lambda amount: f"{amount:010.2f}", None),
    ],
)
def test_formatted_numbers_give_number_column(format_amount, unit):
    column, values = infer_column(list(map(format_amount, AMOUNTS)))
    assert (column.kind, column.unit) == ("number", unit)
    assert_array_equal(values, AMOUNTS)


@pytest.mark.parametrize("units", [(" kg", " lb"), (" €", " $"), ("k", "")])
def test_mixed_units_are_rejected(units):
    with assert_input_error("ambiguous_input", f'"x".*"{units[0].strip()}"'):
        infer_column([f"{amount}{unit}" for amount, unit in zip(AMOUNTS, cycle_cells(*units), strict=True)])


def test_missing_value_spellings_parse_to_nan():
    column, values = infer_column(cycle_cells("1.5", "NA", "n/a", "-", "#DIV/0!", " ", "NULL", "2"))
    assert column.kind == "number"
    assert_array_equal(values[:8], [1.5, *[np.nan] * 6, 2])


def test_single_invalid_number_becomes_missing_with_note():
    dataset = infer_dataset(create_training_frame(x=["about 5", *map(str, AMOUNTS[1:])]), "y")
    assert_array_equal(dataset.rows.values[:, 1], [np.nan, *AMOUNTS[1:]])
    assert 'row 0, column "x"' in dataset.notes[0]


def test_many_invalid_numbers_are_rejected():
    with assert_input_error("invalid_row", '"<5".*40 rows.*categorical'):
        infer_column(["<5"] * 40 + list(map(str, AMOUNTS[40:])))


@pytest.mark.parametrize(
    ("cells", "categories"),
    [
        (("red", "Red ", "Red", "blue", "?"), ("Red", "blue")),
        (("red", "blue", "NA"), ("blue", "red")),
        (("EU", "APAC", "NA"), ("APAC", "EU", "NA")),
        (("Severe", "None", "N/A"), ("None", "Severe")),
        (("0", "1", "2", "2.0", "2", "3+"), ("0", "1", "2", "3+")),
        (("10", "02", "9"), ("02", "9", "10")),
        (("F", "N", "Y"), ("F", "N", "Y")),
        (("2009-10", "2010-11", "2015-16"), ("2009-10", "2010-11", "2015-16")),
        ((10**17, 10**17 + 1), (str(10**17), str(10**17 + 1))),
    ],
)
def test_categories_are_inferred(cells, categories):
    column, _ = infer_column(cycle_cells(*cells))
    assert (column.kind, column.categories) == ("category", categories)


def test_boolean_spellings_merge_beside_third_category():
    column, values = infer_column(cycle_cells("Y", "Y", "yes", "N", "N", "false", "unknown"))
    assert column.categories == ("N", "Y", "unknown")
    assert values[:7].tolist() == [1, 1, 1, 0, 0, 0, 2]


def test_option_or_column_name_makes_numbers_categorical():
    assert infer_column(cycle_cells(10, 2), categorical=["x"])[0].categories == ("2", "10")
    assert infer_column(cycle_cells(10, 2), "storeId")[0].kind == "category"
    assert infer_column(cycle_cells(10, 2), "paid")[0].kind == "number"


def test_high_cardinality_column_keeps_every_category():
    rng = np.random.default_rng(1)
    shops = [f"M{number}" for number in rng.integers(4000, size=6000)]
    dataset = infer_dataset(pl.DataFrame({"shop": shops, "y": rng.integers(2, size=6000)}), "y")
    assert dataset.schema.columns[0].categories == tuple(sorted(set(shops)))


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Float32, pl.Decimal(5, 2)])
def test_narrow_numeric_dtype_gives_number_column(dtype):
    column, values = infer_column(pl.Series(cycle_cells(0, 1, 100)).cast(dtype))
    assert (column.kind, values[:3].tolist()) == ("number", [0, 1, 100])
