"""Count the bytes of Strassen's sums that each of O7's threads makes.

It runs O7's own loops in Python, with counters in place of all that touches a matrix.
"""

import argparse
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from gemmladder.worker.loading import load_function

O7 = Path(__file__).parents[1] / "cpu" / "o7_strassen.py"
THREADS = (1, 2, 4, 8, 16)


def packed_bytes(gemm: Any, size: int, threads: int) -> list[int]:
    """Return each thread's bytes, for a product of that size on each side."""
    o7 = gemm.py_func.__globals__
    counts = [0] * threads
    running = 0

    def count(sums: Any) -> None:
        counts[running] += 4 * sums.rows * sums.columns

    def on_threads(work: int, arguments: tuple[Any, ...], threads: int) -> None:
        nonlocal running
        for running in range(threads):
            o7["share"](*arguments, running, threads)

    def unwritten(*shape: int) -> np.ndarray:
        return np.broadcast_to(np.float32(0), shape)

    idle = [
        "as_rows",
        "clear",
        "fence",
        "multiply_tile",
        "own_spare",
        "scatter",
        "wish_for",
        "wish_for_terms",
    ]
    stand_ins: dict[str, Any] = dict.fromkeys(idle, lambda *arguments: 0)
    stand_ins |= {
        "gather": lambda total, sums, is_shared: count(sums),
        "pack_sums": lambda sums, panels: count(sums),
        "on_threads": on_threads,
        "get_num_threads": lambda: threads,
        "own_a_tile": unwritten,
        "shared_panels": lambda depth, columns, which: unwritten(1, depth, columns),
        "borrowed": lambda matrix: matrix,
        "own_wishes": lambda: unwritten(0),
    }
    with patch.dict(o7, stand_ins):
        gemm.py_func(*[unwritten(size, size)] * 3)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", type=int, nargs="?", default=4096)
    size = parser.parse_args().size
    # The cut-over follows the host, so it is set here to give two levels.
    gemm = load_function(O7, "gemm", {"SMALLEST_BLOCK": size // 4})
    print("| threads | MB in all (counted) | MB of the busiest thread |\n| ---: | ---: | ---: |")
    for threads in THREADS:
        counts = packed_bytes(gemm, size, threads)
        print(f"| {threads} | {sum(counts) / 1e6:.0f} | {max(counts) / 1e6:.0f} |")


if __name__ == "__main__":
    main()
