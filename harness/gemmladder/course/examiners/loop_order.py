"""Reads a kernel's loop order off a half-finished `c`.

With ones in `a` and `b`, each element of `c` counts the terms that it has had. A plain triple loop
can leave only one pattern for each total, so any other pattern shows tiles.
"""

from typing import Literal

import numpy as np

Walk = Literal["rows", "columns", "tiles"]
IN_FLIGHT = 128  # elements that one pass of a vector loop may store out of order
UNROLLED = (8, 4, 2, 1)  # terms that a plain loop may add at a time


def walk_of(c: np.ndarray, terms: int) -> Walk:
    """Along what does the inner loop run? "columns" is any plain order that is not along rows."""
    counts = np.nan_to_num(c).clip(0, terms).astype(np.int32)
    step = next(step for step in UNROLLED if not (counts % step).any())
    counts, terms = counts // step, terms // step
    (rows, columns), total = counts.shape, int(counts.sum())
    views = [counts[::down, ::across] for down in (1, -1) for across in (1, -1)]

    def fits(span: int, is_transposed: bool) -> bool:
        """Does k go round `span` elements at a time?"""
        done, partial = divmod(total, span * terms)
        expected = np.zeros(counts.size, np.int32)
        expected[: done * span] = terms
        expected[done * span : (done + 1) * span] = partial // span
        expected[done * span : done * span + partial % span] += 1
        pattern = expected.reshape(columns, rows).T if is_transposed else expected.reshape(c.shape)
        return any(np.count_nonzero(view != pattern) <= IN_FLIGHT for view in views)

    if fits(columns, False) or fits(counts.size, False):  # i-k-j and k-i-j
        return "rows"
    others = ((1, False), (1, True), (rows, True), (counts.size, True))
    return "columns" if any(fits(*order) for order in others) else "tiles"
