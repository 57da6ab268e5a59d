import numpy as np

from table.sample_tables import (
    assert_input_error,
    create_single_column_schema,
    cycle_cells,
    infer_column,
    infer_parser,
    parse_table,
)


def test_fractions_in_percentage_column_are_rejected():
    schema = create_single_column_schema(unit="%")
    assert parse_table(np.full((9, 1), 0.07), schema)[0].tolist() == [[0.07]] * 9
    with assert_input_error("ambiguous_input", '"x".*percent sign'):
        parse_table(np.full((10, 1), 0.07), schema)


def test_training_column_mixing_percentages_and_fractions_is_rejected():
    with assert_input_error("ambiguous_input", '"x".*percent sign'):
        infer_column(cycle_cells("7%", "12%", "0.07", "30%"))


def test_percent_text_is_scored_on_scale_of_training_values():
    assert (
        infer_parser(cycle_cells(0.1, 8.0, 19.9))("6.7%")
        == infer_parser(cycle_cells("8%", "19.9%"))("6.7 percent")
        == 6.7
    )
    assert infer_parser(cycle_cells(0.001, 0.08, 0.199))("6.7%") == 0.067
