"""Packing: copies of A and B, laid out in the order in which the microkernel reads them.

A panel is MR rows of A, or NR columns of B, stored one k after another. The last panel is
padded with zeros, so the microkernel never meets an edge.
"""

import numpy as np
from microkernel import MR, NR
from numba.extending import register_jitable
from simd import LINE, copy_floats, prefetch

B_LOOKAHEAD = 8  # rows: a tile's rows are too short for the hardware prefetcher to follow

# Numba counts references to array views with atomic instructions, which stall a hot loop.
# A function that allocates nothing can do without them.
uncounted = register_jitable(_nrt=False)


@uncounted
def ceil_div(size: int, step: int) -> int:
    return (size + step - 1) // step


@register_jitable
def empty_panels(count: int, depth: int, width: int) -> np.ndarray:
    """Room for panels that starts on a cache line, so that no vector load straddles two."""
    size = count * depth * width
    buffer = np.empty(size + LINE, np.float32)
    start = LINE - np.int64(buffer.ctypes.data) // buffer.itemsize % LINE
    return buffer[start : start + size].reshape(count, depth, width)


@uncounted
def pack_a(a: np.ndarray, i0: int, i1: int, k0: int, k1: int, panels: np.ndarray) -> None:
    """Copy `a[i0:i1, k0:k1]` to `panels[p, k, i]`."""
    whole, rest = divmod(i1 - i0, MR)
    for p in range(whole):
        rows = a[i0 + p * MR :, k0:k1]
        for k in range(k1 - k0):
            for i in range(MR):
                panels[p, k, i] = rows[i, k]
    if rest:
        for k in range(k1 - k0):
            copy_padded(a[i1 - rest : i1, k0 + k], panels[whole, k])


@uncounted
def pack_b(
    b: np.ndarray, k0: int, k1: int, j0: int, j1: int, panels: np.ndarray, ahead: int = B_LOOKAHEAD
) -> None:
    """Copy `b[k0:k1, j0:j1]` to `panels[q, k, j]`."""
    whole, rest = divmod(j1 - j0, NR)
    for k in range(k1 - k0):
        for j in range(j0, j1 if ahead else j0, LINE):
            prefetch(b, k0 + k + ahead, j)
        for q in range(whole):
            copy_floats(b[k0 + k], j0 + q * NR, panels[q, k], NR)
        if rest:
            copy_padded(b[k0 + k, j1 - rest : j1], panels[whole, k])


@uncounted
def copy_padded(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i] if i < len(source) else 0
