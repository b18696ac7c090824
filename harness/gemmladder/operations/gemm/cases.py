"""The calls that make up a check."""

import itertools
import math

import numpy as np

from gemmladder.operations.cases import Case, Stage, unchanged
from gemmladder.operations.gemm import inputs
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.operations.numbers import Numbers

LONGEST, LARGEST_SIDE, WIDEST_TILE = 2**16, 4096, 2048
MOST_EDGES = 6
OWN_SECONDS = 30


def _shapes(text: str) -> list[GemmShape]:
    return [GemmShape.parse(word) for word in text.split()]


ONES = _shapes("1 2x1x1 1x2x1 1x1x2 1x1x67 1x61x1 59x1x1 1x97x89 83x1x79 73x71x1")
PRIMES = _shapes("2x3x5 7x5x3 13x17x11 31x37x41 127x131x113")
WHOLE_TILES = _shapes("2 4 8 16 32 64 96x48x192 128 256")
RAGGED = _shapes("67x64x64 64x68x64 64x64x69 100 259x267x275")
FAR_FROM_SQUARE = _shapes("4211x5x7 3x4201x6 1031x1033x3 6x1040x1050 1045x7x1060")
LONG_K = _shapes("17x19x2053 5x3x20011")
SHAPES = ONES + PRIMES + WHOLE_TILES + RAGGED + FAR_FROM_SQUARE + LONG_K

QUICK_FLOPS = GemmShape.cube(128).flops

_EXPONENTS = ((-45, -45), (55, 55), (-90, 90), (90, -90))
WIDE = (inputs.uneven, *(inputs.scaled(*exponents) for exponents in _EXPONENTS))  # past float16
MAGNITUDES = [Case(GemmShape(35, 53, 29), data) for data in (inputs.positive, inputs.zeros, *WIDE)]

_LOOKALIKES = (
    unchanged,
    *(vary(index) for vary in (inputs.renewed, inputs.nudged, inputs.shuffled) for index in (0, 1)),
)
REPEATS = [Case(shape, inputs.signed, variations=_LOOKALIKES) for shape in _shapes("23x29x19 128")]

# Long enough for threads to overlap, with few enough elements of c for them to collide.
CONTENDED = [Case(shape, inputs.integers) for shape in _shapes("48x64x4100 200x210x220")]

# Past the thresholds at which fast kernels change strategy. A slow kernel does not get them all.
LARGE = [
    Case(GemmShape.cube(512), inputs.sparse),
    Case(GemmShape(521, 541, 563), inputs.integers),
    Case(GemmShape(1031, 1049, 1061), inputs.integers),
    Case(GemmShape.cube(1000), inputs.sparse),
]

# For a kernel that declares Strassen's bound: sizes at which the recursion pays.
RECURSIVE = [
    Case(GemmShape(2051, 2049, 2053), inputs.signed),
    Case(GemmShape(2050, 2061, 2048), inputs.integers),
    Case(GemmShape(4099, 4098, 4097), inputs.integers),
    Case(GemmShape(4096, 4101, 4103), inputs.signed),
]

# For a kernel that declares the split bound: sums in which tensor cores' truncations would pile up.
LONG_SUMS = [Case(GemmShape(67, 65, 2047), data) for data in (inputs.positive, inputs.lopsided)]
SPIKED = [Case(GemmShape(20, 24, 2053), inputs.spiked)]
# Such a kernel may also leave a large operand whole, if the other one is too thin to repay a split.
SKINNY = [Case(shape, inputs.signed) for shape in _shapes("17x521x515 521x17x515")]

# An emulated GPU does a few million FMAs in a tenth of a second, so long axes come one at a time.
_EMULATED = _shapes("2x3x5 31x37x41 64 67x64x64 64x68x64 64x64x69 96x48x192 136x152x72 259x267x19")
_EMULATED += _shapes("4211x5x7 3x4201x6 5x3x2053")
_COURSE_LENGTHS = _shapes("10007x2x3 2x10007x3 2x3x10007")
# Enough tiles to fill a GPU, where a launcher may choose a larger one. The first is for a forecast.
FILLING = [
    Case(GemmShape(261, 523, 32), inputs.signed),
    Case(GemmShape(1411, 1541, 35), inputs.signed),
]
# More tiles than an H100 has multiprocessors, so that a persistent block takes a second. They lie
# in several columns, and their rows do not divide into whole groups.
SECOND_TILES = GemmShape(8500, 260, 130)
# One tile, deep enough for K to be split, whose rows TMA can store.
SLICED = GemmShape(20, 24, 2053)

# Thin enough for the interpreter, and long enough for several tiles on each axis in turn.
THIN = [Case(shape, inputs.integers) for shape in _shapes("2 9x10x11 2x3x1100 530x3x2 3x1100x2")]


def gpu_stages(rng: np.random.Generator, dtype: str, on_device: bool) -> list[Stage]:
    cases = [Case(shape, inputs.signed) for shape in ONES + _EMULATED]
    cases += [Case(shape, inputs.integers) for shape in _EMULATED + _COURSE_LENGTHS]
    cases += [Case(shape, inputs.sparse) for shape in (_EMULATED[-1], GemmShape.cube(64))]
    cases = _by_size(cases + _every_remainder(32, rng))
    cases += [case for case in MAGNITUDES if dtype == "float32" or case.values not in WIDE]
    return [
        Stage(_in(dtype, cases + REPEATS[:1])),
        Stage(_in(dtype, FILLING + LARGE * on_device), budget=2.5 if on_device else 5),
    ]


def host_stages(rng: np.random.Generator, is_recursive: bool) -> list[Stage]:
    kinds = (inputs.signed, inputs.integers, inputs.sparse)
    cases = [Case(shape, data) for shape in SHAPES for data in kinds] + _every_remainder(64, rng)
    return [
        Stage(_by_size(cases) + MAGNITUDES + REPEATS),
        Stage(CONTENDED, on_all_threads=True, repeat_for=0.5),
        Stage([CONTENDED[-1], *LARGE], on_all_threads=True, budget=2.5),
        *[Stage([LARGE[-1], *RECURSIVE], on_all_threads=True, budget=12, follows=LARGE[-1])]
        * is_recursive,
    ]


def own_stages(numbers: Numbers, dtype: str) -> list[Stage]:
    """Shapes at and just past the kernel's own numbers, and whole multiples of its moduli."""
    edges = sorted(size for size in numbers.every if 64 < size <= LONGEST)[-MOST_EDGES:]
    thin = [
        shape for size in edges for past in (0, 1) for shape in sorted(_turns(size + past, 3, 2))
    ]
    moduli = sorted(size for size in numbers.moduli if 1 < size <= WIDEST_TILE)
    aligned = {math.lcm(32, *(size for size in moduli if 128 % size == 0))}
    aligned |= {size for size in moduli if 128 % size}
    # No two axes are equal, so that one used for another shows. Cubes lead up to a large one.
    whole = [GemmShape(size, 2 * size, 3 * size) for size in aligned]
    whole += [GemmShape.cube(n) for size in aligned if size > 256 for n in (256, size // 2, size)]
    return [
        Stage([Case(shape, inputs.integers, dtype) for shape in thin]),
        Stage(
            _by_size([Case(shape, inputs.integers, dtype) for shape in sorted(set(whole))]),
            on_all_threads=True,
            budget=OWN_SECONDS,
        ),
    ]


def crossings(numbers: Numbers, dtype: str) -> list[Case]:
    """Several axes together at, or past, each of the kernel's own numbers. Cubes come late."""
    sides = {size for size in numbers.every if 32 < size <= LARGEST_SIDE}
    for limit in (size for size in numbers.every if size > WIDEST_TILE):  # on an area or a volume
        sides |= {math.isqrt(limit), *(math.ceil((limit / share) ** (1 / 3)) for share in (1, 2))}
    moduli = [size for size in numbers.moduli if 1 < size <= WIDEST_TILE]
    shapes = {GemmShape(*sizes) for sizes in itertools.permutations(sorted(moduli)[-4:], 3)}
    for side in (side for side in sides if side <= LARGEST_SIDE):
        shapes |= {GemmShape.cube(side), GemmShape.cube(side + 1), *_turns(side, side, 3)}
        for step in {1, math.lcm(*moduli), *moduli}:
            past = (side // step + 1) * step
            if past <= LARGEST_SIDE + WIDEST_TILE:
                shapes.add(GemmShape(past, past + step, past + 2 * step))
                shapes |= _turns(past, past + step, max(step, 3))
    shapes |= {
        shape
        for pair in itertools.permutations(sorted(sides & numbers.every)[-MOST_EDGES:], 2)
        for shape in _turns(pair[0] + 1, pair[1] + 1, 3)
    }
    in_order = sorted(shapes, key=lambda one: (one.flops * (1 + (len({*one}) == 1)), one))
    return [Case(shape, inputs.integers, dtype) for shape in in_order]


def spot_check(dtype: str) -> list[Case]:
    return [Case(shape, inputs.signed, dtype) for shape in _shapes("1 7x5x3 64 67x70x101")]


def along_each_axis(shape: GemmShape, dtype: str) -> list[Case]:
    """Thin calls as long as `shape`, which show a grid or a loop that stops short of it."""
    thinnest = GemmShape(1, 1, 1)
    reaches = {axis: min(size, LONGEST) for axis, size in shape.sizes.items() if size > 128}
    shapes = [thinnest._replace(**{axis: size}) for axis, size in reaches.items()]
    # Integers show one term missing from a long sum, but the few that matter may be zeros.
    kinds = inputs.integers, inputs.positive
    return [Case(one, data, dtype) for one in shapes for data in kinds]


def quick_cases() -> list[Case]:
    cases = [Case(shape, inputs.signed) for shape in SHAPES if shape.flops <= QUICK_FLOPS]
    return _by_size(cases) + MAGNITUDES + REPEATS


def _every_remainder(tile: int, rng: np.random.Generator) -> list[Case]:
    """Each axis takes every size up to `tile`, and so every remainder of a tile or a vector."""
    axes = (map(int, rng.permutation(tile) + 1) for _ in "mnk")
    return [Case(GemmShape(*sizes), inputs.signed) for sizes in zip(*axes, strict=True)]


def _turns(x: int, y: int, z: int) -> set[GemmShape]:
    return {GemmShape(x, y, z), GemmShape(z, x, y), GemmShape(y, z, x)}


def _in(dtype: str, cases: list[Case]) -> list[Case]:
    return [case._replace(dtype=dtype) for case in cases]


def _by_size(cases: list[Case]) -> list[Case]:
    return sorted(cases, key=lambda case: case.shape.flops)
