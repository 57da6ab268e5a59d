from collections import Counter
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from demur.report.subgroups import partition_rows
from demur.table.schema import Column
from support.evaluation_data import create_proportion, create_rows, get_finding


def count_groups(cells, feature=None):
    names, codes = partition_rows(pl.Series(list(map(str, cells))), feature, {})
    return [(names[code], count) for code, count in sorted(Counter(codes.tolist()).items())]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        pytest.param(["EU", "NA", "na ", "", "NA"], [("NA", 3), ("EU", 1), ("(missing)", 1)], id="categories"),
        pytest.param([10, 2, "2.0", 1], [("1", 1), ("2", 2), ("10", 1)], id="few_numbers"),
        pytest.param(["", ""], [("(missing)", 2)], id="empty"),
        pytest.param(
            [*range(100), "", "forty"],
            [*((f"{low} to {low + 19}", 20) for low in range(0, 100, 20)), ("(other)", 1), ("(missing)", 1)],
            id="many_numbers",
        ),
        pytest.param([*[0] * 80, *range(1, 21)], [("0", 80), ("1 to 20", 20)], id="mostly_zero"),
        pytest.param(
            [f"{value},5" for value in range(15)],
            [(f"{low}.5 to {low + 2}.5", 3) for low in range(0, 15, 3)],
            id="decimal_comma",
        ),
        pytest.param(
            [date(2024, 1, 1) + timedelta(days) for days in range(25)],
            [(f"2024-01-{low:02} to 2024-01-{low + 4:02}", 5) for low in range(1, 26, 5)],
            id="dates",
        ),
        pytest.param(
            [*["01067"] * 20, *(f"0{code}" for code in range(15))], [("01067", 20), ("(other)", 15)], id="codes"
        ),
    ],
)
def test_rows_are_partitioned_by_column_type(cells, expected):
    assert count_groups(cells) == expected


def test_group_count_is_bounded():
    groups = count_groups([f"site {index % 100}" for index in range(2000)])
    assert (len(groups), groups[-1]) == (61, ("(other)", 800))


def test_category_feature_keeps_numeric_codes_and_letter_case():
    categories = ("AA", "Aa", *map(str, range(200)))
    feature = Column(name="code", kind="category", categories=categories)
    assert count_groups(categories[:30] * 20, feature) == [(name, 20) for name in categories[:30]]


def test_group_that_clearly_misses_target_warns(evaluate_rows):
    sites = np.where(np.arange(3000) < 200, "north", "south")
    evaluation = evaluate_rows(*create_rows((60, 1000), (0, 1000), (0, 1000)), by={"site": sites})
    south, north = evaluation.subgroups["site"]
    assert (north.accepted_error, north.coverage) == (create_proportion(60, 200), create_proportion(140, 200))
    assert (north.referred, north.rows) == (create_proportion(0, 200), 200)
    assert (north.missed_targets, south.missed_targets) == (("error", "coverage"), ())
    finding = get_finding(evaluation, "subgroups")
    assert finding["status"] == evaluation.verdict.status == "warn"
    assert [name in finding["text"] for name in ("north", "south")] == [True, False]


@pytest.mark.parametrize(("group_count", "expected_status"), [(2, "warn"), (30, "pass")])
def test_subgroup_test_is_corrected_for_number_of_groups(evaluate_rows, group_count, expected_status):
    # 14 errors in 100 rows have a p-value of 0.0005 at the target of 5%.
    sites = [f"site {min(index // 100, group_count - 1)}" for index in range(3000)]
    evaluation = evaluate_rows(*create_rows((14, 1000), (0, 1000), (0, 1000)), by={"site": sites})
    assert get_finding(evaluation, "subgroups")["status"] == expected_status


def test_group_is_tested_against_levels_of_its_classes(evaluate_rows):
    probabilities, labels = create_rows((0, 1000), (200, 1000))
    policy_fields = {"class_coverage": (0.9, 0.8, 0.9), "max_error": None, "refer_rate": 0.1}
    groups = evaluate_rows(probabilities, labels, by={"class": labels}, **policy_fields).subgroups["class"]
    assert [(group.coverage_target, group.missed_targets) for group in groups] == [(0.9, ()), (0.8, ())]


def test_identifier_column_has_no_group_to_test(evaluate_rows):
    evaluation = evaluate_rows(*create_rows((0, 100)), by={"id": [f"loan-{index}" for index in range(100)]})
    assert get_finding(evaluation, "subgroups")["status"] == "warn"


def test_subgroups_without_labels_have_only_referral_rates(evaluate_rows):
    probabilities = [(0.5, 0.3, 0.2), (0.99, 0.01, 0)] * 50
    groups = evaluate_rows(probabilities, [-1] * 100, by={"site": ["a", "b"] * 50}).subgroups["site"]
    assert [(group.referred.estimate, group.coverage) for group in groups] == [(1, None), (0, None)]
