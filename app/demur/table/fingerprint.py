"""Detection of the training table, even reordered, truncated or in another format, without storing its rows.

The fingerprint is a Bloom filter with one hash function and a deliberate fill ratio of 50%. That separates
a table of training rows from an independent one, but half of all possible rows match, so no row can be recovered.
"""

import base64
import zlib

import numpy as np
from numpy.typing import NDArray

from demur.frozen_model import FrozenModel
from demur.table.schema import Labels

MAX_BIT_COUNT = 2**16
MIN_Z_SCORE = 4
"""How many standard errors above chance the match rate must be for a table to count as training data."""
MIN_OVERLAP_FRACTION = 0.25
"""The fraction of training rows that a table must contain, beyond those that an independent table repeats."""


class Fingerprint(FrozenModel):
    """A Bloom filter of the training rows."""

    bits: str
    """The filter's bit array, packed and encoded in Base64."""
    stride: int
    """Only rows whose hash is a multiple of `stride` are inserted, which bounds the filter's size."""
    duplicate_fraction: float
    """The fraction of training rows that equal another. An independent table repeats about as many."""
    hash_sum: int
    """The sum of all row hashes. It identifies the table when its rows are too common for the filter to."""

    def matches_table(self, values: NDArray[np.float64], labels: Labels) -> bool:
        """Return whether `values` (row_count, column_count) and `labels` (row_count,) overlap the training data."""
        hashes = _hash_rows(values, labels)
        if int(hashes.sum()) == self.hash_sum:
            return True
        if not len(keys := _subsample_hashes(hashes, self.stride)):
            return False
        bits = np.unpackbits(np.frombuffer(base64.b64decode(self.bits), np.uint8))
        expected_miss_rate = (1 - bits.mean()) * (1 - self.duplicate_fraction)
        standard_error = np.sqrt(expected_miss_rate * (1 - expected_miss_rate) / len(np.unique(keys)))
        margin = max(MIN_Z_SCORE * standard_error, MIN_OVERLAP_FRACTION / 2)
        return bool(1 - bits[keys % len(bits)].mean() < expected_miss_rate - margin)


def fit_fingerprint(values: NDArray[np.float64], labels: Labels) -> Fingerprint:
    """Build the fingerprint of parsed `values` (row_count, column_count) and `labels` (row_count,)."""
    hashes = _hash_rows(values, labels)
    _, hash_counts = np.unique(hashes, return_counts=True)
    # With n keys in n / ln 2 bits, half of the bits are set.
    required_bit_count = len(hash_counts) / np.log(2)
    stride = int(required_bit_count // MAX_BIT_COUNT) + 1
    bits = np.zeros(8 * int(required_bit_count / stride // 8 + 1), np.uint8)
    bits[_subsample_hashes(hashes, stride) % len(bits)] = 1
    return Fingerprint(
        bits=base64.b64encode(np.packbits(bits).tobytes()).decode(),
        stride=stride,
        duplicate_fraction=hash_counts[hash_counts > 1].sum() / len(hashes),
        hash_sum=int(hashes.sum()),
    )


def _hash_rows(values: NDArray[np.float64], labels: Labels) -> NDArray[np.int64]:
    # Rounding to float32 drops the last digits, which differ between programs. Adding 0 turns -0.0 into 0.0.
    rows = np.column_stack([np.nan_to_num(values, nan=np.inf), labels]).astype("<f4", order="C") + 0
    return np.array([zlib.crc32(row.tobytes()) for row in rows], np.int64)


def _subsample_hashes(hashes: NDArray[np.int64], stride: int) -> NDArray[np.int64]:
    """Return the filter's keys: the hashes that are multiples of `stride`, divided by it."""
    return np.asarray(hashes[hashes % stride == 0] // stride)
