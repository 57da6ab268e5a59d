"""The mapping from the table's labels to the network's outputs."""

import numpy as np
import polars as pl
import pytest

from demur.predictor import Predictor

pytestmark = pytest.mark.integration


def test_integer_labels_keep_output_indices_when_class_is_absent(train_program):
    program = train_program()
    full_model, partial_model = (
        program.import_model(),
        program.import_model(program.table.filter(pl.col("target") != 1)),
    )
    assert partial_model.manifest.table.classes == ("0", "1", "2")
    assert partial_model.manifest.record.class_row_counts[1] == 0
    np.testing.assert_allclose(
        *(Predictor(model, device="cpu").predict(program.table).probabilities for model in (partial_model, full_model)),
        atol=0.01,
    )


def test_text_labels_require_classes_and_wrong_order_adds_note(train_program):
    program, classes = train_program(step_count=15), ["red", "green", "blue"]
    table = program.table.with_columns(pl.col("target").replace_strict(dict(enumerate(classes))))
    program.assert_import_fails("ambiguous_input", "with classes", table)
    program.assert_import_fails("unknown_class", '"blue"', table, classes=["red", "green", "pink"])
    program.assert_import_fails("invalid_option", "classes must list 3", table, classes=["red", "green"])
    correct, rotated = (program.import_model(table, classes=order) for order in (classes, [*classes[1:], "red"]))
    assert correct.manifest.table.classes == tuple(classes)
    has_note = [any("class order" in note for note in model.manifest.record.notes) for model in (correct, rotated)]
    assert has_note == [False, True]


def test_one_based_labels_require_classes(train_program):
    program = train_program()
    program.assert_import_fails("ambiguous_input", "from 0 to 2", program.table.with_columns(pl.col("target") + 1))
