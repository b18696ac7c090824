"""Strassen's products, for one level and for two."""

import numpy as np
from simd import counted

# For each product, the sign of each quadrant of a, of b and of c.
ONE_LEVEL = np.array(
    [
        [[1, 0, 0, 1], [1, 0, 0, 1], [1, 0, 0, 1]],
        [[0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 1, -1]],
        [[1, 0, 0, 0], [0, 1, 0, -1], [0, 1, 0, 1]],
        [[0, 0, 0, 1], [-1, 0, 1, 0], [1, 0, 1, 0]],
        [[1, 1, 0, 0], [0, 0, 0, 1], [-1, 1, 0, 0]],
        [[-1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 1]],
        [[0, 1, 0, -1], [0, 0, 1, 1], [1, 0, 0, 0]],
    ]
).reshape(7, 3, 2, 2)
TWO_LEVELS = np.einsum("pxij,qxkl->pqxikjl", ONE_LEVEL, ONE_LEVEL).reshape(49, 3, 4, 4)


def _as_terms(products: np.ndarray) -> np.ndarray:
    """The same table, with each sum as up to four rows of (down, across, sign)."""
    terms = np.zeros((len(products), 3, 4, 3), np.intp)
    for one_sum in np.ndindex(len(products), 3):
        signs = products[one_sum]
        for number, (down, across) in enumerate(np.argwhere(signs)):
            terms[one_sum][number] = down, across, signs[down, across]
    return terms


_ONE_LEVEL_TERMS = _as_terms(ONE_LEVEL)
_TWO_LEVEL_TERMS = _as_terms(TWO_LEVELS)


@counted
def terms_of(levels: int, product: int, matrix: int) -> np.ndarray:
    """The terms of a product's sum of `a` (matrix 0), of `b` (1) or of `c` (2)."""
    table = _ONE_LEVEL_TERMS if levels == 1 else _TWO_LEVEL_TERMS
    terms = table[product, matrix]
    return terms[: np.count_nonzero(terms[:, 2])]
