"""The float64 reference, and the comparison of a result with it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gemmladder.operations.cases import Inputs
from gemmladder.operations.operation import Comparison
from gemmladder.operations.rounding import (
    ROUNDOFF,
    SMALLEST_NORMAL,
    SMALLEST_NORMAL_FLOAT16,
    SMALLEST_SPLIT,
    SPLIT_RANGE,
    split_sum_bound,
    sum_bound,
    tf32_sum_bound,
    truncated_sum_bound,
)

STRASSEN_GROWTH = 144  # 12 for each of two levels
FOLD = 64  # columns to a checksum
SAMPLED_ROWS = 8
SLAB = 2**22  # elements of an operand that are held in float64 at a time
Floor = np.ndarray | float | None


class Declared(NamedTuple):
    """A kernel's ERROR_BOUND. docs/methods/error-bounds.md derives each."""

    name: str | None = None
    allowance: float = 0  # that it adds to every element's bound

    @classmethod
    def on(cls, inputs: Inputs, name: str | None) -> "Declared":
        if name != "strassen" or inputs.exact:
            return cls(name)
        # Strassen mixes far-apart elements, so only norms bound it.
        terms = inputs.shape.k / 4  # in a product two levels down
        largest = math.prod(float(abs(tensor).max()) for tensor in inputs.tensors)
        return cls(name, STRASSEN_GROWTH * (terms + 8) * ROUNDOFF * largest)


UNDECLARED = Declared()


def compare(inputs: Inputs, c: np.ndarray, declared: Declared = UNDECLARED) -> Comparison:
    """Compare every element of `c` with the reference."""
    if inputs.exact:  # float32 holds every partial sum
        return Comparison("c", c, np.matmul(*inputs.tensors), np.broadcast_to(0.0, c.shape))
    expected, magnitude = np.zeros(c.shape), np.zeros(c.shape)
    a_floor, b_floor = _floors(inputs, declared)
    for a, b in _slabs(inputs):
        expected += a @ b
        magnitude += _sizes(a, a_floor) @ _sizes(b, b_floor)
    bound = _bound(inputs, magnitude, declared) + declared.allowance
    return Comparison("c", c, expected, bound, magnitude)


def error_ulps(inputs: Inputs, c: np.ndarray) -> float:
    """The worst error in the first and last rows, in roundoffs of |A| @ |B|."""
    rows = np.unique([0, -1 % inputs.shape.m])
    ends = compare(_rows(inputs._replace(exact=False), rows), c[..., rows, :])
    assert ends.magnitude is not None
    return float(np.max(ends.error / np.maximum(ends.magnitude, SMALLEST_NORMAL)) / ROUNDOFF)


def looks_right(
    inputs: Inputs, c: np.ndarray, rng: np.random.Generator, declared: Declared = UNDECLARED
) -> bool:
    """A screen that costs a small part of `compare`, and never doubts a right result.

    A few rows are compared in full. Every other element enters a checksum with a random sign.
    """
    m, n, _ = inputs.shape
    rows = np.unique([*rng.integers(m, size=SAMPLED_ROWS), m - 1])
    if compare(_rows(inputs, rows), c[..., rows, :], declared).wrong.any():
        return False

    signs = rng.choice(np.array([-1, 1], np.float32), n)

    def fold(matrix: np.ndarray) -> np.ndarray:
        return np.add.reduceat(matrix, range(0, n, FOLD), axis=-1, dtype=np.float64)

    with np.errstate(invalid="ignore"):
        got = fold(c * signs)
    expected, magnitude = np.zeros(got.shape), np.zeros(got.shape)
    a_floor, b_floor = _floors(inputs, declared)
    for a, b in _slabs(inputs):
        expected += a @ fold(b * signs)
        magnitude += _sizes(a, a_floor) @ fold(_sizes(b, b_floor))
    bound = _bound(inputs, magnitude, declared) + FOLD * declared.allowance
    return not Comparison("c", got, expected, bound).wrong.any()


def _rows(inputs: Inputs, rows: np.ndarray) -> Inputs:
    a, b = inputs.tensors
    return inputs._replace(shape=inputs.shape._replace(m=len(rows)), tensors=[a[..., rows, :], b])


def _slabs(inputs: Inputs) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    m, n, k = inputs.shape
    (whole_a, whole_b), step = inputs.tensors, max(1, SLAB // max(m, n))
    for start in range(0, k, step):
        a, b = whole_a[..., start : start + step], whole_b[..., start : start + step, :]
        yield a.astype(np.float64), b.astype(np.float64)


def _floors(inputs: Inputs, declared: Declared) -> tuple[Floor, Floor]:
    """The least that a non-zero value of each row of `a`, and each column of `b`, counts as."""
    if inputs.dtype == "float16":
        # Tensor cores align products by their exponents, and a subnormal has the smallest normal's.
        return SMALLEST_NORMAL_FLOAT16, SMALLEST_NORMAL_FLOAT16
    if declared.name == "split":
        a, b = inputs.tensors
        peaks = abs(a).max(axis=-1, keepdims=True), abs(b).max(axis=-2, keepdims=True)
        a_floor, b_floor = (np.maximum(SPLIT_RANGE * peak, SMALLEST_SPLIT) for peak in peaks)
        return a_floor, b_floor
    return None, None


def _sizes(values: np.ndarray, floor: Floor) -> np.ndarray:
    if floor is None:
        return abs(values)
    return np.where(values != 0, np.maximum(abs(values), floor), 0)


def _bound(inputs: Inputs, magnitude: np.ndarray, declared: Declared) -> np.ndarray:
    if inputs.exact:
        return np.zeros_like(magnitude)
    terms = np.count_nonzero(inputs.tensors[0], axis=-1, keepdims=True)
    if inputs.dtype == "float16":
        return truncated_sum_bound(terms, inputs.shape.k, magnitude)
    if declared.name == "tf32":
        return tf32_sum_bound(terms, inputs.shape.k, magnitude)
    if declared.name == "split":
        return split_sum_bound(terms, inputs.shape.k, magnitude)
    return sum_bound(terms, magnitude)
