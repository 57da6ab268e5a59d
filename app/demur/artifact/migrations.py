"""Upgrades of a stored manifest to the current format. They run in memory, after the checksum is verified."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

type Sections = dict[str, Any]

_FORMAT_2_KEYS = {
    "table.columns": {"fractions": "is_fraction"},
    "encoder.scaled": {"source": "source_index", "centre": "center"},
    "encoder.flags": {"source": "source_index"},
    "encoder.ramps": {"source": "source_index"},
    "encoder": {
        "scaled": "scaled_features",
        "flags": "indicator_features",
        "ramps": "piecewise_features",
        "means": "feature_means",
        "fill": "fill_values",
        "dates": "date_column_indices",
        "guarded": "novelty_feature_count",
        "plain": "base_feature_count",
        "verbatim": "passthrough",
    },
    "posterior": {
        "classes": "output_count",
        "features": "feature_count",
        "samples": "sample_count",
        "group": "group_size",
        "half": "allow_bfloat16",
    },
    "posterior.network": {"depth": "layer_count", "pooled": "pooled_variance", "folds": "fold_count"},
    "posterior.network.members": {"sizes": "layer_sizes", "share": "weight"},
    "posterior.network.nodes": {"output": "output_index"},
    "posterior.network.nodes.arguments.*": {"of": "node_index"},
    "policy": {
        "set_from": "set_thresholds",
        "accept_from": "confidence_threshold",
        "why_all_referred": "all_referred_reason",
    },
    "novelty": {"sources": "feature_columns", "quantiles": "distance_quantiles", "novel_above": "distance_threshold"},
    "novelty.limits": {"may_be_missing": "nullable"},
    "profiles": {
        "typical": "typical_value",
        "edges": "bin_edges",
        "common": "top_categories",
        "shares": "bin_fractions",
    },
    "record": {
        "rows": "row_count",
        "class_rows": "class_row_counts",
        "prior_weight": "kl_weight",
        "left_out": "excluded_columns",
        "curve": "learning_curve",
        "held_out_from": "held_out_source",
    },
    "record.prior_check": {
        "logit_spread": "logit_std",
        "saturated": "saturated_fraction",
        "confidence_shares": "confidence_histogram",
    },
    "record.fingerprint": {"repeats": "duplicate_fraction", "total": "hash_sum"},
}
"""For each path, the format 1 keys and their format 2 names. A path passes through lists; `*` matches any key."""


def _rename_keys(value: object, path: list[str], new_names: dict[str, str]) -> None:
    if isinstance(value, list):
        for item in value:
            _rename_keys(item, path, new_names)
    elif isinstance(value, dict) and path:
        _rename_keys(list(value.values()) if path[0] == "*" else value.get(path[0]), path[1:], new_names)
    elif isinstance(value, dict):
        value.update({new_names[key]: value.pop(key) for key in new_names.keys() & value.keys()})


def _migrate_format_1(sections: Sections) -> None:
    for path, new_names in _FORMAT_2_KEYS.items():
        _rename_keys(sections, path.split("."), new_names)
    _add_acceptance_rules(sections["policy"], sections["record"], sections["table"]["classes"])
    source = sections["record"]["held_out_source"] or ""
    for key, prefix in (("group_column", ", in groups by "), ("time_column", "the latest rows by ")):
        sections["record"][key] = source.partition(prefix)[2] or None
    for column, profile in zip(sections["table"]["columns"], sections["profiles"], strict=True):
        if column["kind"] == "date":
            missing_fraction = profile["bin_fractions"][-1]
            profile.update(bin_edges=[], bin_fractions=[1 - missing_fraction, missing_fraction])


def _add_acceptance_rules(policy: dict[str, Any], record: dict[str, Any], classes: list[str]) -> None:
    """Keep a format 1 policy's thresholds, add the confidence floor, and state what they establish."""
    reasons = ["the thresholds were not fitted on an independent sample"] * (policy["guarantee"] == "approximate")
    if policy["max_error"] is not None:
        policy["min_confidence"] = min(0.8, round(1 - policy["max_error"], 9))
        if policy["confidence_threshold"] is not None:
            policy["confidence_threshold"] = max(policy["confidence_threshold"], policy["min_confidence"])
        reasons.append("the error bound was fitted without the rules on prediction sets and minimum confidence")
    if policy["guarantee"] != "none":
        coverage, row_counts = policy["coverage"], [record["held_out"]["classes"][name]["rows"] for name in classes]
        # Smaller classes shared a threshold, which establishes nothing for any one of them.
        required_count = max(20, coverage / (1 - coverage))
        policy.update(
            guarantee="approximate" if reasons else "exact",
            approximation_reasons=reasons,
            class_coverage=[coverage if count >= required_count else 0.0 for count in row_counts],
            class_calibration_rows=row_counts,
        )


MIGRATIONS: dict[int, Callable[[Sections], None]] = {1: _migrate_format_1}
"""`MIGRATIONS[n]` converts format n to format n + 1 in place."""
CURRENT_FORMAT = len(MIGRATIONS) + 1


def migrate_manifest(sections: Sections, format_version: int) -> Sections:
    """Return `sections` in the current format, without modifying the argument."""
    for version in range(format_version, CURRENT_FORMAT):
        sections = deepcopy(sections)
        MIGRATIONS[version](sections)
    return sections
