"""Kinds of input data, each chosen to expose one kind of fault."""

import math

import numpy as np

from gemmladder.operations.cases import Inputs, Values, Variation, varied
from gemmladder.operations.gemm.shape import GemmShape

Generator = np.random.Generator
EXACT_LIMIT = 2**24  # float32 holds every integer up to here


def _uniform(rng: Generator, *size: int) -> np.ndarray:
    values = rng.random(size, dtype=np.float32)
    values *= 2
    values -= 1
    return values


def signed(shape: GemmShape, rng: Generator, *stack: int) -> Inputs:
    m, n, k = shape
    return Inputs(
        shape, [_uniform(rng, *stack, m, k), _uniform(rng, *stack, k, n)], "signed values"
    )


def positive(shape: GemmShape, rng: Generator) -> Inputs:
    a, b = signed(shape, rng).tensors
    return Inputs(shape, [abs(a), abs(b)], "positive values")


def integers(shape: GemmShape, rng: Generator) -> Inputs:
    """Small enough that no order of summation rounds, so one lost term shows at any K."""
    limit = max(1, min(9, math.isqrt(EXACT_LIMIT // shape.k)))
    a, b = (
        rng.integers(-limit, limit + 1, size, dtype=np.int8).astype(np.float32)
        for size in ((shape.m, shape.k), (shape.k, shape.n))
    )
    return Inputs(shape, [a, b], "small integers", exact=shape.k <= EXACT_LIMIT)


def sparse(shape: GemmShape, rng: Generator) -> Inputs:
    """A few terms in each sum keep the bound tight, so lost precision shows at any K."""
    a = np.zeros((shape.m, shape.k), np.float32)
    columns = rng.integers(shape.k, size=(shape.m, 4))
    np.put_along_axis(a, columns, _uniform(rng, shape.m, 4), axis=1)
    return Inputs(shape, [a, _uniform(rng, shape.k, shape.n)], "rows of a that are mostly zero")


def lopsided(shape: GemmShape, rng: Generator) -> Inputs:
    """Each sum starts with one large term, and the others are just under its last place.

    A sum that rounds keeps nearly all of each. A tensor core cuts off a quarter of each, or more.
    """
    a = np.full((shape.m, shape.k), 2.0**-12 * 255 / 256, np.float32)
    b = np.full((shape.k, shape.n), 2.0**-11, np.float32)
    a[:, 0] = 1
    b[0] = 1
    return Inputs(shape, [a, b], "one large term and many small ones in each sum")


def spiked(shape: GemmShape, rng: Generator) -> Inputs:
    """A kernel that scales a row or a column to suit its largest value must look at all of it."""
    m, n, k = shape
    a, b = signed(shape, rng).tensors
    a[np.arange(m), rng.integers(k, size=m)] = 16
    b[rng.integers(k, size=n), np.arange(n)] = 16
    return Inputs(shape, [a, b], "one large value in each row of a and each column of b")


def zeros(shape: GemmShape, rng: Generator) -> Inputs:
    a, b = integers(shape, rng).tensors
    a[::2], b[:, ::2] = 0, 0
    return Inputs(shape, [a, b], "small integers with rows and columns of zeros", exact=True)


def scaled(a_exponent: int, b_exponent: int) -> Values:
    def data(shape: GemmShape, rng: Generator) -> Inputs:
        a, b = signed(shape, rng).tensors
        description = f"a near {2.0**a_exponent:.0e} and b near {2.0**b_exponent:.0e}"
        return Inputs(shape, [np.ldexp(a, a_exponent), np.ldexp(b, b_exponent)], description)

    return data


def uneven(shape: GemmShape, rng: Generator) -> Inputs:
    a, b = signed(shape, rng).tensors
    rows = rng.integers(-30, 31, (shape.m, 1), dtype=np.int32)
    columns = rng.integers(-30, 31, shape.n, dtype=np.int32)
    description = "rows and columns of very different magnitudes"
    return Inputs(shape, [np.ldexp(a, rows), np.ldexp(b, columns)], description)


def renewed(index: int) -> Variation:
    return varied(index, "new values in", lambda old, rng: _uniform(rng, *old.shape))


def shuffled(index: int) -> Variation:
    return varied(index, "the rows shuffled in", lambda old, rng: rng.permutation(old))


def nudged(index: int) -> Variation:
    def change_one(old: np.ndarray, rng: Generator) -> np.ndarray:
        new = old.copy()
        new.flat[rng.integers(old.size)] += 1
        return new

    return varied(index, "one element changed in", change_one)
