"""Which kernels each study times, at which sizes and on how many threads."""

from collections.abc import Sequence
from typing import NamedTuple

from gemmladder import defaults
from gemmladder.problems.gemm.shape import Shape
from gemmladder.results.records import StudyName
from gemmladder.runner.kernels import Kernel

TOP_LEVELS = 2


class Point(NamedTuple):
    kernel: Kernel
    shape: Shape
    threads: int


class Study(NamedTuple):
    name: StudyName
    points: list[Point]


def ablation(ladder: Sequence[Kernel], sizes: Sequence[int], threads: int) -> Study:
    return _grid("ablation", ladder, sizes, [threads])


def scaling(ladder: Sequence[Kernel], sizes: Sequence[int], threads: int) -> Study:
    """O1 and the top levels, by size."""
    top = ladder[-TOP_LEVELS:]
    kernels = [kernel for kernel in ladder if kernel.info.level == 1 or kernel in top]
    return _grid("scaling", kernels, sizes, [threads])


def thread_scaling(ladder: Sequence[Kernel], sizes: Sequence[int], threads: int) -> Study:
    """The top levels at one of the sizes, on 1, 2, 4 ... threads."""
    size = min(sizes, key=lambda size: abs(size - defaults.THREADS_SIZE))
    counts = sorted({2**power for power in range(threads.bit_length())} | {threads})
    return _grid("threads", ladder[-TOP_LEVELS:], [size], counts)


def sweep(ladder: Sequence[Kernel], sizes: Sequence[int], threads: int) -> Study:
    candidates = [candidate for kernel in ladder for candidate in kernel.candidates()]
    return _grid("sweep", candidates, sizes, [threads])


def _grid(
    name: StudyName, kernels: Sequence[Kernel], sizes: Sequence[int], thread_counts: Sequence[int]
) -> Study:
    points = [
        Point(kernel, Shape.cube(size), threads)
        for kernel in kernels
        for size in sizes
        for threads in thread_counts
    ]
    return Study(name, points)
