"""Inference of a training column's categories: which spellings are one value, and whether NA is one."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.stats import chi2_contingency

from demur.table.parsing.categories import compute_category_key, is_boolean, parse_numeric_code
from demur.table.parsing.column_parser import count_spellings, factorize_cells, has_categorical_dtype, to_safe_text
from demur.table.parsing.normalization import (
    ALWAYS_MISSING_SPELLINGS,
    BOOLEAN_SPELLINGS,
    MISSING_SPELLINGS,
    normalize_whitespace,
)
from demur.table.schema import Labels

type _Spellings = Counter[str]

# A letter case with fewer rows, or a smaller fraction of its value's rows, is a typo.
MIN_CASE_VARIANT_ROWS, MIN_CASE_VARIANT_FRACTION = 5, 0.05
# Strict, because one test is made for each value with several letter cases.
MAX_CASE_ASSOCIATION_P_VALUE = 1e-6

_ABBREVIATION_PATTERN = re.compile("[A-Z]{2,5}")
_SHORT_WORD_SETS = ({"m", "f"}, {"on", "off"}, {"ok", "no"})


def infer_categories(cells: pl.Series, labels: Labels | None = None, *, keep_na: bool | None = None) -> tuple[str, ...]:
    """Return the sorted category names of a column, each in its most frequent spelling.

    Args:
        cells: The column. With a Categorical or Enum dtype, every non-blank value is a category.
        labels: The rows' labels. Letter cases that predict them are distinct categories.
        keep_na: Whether NA is a category. By default it is inferred from the other values.
    """
    groups: dict[str, _Spellings] = defaultdict(Counter)
    for text, count in count_spellings(cells).items():
        groups[compute_category_key(text)][normalize_whitespace(text)] += count
    if has_categorical_dtype(cells):
        return _sort_names([name for spellings in groups.values() for name in spellings if name])
    if is_boolean(set(groups)):
        # Only the spellings of true and false merge: "Unknown" beside yes and no is a third category.
        for key in groups.keys() - MISSING_SPELLINGS:
            groups[str(BOOLEAN_SPELLINGS[key])] += groups.pop(key)
        keep_na, distinct_keys = bool(keep_na), set[str]()
    else:
        distinct_keys = _find_case_sensitive_keys(groups, cells, labels)
    if "na" in groups and not (_is_na_category(groups) if keep_na is None else keep_na):
        del groups["na"]
    return _sort_names(
        [
            min(spellings, key=lambda name: (-spellings[name], name))
            for key, group in groups.items()
            if key not in ALWAYS_MISSING_SPELLINGS
            for spellings in (_group_by_case(group).values() if key in distinct_keys else [group])
        ]
    )


def _sort_names(names: list[str]) -> tuple[str, ...]:
    if all(parse_numeric_code(name) is not None for name in names):
        return tuple(sorted(names, key=lambda name: (parse_numeric_code(name), name)))
    return tuple(sorted(names))


def _is_na_category(groups: Mapping[str, _Spellings]) -> bool:
    """Return whether NA is a category: the column uses blanks for missing values, or has codes such as EU."""
    other_names = (name for key, names in groups.items() if key != "na" for name in names)
    return "" in groups or any(map(_ABBREVIATION_PATTERN.fullmatch, other_names))


def _group_by_case(spellings: _Spellings) -> dict[str, _Spellings]:
    variants: dict[str, _Spellings] = defaultdict(Counter)
    for name, count in spellings.items():
        variants[compute_category_key(name, keep_case=True)][name] = count
    return variants


def _find_case_sensitive_keys(groups: Mapping[str, _Spellings], cells: pl.Series, labels: Labels | None) -> set[str]:
    """Return the keys whose letter cases are distinct values, as AA and Aa are, and Red and RED are not."""
    keys = groups.keys() - MISSING_SPELLINGS
    frequent_variants = {}
    for key in (key for key in keys if len(groups[key]) > 1):
        min_count = max(MIN_CASE_VARIANT_ROWS, MIN_CASE_VARIANT_FRACTION * groups[key].total())
        # If the column has no other value, merging would leave nothing to learn from.
        min_count = 2 if len(keys) == 1 else min_count
        variants = [variant for variant, counts in _group_by_case(groups[key]).items() if counts.total() >= min_count]
        if len(variants) > 1:
            frequent_variants[key] = variants
    if not frequent_variants or keys in _SHORT_WORD_SETS:
        return set()
    # If the case of a word varies, the column was typed inconsistently, and its codes were too.
    if all(map(_are_codes, frequent_variants.values())):
        return set(frequent_variants)
    if labels is None:
        return set()
    distinct_cells, codes = factorize_cells(cells)
    variant_indices = {variant: index for index, variant in enumerate(chain.from_iterable(frequent_variants.values()))}
    cell_variants = [compute_category_key(to_safe_text(cell), keep_case=True) for cell in distinct_cells]
    row_variants = np.array([variant_indices.get(variant, -1) for variant in cell_variants])[codes]
    classes = (labels > np.median(labels) if labels.dtype.kind == "f" else labels).astype(np.intp)
    # The last row collects the rows of index -1.
    counts = np.zeros((len(variant_indices) + 1, classes.max() + 1))
    np.add.at(counts, (row_variants, classes), 1)
    return {
        key
        for key, variants in frequent_variants.items()
        if _has_association(counts[[variant_indices[variant] for variant in variants]])
    }


def _are_codes(variants: list[str]) -> bool:
    """Return whether `variants` have at most two distinct letters, or several irregular letter cases, as aB3x has."""
    irregular_count = sum(
        name not in (name.lower(), name.upper(), name.title(), name.capitalize()) for name in variants
    )
    return irregular_count > 1 or len(set(filter(str.isalpha, variants[0].lower()))) <= 2


def _has_association(counts: NDArray[np.float64]) -> bool:
    """Test a contingency table of shape (variant_count, class_count)."""
    return bool(chi2_contingency(counts[:, counts.any(0)]).pvalue < MAX_CASE_ASSOCIATION_P_VALUE)
