"""Reads a CPU profile out in words."""

from collections.abc import Iterator

from gemmladder.backends.cpu.hot_loop import BLAS, INTERPRETER
from gemmladder.results.figures import HotLoop
from gemmladder.results.outcomes import Sampled
from gemmladder.units import plural

ADVICE = {
    "python": {
        "scalar": "It vectorises when it runs along a row and counts from 0. In a tiled loop, "
        "`range(jj, min(jj + T, N))` loses SIMD because the index might be negative: slice the "
        "rows first, or cast the bounds to uint64.",
        "threads": "They need prange under parallel=True",
        "fma": "fastmath=True lets",
        "float64": "`total = 0.0` does that: use np.float32(0).",
    },
    "c++": {
        "scalar": "It vectorises under -O3 when it runs along a row, with its bounds in local "
        "variables. `__restrict__` on the pointers or `#pragma omp simd` helps, and a sum into one "
        "variable needs -ffast-math.",
        "threads": "They need `#pragma omp parallel for` under -fopenmp",
        "fma": "-O2 with -march=native lets",
        "float64": "A `double` sum or a constant such as 1.0 does that: use float, and 1.0f.",
    },
}


def findings(
    profile: Sampled, is_product: bool, family: str, is_disturbed: bool | None
) -> Iterator[str]:
    advice = ADVICE[family]
    places = profile.time_by_place
    if places.get(BLAS, 0) > 0.1:
        yield f"{places[BLAS]:.0%} of the time is spent in a BLAS library, not in the kernel."
    if places.get(INTERPRETER, 0) > 0.5:
        yield (
            f"{places[INTERPRETER]:.0%} of the time is spent in Python and NumPy. Either the "
            "loops are not under @njit, or the shape is so small that the call itself dominates."
        )
    if profile.hot_loop:
        yield from _about_the_loop(profile.hot_loop, is_product, advice)
    elif is_product:
        yield "No inner loop that multiplies floats was found in the samples."

    if profile.thread_speedup and profile.thread_speedup < 1.25 and not is_disturbed:
        yield (
            f"It gains little or nothing from threads. {advice['threads']}, and "
            "enough iterations to share out."
        )


def _about_the_loop(loop: HotLoop, is_product: bool, advice: dict[str, str]) -> Iterator[str]:
    if not loop.vector_bits:
        yield f"The inner loop has no SIMD: it is scalar. {advice['scalar']}"
    if loop.gathers:
        yield (
            f"The inner loop has lost most of its SIMD to gathers and scatters ({loop.gathers}), "
            "which move one float at a time. Run along a row, and count from 0."
        )
    if is_product and not loop.fmas:
        yield f"The inner loop has no FMAs. {advice['fma']} a multiply and an add become one."
    if loop.precision == "float64":
        yield f"The inner loop computes in float64. {advice['float64']}"
    if loop.spills:
        yield f"The inner loop moves {plural(loop.spills, 'vector')} to or from the stack."
    if is_product and loop.share < 0.5:
        yield (
            f"Only {loop.share:.0%} of the time is spent in the inner loop. The rest goes on "
            "starting it, on remainders and on copying: try a longer inner loop."
        )
