"""The mapping from classes to network outputs. The user must supply it unless the labels are output indices."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from demur.errors import InputError, OptionError, format_option
from demur.table.parsing.categories import compute_category_key, is_boolean, parse_numeric_code
from demur.table.parsing.cell_parsers import create_label_parser
from demur.table.parsing.normalization import BOOLEAN_SPELLINGS, format_cell, format_names
from demur.table.schema import Schema


def order_classes(
    schema: Schema, output_count: int, classes: Sequence[object] | None
) -> tuple[tuple[str, ...], NDArray[np.int64]]:
    """Match the table's classes to the network's outputs. The table may lack some classes.

    Args:
        schema: The training table's schema.
        output_count: The number of logits per row.
        classes: The labels in output order, or None to infer the order from integer or Boolean labels.

    Returns:
        The class name of each output, and the output index of each class in `schema.classes`.
    """
    labels, target, option = schema.classes, format_cell(schema.target), format_option("classes")
    if len(labels) > output_count:
        raise InputError(
            f"{target} has {len(labels)} classes, but the model has {output_count} outputs: pass the "
            f"{format_option('data')} and {format_option('target')} that it was trained on."
        )
    if classes is None:
        class_names = [str(index) for index in range(output_count)]
        if (output_indices := _infer_output_indices(labels, output_count)) is None:
            raise InputError(
                f"The labels in {target} ({format_names(list(labels))}) are not integers from 0 to {output_count - 1}, "
                f"so their order is ambiguous: list them in the order of the model's outputs with {option}.",
                code="ambiguous_input",
            )
    else:
        class_names = [str(name).strip() for name in classes]
        if len(class_names) != output_count or len(set(map(compute_category_key, class_names)) - {""}) != output_count:
            raise OptionError(f"{option} must list {output_count} distinct labels, one per output; got {class_names}.")
        output_indices = list(map(create_label_parser(tuple(class_names)), labels))
        if unlisted := [label for label, index in zip(labels, output_indices, strict=True) if index < 0]:
            raise InputError(
                f"{target} contains {format_names(unlisted)}, which {option} omits: list every label.",
                code="unknown_class",
            )
    # The table's spelling of a label takes precedence.
    for label, index in zip(labels, output_indices, strict=True):
        class_names[index] = label
    return tuple(class_names), np.array(output_indices, np.int64)


def _infer_output_indices(labels: Sequence[str], output_count: int) -> list[int] | None:
    codes = map(parse_numeric_code, labels)
    indices = [int(code) for code in codes if code is not None and code in range(output_count)]
    if len(set(indices)) == len(labels):
        return indices
    keys = list(map(compute_category_key, labels))
    return [int(BOOLEAN_SPELLINGS[key]) for key in keys] if output_count == 2 and is_boolean(set(keys)) else None
