"""The division of rows by a column's values, and each group's rates against the model's targets."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from demur.config import ReadOptions
from demur.report.formatting import format_list, format_percent, quote_name
from demur.report.results import Finding, Subgroup
from demur.report.sections.base import TaskSection
from demur.table.column_matching import ColumnMatcher
from demur.table.parsing.categories import compute_category_key
from demur.table.parsing.column_parser import factorize_cells, parse_column
from demur.table.parsing.normalization import ALWAYS_MISSING_SPELLINGS
from demur.table.parsing.row_parser import decode_value
from demur.table.schema import Column, DecimalSeparator

MAX_UNPOOLED_VALUE_COUNT = 12
"""A column with at most this many values, such as a month, has one group for each."""
QUANTILE_BIN_COUNT = 5
MAX_CATEGORY_GROUP_COUNT = 60
"""Enough for the states of a country. Less frequent values are pooled."""
MIN_CATEGORY_ROW_COUNT = 20
MIN_PARSED_FRACTION = 0.9
"""A column is ordered if this fraction of its distinct values are numbers, or are dates."""
TYPE_SAMPLE_SIZE = 200
MISSING_GROUP_NAME, OTHER_GROUP_NAME = "(missing)", "(other)"

type Partition = tuple[list[str], NDArray[np.intp]]
"""The names of the groups, and each row's index among them."""


def evaluate_subgroups(
    section: TaskSection[Any, Any], features: Sequence[Column], read_options: ReadOptions
) -> dict[str, tuple[Subgroup, ...]]:
    """Return the groups of each `by` column. The tests are corrected for the number of groups in all columns."""
    table, matcher = section.table, ColumnMatcher(feature.name for feature in features)
    partitions = {
        name: partition_rows(cells, next((features[index] for index in matcher.find_indices(name)), None), read_options)
        for name, cells in table.subgroup_cells.items()
    }
    has_weight = table.sample.weights > 0
    group_indices = {name: np.unique(codes[has_weight]) for name, (_, codes) in partitions.items()}
    target_count = 1 if section.policy.max_error is None else 2
    comparison_count = target_count * sum(map(len, group_indices.values()))
    return {
        name: tuple(
            _evaluate_group(section, group_names[index], codes == index, comparison_count)
            for index in group_indices[name]
        )
        for name, (group_names, codes) in partitions.items()
    }


def partition_rows(cells: pl.Series, feature: Column | None, read_options: ReadOptions) -> Partition:
    """Divide rows by the text `cells` (row_count,). `feature` is the column's type, if the model has it.

    Many numbers or dates are divided into quantile bins, and of many categories the infrequent ones are pooled.
    """
    distinct_cells, cell_codes = factorize_cells(cells)
    # Letter case is significant only if the model has categories that differ in nothing else, such as AA and Aa.
    keep_case = feature is not None and len(set(map(compute_category_key, feature.categories))) < len(
        feature.categories
    )
    indices_by_key: dict[str, int] = {}
    names, value_indices = list[str](), list[int]()
    for text in map(str, distinct_cells):
        key = compute_category_key(text, keep_case)
        if key.lower() not in ALWAYS_MISSING_SPELLINGS and key not in indices_by_key:
            indices_by_key[key] = len(names)
            names.append(text.strip())
        value_indices.append(indices_by_key.get(key, -1))
    codes = np.array(value_indices, np.intp)[cell_codes]
    parsed = _parse_ordered_values(pl.Series(names, dtype=pl.String), feature, read_options)
    row_counts = np.bincount(codes[codes >= 0], minlength=len(names))
    if parsed and len(names) > MAX_UNPOOLED_VALUE_COUNT:
        group_names, group_indices = _bin_values(*parsed, row_counts)
    else:
        order = np.argsort(parsed[1] if parsed else -row_counts, kind="stable")
        if len(names) > MAX_UNPOOLED_VALUE_COUNT:
            order = order[row_counts[order] >= MIN_CATEGORY_ROW_COUNT][:MAX_CATEGORY_GROUP_COUNT]
        group_names, group_indices = [names[index] for index in order], np.full(len(names), len(order))
        group_indices[order] = np.arange(len(order))
    # The code -1 selects the appended index.
    return [*group_names, OTHER_GROUP_NAME, MISSING_GROUP_NAME], np.append(group_indices, len(group_names) + 1)[codes]


def assess_subgroups(column: str, groups: Sequence[Subgroup], section: TaskSection[Any, Any]) -> Finding:
    """The guarantees are averages over all rows, so a group that misses a target is a warning."""
    misses = []
    for group in groups:
        if "error" in group.missed_targets and group.accepted_error:
            misses.append(
                f"in {quote_name(group.name)}, {format_percent(group.accepted_error.estimate)} of accepted rows "
                f"{section.error_phrase}, for a target of at most {section.policy.max_error:.1%}"
            )
        elif group.missed_targets and group.coverage:
            misses.append(
                f"in {quote_name(group.name)}, coverage is {format_percent(group.coverage.estimate)}, "
                f"for a target of {format_percent(group.coverage_target)}"
            )
    if misses:
        text = f"A target is clearly missed within {quote_name(column)}: {format_list(misses, '; ')}."
        return Finding(topic="subgroups", status="warn", text=text)
    if [group.name for group in groups] == [OTHER_GROUP_NAME]:
        text = f"No value of {quote_name(column)} has {MIN_CATEGORY_ROW_COUNT} rows, so there is no group to test."
        return Finding(topic="subgroups", status="warn", text=text)
    text = f"No group of {quote_name(column)} clearly misses a target."
    if small_groups := [quote_name(group.name) for group in groups if group.labeled_rows < MIN_CATEGORY_ROW_COUNT]:
        text += f" There are too few labeled rows to tell in {format_list(small_groups)}."
    return Finding(topic="subgroups", status="pass" if len(small_groups) < len(groups) else "warn", text=text)


def _evaluate_group(
    section: TaskSection[Any, Any], name: str, row_mask: NDArray[np.bool_], comparison_count: int
) -> Subgroup:
    rates, labeled_mask = section.estimate_rates(row_mask), section.restrict_to_labeled(row_mask)
    error, coverage, max_error = rates.accepted_error, rates.coverage, section.policy.max_error
    missed_targets: list[Literal["error", "coverage"]] = []
    if error and max_error is not None and error.clearly_exceeds(max_error, comparison_count):
        missed_targets.append("error")
    coverage_target = None
    if coverage:
        coverage_target, calibration_row_count = section.get_coverage_target(labeled_mask)
        if coverage.estimate < coverage.compute_floor(coverage_target, calibration_row_count, comparison_count):
            missed_targets.append("coverage")
    return Subgroup(
        **dict(rates),
        name=name,
        rows=int(row_mask.sum()),
        labeled_rows=int(labeled_mask.sum()),
        coverage_target=coverage_target,
        missed_targets=tuple(missed_targets),
    )


def _parse_ordered_values(
    texts: pl.Series, feature: Column | None, read_options: ReadOptions
) -> tuple[Column, NDArray[np.float64]] | None:
    """Return the type and the values of distinct `texts`, with NaN for an invalid one, or None for categories."""
    sample = texts.head(TYPE_SAMPLE_SIZE)
    # A leading zero marks a code, such as a postal code.
    if not len(sample) or (not feature.is_ordered if feature else sample.str.contains(r"^0[0-9]+$").any()):
        return None
    date_orders = [order] if (order := read_options.get("date_order")) else ["dmy", "mdy"]
    columns = [
        *([feature] if feature and not order else []),
        Column(name="", kind="number"),
        *(Column.model_validate({"name": "", "kind": "date", "date_order": order}) for order in date_orders),
    ]
    decimals: list[DecimalSeparator] = ["comma"] if read_options.get("decimal") == "comma" else ["point", "comma"]
    parsed_fraction, column, decimal = max(
        (
            (np.isfinite(parse_column(sample, column, decimal)[0]).mean(), column, decimal)
            for column in columns
            for decimal in decimals
        ),
        key=lambda candidate: candidate[0],
    )
    return (column, parse_column(texts, column, decimal)[0]) if parsed_fraction >= MIN_PARSED_FRACTION else None


def _bin_values(column: Column, values: NDArray[np.float64], row_counts: NDArray[np.intp]) -> Partition:
    """Assign distinct `values` to quantile bins, each named for its range. NaN gets the index after the last bin."""
    is_valid, levels = np.isfinite(values), np.arange(1, QUANTILE_BIN_COUNT) / QUANTILE_BIN_COUNT
    edges = np.quantile(values[is_valid], levels, method="inverted_cdf", weights=row_counts[is_valid])
    bin_indices = np.unique(np.searchsorted(edges, values[is_valid]), return_inverse=True)[1]
    names = []
    for index in range(bin_indices.max() + 1):
        members = values[is_valid][bin_indices == index]
        ends = (decode_value(column, value) for value in (members.min(), members.max()))
        names.append(" to ".join(dict.fromkeys(f"{end:.8g}" if isinstance(end, float) else str(end) for end in ends)))
    group_indices = np.full(len(values), len(names))
    group_indices[is_valid] = bin_indices
    return names, group_indices
