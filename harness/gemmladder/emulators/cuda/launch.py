"""Sets up the interpreter for one launch of a decoded kernel, and runs it."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..diagnostics import Site
from . import bytecode as bc
from .assembler import SPECIAL, Type, Unsupported, literal
from .bytecode import Op
from .decoding import Program, decode
from .devices import WARP
from .faults import explain
from .interpreter import state as s
from .interpreter.blocks import run
from .memory import allocations
from .ptx import Variable, parse

Dim3 = tuple[int, int, int]
_MEMORIES = {"global": bc.GLOBAL, "shared": bc.SHARED, "local": bc.LOCAL, "const": bc.CONSTANT}
_ORDERS_MEMORY = ("membar", "fence", ".volatile", ".acquire", ".release")
BLOCKS_AT_A_TIME = 16  # between which Ctrl-C is heard
MAX_NUMBERED_BLOCKS = 2**22


class Launch(NamedTuple):
    grid: Dim3
    block: Dim3
    shared_bytes: int  # dynamic
    parameters: list[bytes]


def execute(
    program: Program,
    launch: Launch,
    sites: list[Site],
    variables: dict[str, np.ndarray],
    counts_traffic: bool = False,
    max_steps: int = 2**62,
) -> np.ndarray:
    """The counts for each row. `variables` keeps the module's own between launches."""
    threads, blocks = math.prod(launch.block), math.prod(launch.grid)
    warps = math.ceil(threads / WARP)
    storage = _storage(program, launch, variables)
    shift = _cell_shift(program)
    regions, shared_cells, cells = _regions(storage, program.regions, shift)

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.int64)

    state = s.State(
        code=program.code,
        rank=program.rank,
        counts=zeros(len(program.code), bc.COUNTERS),
        scalars=zeros(s.SCALARS),
        grid=np.array(launch.grid),
        block_starts=zeros(min(blocks, MAX_NUMBERED_BLOCKS)),
        registers=_registers(program, launch, warps),
        pcs=zeros(warps, WARP),
        warps=zeros(warps, s.WARP_COLUMNS),
        regions=regions,
        writes=zeros(cells),
        reads=zeros(shared_cells, 2),
        copies=zeros(warps * WARP, s.MAX_COPIES, 3),
        queues=zeros(warps * WARP, 3),
        places=zeros(7, WARP),
        matrices=np.zeros((3, 32, 32)),
    )
    state.warps[:, s.LANES] = np.minimum(WARP, threads - WARP * np.arange(warps))
    # A kernel with fences orders its blocks by hand, which the stamps cannot follow.
    has_fences = any(word in origin.text for origin in program.origins for word in _ORDERS_MEMORY)
    settings = [s.MAX_STEPS, s.CELL_SHIFT, s.COUNTS_TRAFFIC, s.WATCHES_GLOBAL]
    state.scalars[settings] = max_steps, shift, counts_traffic, not has_fences
    for first in range(0, blocks, BLOCKS_AT_A_TIME):
        run(state, first, min(first + BLOCKS_AT_A_TIME, blocks))
        if state.scalars[s.FAULT]:
            raise explain(state, program, launch.block, sites)
    return state.counts


@cache
def warm_up() -> None:
    """Load the interpreter, or compile it, by running a kernel that does nothing."""
    module = parse(".entry nothing() { }", ())
    execute(
        decode(module, module.functions["nothing"]), Launch((1, 1, 1), (1, 1, 1), 0, []), [], {}
    )


def _storage(
    program: Program, launch: Launch, variables: dict[str, np.ndarray]
) -> dict[int, np.ndarray]:
    storage = {number: allocation.bytes for number, allocation in allocations().items()}
    for number, variable in enumerate(program.regions, start=1):
        if number <= len(launch.parameters):
            storage[number] = np.frombuffer(bytearray(launch.parameters[number - 1]), np.uint8)
        elif variable.space in ("shared", "local"):
            copies = math.prod(launch.block) if variable.space == "local" else 1
            storage[number] = np.full(
                copies * (variable.size or launch.shared_bytes), 0xFF, np.uint8
            )
        else:
            storage[number] = variables.setdefault(variable.name, _initial(variable))
    return storage


def _initial(variable: Variable) -> np.ndarray:
    type, data = Type.named(variable.type), np.zeros(variable.size, np.uint8)
    assert type
    try:
        values = [literal(text, type) % 2**type.bits for text in variable.values]
    except Unsupported:  # the address of another variable: a use of it faults
        return data
    data.view(f"u{type.bits // 8}")[: len(values)] = values
    return data


def _cell_shift(program: Program) -> int:
    """A cell is as large as the smallest store, so that neighbours never share one."""
    code = program.code
    stores = np.isin(code[:, bc.OP], [Op.STORE, Op.ATOMIC, Op.COPY_ASYNC])
    stores &= code[:, bc.SPACE] != bc.LOCAL
    return (
        int((code[stores, bc.COUNT] * code[stores, bc.BITS] // 8).min(initial=16)).bit_length() - 1
    )


def _regions(
    storage: dict[int, np.ndarray], declared: list[Variable], shift: int
) -> tuple[np.ndarray, int, int]:
    """The table, and how many cells shared memory and all memory have."""
    table = np.zeros((max(storage, default=0) + 1, s.REGION_COLUMNS), np.int64)
    for number, data in storage.items():
        table[number, : s.FIRST_CELL] = data.ctypes.data, len(data), bc.GLOBAL
    for number, variable in enumerate(declared, start=1):
        table[number, s.MEMORY] = _MEMORIES[variable.space]
        table[number, s.SIZE] = variable.size or table[number, s.SIZE]
    ends = [0]
    for memory in (bc.SHARED, bc.GLOBAL):
        chosen = table[:, s.MEMORY] == memory
        cells = (table[chosen, s.SIZE] >> shift) + 1
        table[chosen, s.FIRST_CELL] = ends[-1] + np.cumsum(cells) - cells
        ends.append(ends[-1] + int(cells.sum()))
    return table, ends[1], ends[2]


def _registers(program: Program, launch: Launch, warps: int) -> np.ndarray:
    registers = np.zeros((warps, program.registers, WARP), np.int64)
    thread, (x, y, _) = np.arange(warps * WARP).reshape(warps, WARP), launch.block
    indices = [thread % x, thread // x % y, thread // (x * y), 0, 0, 0]
    values: list[Any] = [*indices, *launch.block, *launch.grid, thread // WARP, launch.shared_bytes]
    for number, (_, value) in enumerate(zip(SPECIAL, values, strict=True)):
        registers[:, number] = value
    if program.constants:
        registers[:, list(program.constants.values())] = list(program.constants)
    return registers
