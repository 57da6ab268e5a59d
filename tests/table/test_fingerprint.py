import numpy as np
import pytest

from demur.table.fingerprint import fit_fingerprint


def generate_table(row_count, seed, cardinality=10**6):
    rng = np.random.default_rng(seed)
    return rng.integers(0, cardinality, (row_count, 3)).astype(np.float64), rng.integers(0, 2, row_count)


@pytest.mark.parametrize("row_count", [200, 5000, 120_000])
def test_fingerprint_matches_reordered_or_truncated_table_but_not_independent_one(row_count):
    values, labels = generate_table(row_count, 0)
    fingerprint = fit_fingerprint(values, labels)
    assert fingerprint.matches_table(values[::-1], labels[::-1])
    assert fingerprint.matches_table(values[: row_count // 3], labels[: row_count // 3])
    assert not any(fingerprint.matches_table(*generate_table(size, size)) for size in (1, 10, 100, 1000, 20_000))


def test_fingerprint_does_not_match_independent_low_cardinality_table():
    fingerprint = fit_fingerprint(*generate_table(3000, 0, cardinality=3))
    assert fingerprint.matches_table(*generate_table(3000, 0, cardinality=3))
    assert not fingerprint.matches_table(*generate_table(3000, 1, cardinality=3))
