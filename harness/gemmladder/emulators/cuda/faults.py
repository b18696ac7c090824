"""Puts the interpreter's faults into words, with their lines and threads."""

import re

import numpy as np

from ..diagnostics import KernelError, NotEmulated, Site
from . import bytecode as bc
from .bytecode import Fault, Op
from .decoding import Program
from .interpreter import state as s
from .memory import allocations

_SYNC = "Put __syncthreads() between the two. A loop needs one before it refills a tile, too."
_RACES = {
    Fault.READ_AFTER_WRITE: "wrote",
    Fault.WRITE_AFTER_WRITE: "also wrote",
    Fault.WRITE_AFTER_READ: "read",
}


def explain(
    state: s.State, program: Program, block: tuple[int, ...], sites: list[Site]
) -> KernelError | NotEmulated:
    fault, pc, thread, region, offset, other = map(int, state.scalars[s.FAULT :])
    site, row = sites[pc], program.code[pc]
    who = f"thread {_index(thread, block)} of block {_index(state.scalars[s.BLOCK], state.grid)}"
    verb = "writes" if row[bc.OP] in (Op.STORE, Op.ATOMIC) else "reads"
    is_shared = state.regions[region, s.MEMORY] == bc.SHARED
    verb = "writes" if row[bc.OP] == Op.COPY_ASYNC and is_shared else verb
    name = _region_name(program, region)
    action = f"{who} {verb} byte {offset:,} of {name}"

    def error(kind: str, message: str, fix: str) -> KernelError:
        return KernelError(message, fix, site, kind)

    if fault == Fault.UNSUPPORTED:
        return NotEmulated(f"the instruction {program.origins[pc].text}", site)
    if fault == Fault.OUT_OF_BOUNDS:
        size = f"which has {state.regions[region, s.SIZE]:,} bytes"
        where = f"{action}, {size}" if region else f"{who} {verb} at {offset:#x}, in no array"
        fix = "Guard the last tile. For extern __shared__, pass its size as shared_mem=."
        return error("out-of-bounds", f"out-of-bounds access of {other} bytes: {where}", fix)
    if fault == Fault.MISALIGNED:
        fix = "A row whose length is no multiple of the vector's needs scalar accesses, or padding."
        return error(
            "misaligned", f"misaligned access: {action}, which needs {other}-byte alignment", fix
        )
    if fault == Fault.UNWRITTEN:
        fix = (
            "Is a __syncthreads() missing, which makes this a race? Or fill the tile's edge with "
            "zeros."
        )
        return error("undefined", f"read of unwritten shared memory: {action}", fix)
    if fault == Fault.BARRIER:
        there = state.pcs.flat[other]
        went = (
            "has exited"
            if program.code[there, bc.OP] == Op.EXIT
            else f"waits on line {sites[there].line}"
        )
        message = (
            f"a barrier that not all threads reach: {who} waits here, and thread "
            f"{_index(other, block)} {went}"
        )
        return error(
            "barrier",
            message,
            "Guard the loads and stores, not the barrier. Return only after the last.",
        )
    if fault == Fault.WARP_DIVERGED:
        message = (
            f"{who} waits at {program.origins[pc].text} for lanes {other:#010x} of its warp, which "
            f"never come"
        )
        return error(
            "barrier", message, "Every lane in the mask must reach a warp-wide instruction."
        )
    if fault == Fault.TRAP:
        return error("error", f"{who} failed an assertion, or trapped", "")
    if fault == Fault.ENDLESS:
        message = (
            f"{who} is still running after {state.scalars[s.MAX_STEPS]:,} instructions of its block"
        )
        return error("hang", message, "Look for a loop that never ends.")

    by = f"thread {_index(other & s.THREAD_MASK, block)}"
    line = sites[other >> s.PC_SHIFT & s.PC_MASK].line
    if fault == Fault.NO_WAIT:
        message = (
            f"missing wait on an asynchronous copy: {action}, which {by} began to fill on line "
            f"{line}"
        )
        return error(
            "race", message, "Commit the group, wait for it, and then call __syncthreads()."
        )
    if other >> s.TIME_SHIFT < state.scalars[s.BLOCK_START]:
        started = state.block_starts[: state.scalars[s.BLOCK]]
        number = np.searchsorted(started, other >> s.TIME_SHIFT, side="right") - 1
        by += f" of block {_index(number, state.grid)}"
    memory = "shared" if is_shared else "global"
    message = f"race in {memory} memory: {action}, which {by} {_RACES[Fault(fault)]} on line {line}"
    fix = _SYNC if is_shared else "Give each element to one thread, or use atomicAdd."
    return error("race", message, fix)


def _index(number: int | np.integer, sizes: tuple[int, ...] | np.ndarray) -> str:
    return str(tuple(map(int, np.unravel_index(number, tuple(sizes), order="F"))))


def _region_name(program: Program, region: int) -> str:
    if region > len(program.regions) or not region:
        allocation = allocations().get(region)
        return f"`{allocation.name}`" if allocation and allocation.name else "an array"
    variable = program.regions[region - 1]
    if variable.space == "local":
        return "its local arrays"
    # A C++ name ends with its length and its letters.
    ends = (
        m for m in re.finditer(r"(?=(\d+)([A-Za-z_]\w*))", variable.name) if len(m[2]) == int(m[1])
    )
    return f"{variable.space} `{next((m[2] for m in ends), variable.name)}`"
