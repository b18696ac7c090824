"""From samples of the program counter to the hottest loop, and the instructions in it."""

import platform
import re
from collections import Counter
from typing import NamedTuple

from gemmladder.backends.cpu.protocol import Samples
from gemmladder.results.figures import HotLoop
from gemmladder.worker.native import LIBRARY

COMPILED, BLAS, INTERPRETER = "compiled kernel", "BLAS", "Python and NumPy"
OTHER = "other libraries"
MAX_LOOP_BYTES = 4096


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str

    def __str__(self) -> str:
        return f"{self.mnemonic} {self.operands}".strip()


class _Syntax(NamedTuple):
    """How one architecture spells the instructions that matter here."""

    decoder: tuple[str, str]  # Capstone's names for it
    branch: str
    fma: str
    multiply: str
    add: str
    gather: str
    spill: str
    load: str
    store: str
    double: str
    widths: dict[int, str]


_X86 = _Syntax(
    decoder=("CS_ARCH_X86", "CS_MODE_64"),
    branch=r"j\w+ (0x\w+)$",
    fma=r"vfn?m(add|sub)",
    multiply=r"v?mul[ps][sd] ",
    add=r"v?(add|sub)[ps][sd] ",
    gather=r"v\w*(gather|scatter)",
    spill=r".*[xyz]mmword ptr \[rsp",
    load=r"\w+ [xyz]mm\d.* ptr ",
    store=r"\w+ \w+ ptr .*, [xyz]mm\d",
    double=r"\w+d ",
    widths={512: r"\w+p[sd] zmm", 256: r"\w+p[sd] ymm", 128: r"\w+p[sd] xmm"},
)
_ARM = _Syntax(
    decoder=("CS_ARCH_ARM64", "CS_MODE_ARM"),
    branch=r"(?:b|b\.\w+|[ct]bn?z) .*#(0x\w+)$",
    fma=r"fn?m(l[as]|add?|su?b) ",
    multiply=r"fmul ",
    add=r"f(add|sub) ",
    gather=r"(ld|st)1 \{v\d+\.s\}\[",
    spill=r"(ld|st)u?[rp] q.*\[sp",
    load=r"ld\w+ \{?[qdsvz]\d",
    store=r"st\w+ \{?[qdsvz]\d",
    double=r"\w+ (d\d|v\d+\.2d|z\d+\.d)",
    # SVE's code does not say how wide its z registers are, but 128 bits is the least.
    widths={128: r"\w+ (v\d+\.(4s|2d)|z\d+\.[sd])", 64: r"\w+ v\d+\.2s"},
)


def time_by_place(samples: Samples) -> dict[str, float]:
    counts: Counter[str] = Counter()
    for _, count, library in samples.samples:
        counts[_place(library)] += count
    return {place: count / counts.total() for place, count in counts.most_common()}


def _place(library: str) -> str:
    if re.search("blas|mkl|blis|accelerate", library, re.IGNORECASE):
        return BLAS
    if "python" in library.lower():  # extension modules too: `_multiarray_umath.cpython-311...`
        return INTERPRETER
    return COMPILED if library in ("", LIBRARY) else OTHER


def find_hot_loop(samples: Samples, architecture: str = platform.machine()) -> HotLoop | None:
    """The innermost loop with the most samples, among those that multiply floats."""
    syntax = _X86 if architecture == "x86_64" else _ARM
    weights: Counter[tuple[Instruction, ...]] = Counter()
    loops: dict[int, tuple[Instruction, ...]] = {}
    for address, count, _ in samples.samples:
        if address not in loops:
            loop = loops[address] = _loop_around(address, samples, syntax)
            if _is_innermost(loop, syntax):
                loops |= dict.fromkeys((instruction.address for instruction in loop), loop)
        weights[loops[address]] += count

    for loop, count in weights.most_common():
        lines = list(map(str, loop))
        if _is_innermost(loop, syntax) and _matching(f"{syntax.fma}|{syntax.multiply}", lines):
            return _summarise(lines, count / weights.total(), syntax)
    return None


def _loop_around(address: int, samples: Samples, syntax: _Syntax) -> tuple[Instruction, ...]:
    """Read on to the first branch that leads back over `address`."""
    for instruction in _decode(address, MAX_LOOP_BYTES, samples, syntax):
        target = _target(instruction, syntax)
        if target is not None and address - MAX_LOOP_BYTES < target <= address:
            return _decode(target, instruction.address + instruction.size - target, samples, syntax)
    return ()


def _is_innermost(loop: tuple[Instruction, ...], syntax: _Syntax) -> bool:
    targets = ((_target(instruction, syntax), instruction.address) for instruction in loop)
    return not any(to is not None and loop[0].address < to <= at for to, at in targets)


def _target(instruction: Instruction, syntax: _Syntax) -> int | None:
    branch = re.match(syntax.branch, str(instruction))
    return int(branch[1], 16) if branch else None


def _decode(start: int, size: int, samples: Samples, syntax: _Syntax) -> tuple[Instruction, ...]:
    import capstone  # which a check should not wait for

    decoder = capstone.Cs(*(getattr(capstone, name) for name in syntax.decoder))
    decoded = decoder.disasm_lite(samples.code(start, size), start)
    return tuple(Instruction(*fields) for fields in decoded)


def _matching(pattern: str, lines: list[str]) -> list[str]:
    return [line for line in lines if re.match(pattern, line)]


def _summarise(lines: list[str], share: float, syntax: _Syntax) -> HotLoop:
    products = _matching(f"{syntax.fma}|{syntax.multiply}", lines)
    bits = next((bits for bits, width in syntax.widths.items() if _matching(width, products)), 0)
    adds = _matching(syntax.add, lines)
    return HotLoop(
        share=share,
        vector_bits=bits,
        lanes=max(1, bits // (64 if _matching(syntax.double, products) else 32)),
        precision="float64" if _matching(syntax.double, products + adds) else "float32",
        fmas=len(_matching(syntax.fma, lines)),
        multiplies=len(_matching(syntax.multiply, lines)),
        adds=len(adds),
        gathers=len(_matching(syntax.gather, lines)),
        spills=len(_matching(syntax.spill, lines)),
        loads=len(_matching(syntax.load, lines)),
        stores=len(_matching(syntax.store, lines)),
        instructions=lines,
    )
