"""Everything that a launch reads and changes, as arrays."""

from typing import NamedTuple

import numpy as np

from .native import native

# The columns of `regions`.
HOST, SIZE, MEMORY, FIRST_CELL, IS_WRITTEN = range(REGION_COLUMNS := 5)
# The columns of `warps`: masks of lanes, and then when the warp last synchronised.
ALIVE, AT_BARRIER, AT_WARP_SYNC, SYNCED, LANES = range(WARP_COLUMNS := 5)
# The entries of `scalars`.
(
    CLOCK, BLOCK, BLOCK_START, BLOCK_SYNCED, STEPS, MAX_STEPS, CELL_SHIFT, COUNTS_TRAFFIC,
    WATCHES_GLOBAL, FAULT, FAULT_PC, FAULT_THREAD, FAULT_REGION, FAULT_OFFSET, FAULT_OTHER,
) = range(SCALARS := 15)  # fmt: skip
# A stamp says who touched a cell of memory, and when: a thread, a row, two flags and the clock.
THREAD_MASK, PC_SHIFT, PC_MASK, TIME_SHIFT = 1023, 10, 2**22 - 1, 34
IS_ATOMIC, IS_IN_FLIGHT = 1 << 32, 1 << 33
# The columns of `queues`, and how many copies one thread can have in flight.
OLDEST, NEWEST, COMMITTED = range(3)
MAX_COPIES = 256


class State(NamedTuple):
    code: np.ndarray
    rank: np.ndarray
    counts: np.ndarray  # [row, counter]
    scalars: np.ndarray
    grid: np.ndarray
    block_starts: np.ndarray  # the clock at which each block began
    registers: np.ndarray  # [warp, register, lane]
    pcs: np.ndarray  # [warp, lane], of the lanes that are not running
    warps: np.ndarray
    regions: np.ndarray
    writes: np.ndarray  # the stamp of each cell's last write
    reads: np.ndarray  # for shared memory, the stamps of two threads' reads
    copies: np.ndarray  # [thread, slot]: the first cell, the end and the group of a copy
    queues: np.ndarray
    places: np.ndarray  # scratch: each lane's region, offset and host address, and more
    matrices: np.ndarray  # scratch: A, B and C of an MMA


@native
def fail(state: State, fault: int, pc: int, thread: int, other: int) -> bool:
    """Always False, so that a caller can return it. The place is that of the thread's lane."""
    scalars = state.scalars
    scalars[FAULT], scalars[FAULT_PC], scalars[FAULT_THREAD] = fault, pc, thread
    scalars[FAULT_REGION] = state.places[0, thread % 32]
    scalars[FAULT_OFFSET], scalars[FAULT_OTHER] = state.places[1, thread % 32], other
    return False
