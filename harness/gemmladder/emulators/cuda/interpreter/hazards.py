"""Races, unwritten shared memory and missing waits, from stamps on each cell of memory.

Two accesses are ordered if one thread made both, or if a barrier of their block or of their one
warp lies between them. So a race is found whichever way the interpreter happened to run it.
"""

from typing import Any

import numpy as np

from .. import bytecode as bc
from ..bytecode import Fault
from . import state as s
from .native import native, per_lane
from .state import State, fail


@per_lane
def stamp_of(state: State, pc: int, thread: int) -> int:
    return state.scalars[s.CLOCK] << s.TIME_SHIFT | pc << s.PC_SHIFT | thread


@per_lane
def _is_unordered(stamp: int, thread: int, block_synced: int, warp_synced: int) -> bool:
    """For a stamp of this block."""
    other, time = stamp & s.THREAD_MASK, stamp >> s.TIME_SHIFT
    in_other_warp = other >> 5 != thread >> 5
    return other != thread and time >= block_synced and (in_other_warp or time >= warp_synced)


@per_lane
def are_settled(state: State, pc: int, warp: int, active: int, size: int) -> bool:
    """The short way for most loads: all read one shared array, as it was at the last barrier."""
    scalars, places, writes, reads = state.scalars, state.places, state.writes, state.reads
    number, now = places[0, 0], stamp_of(state, pc, 32 * warp)
    if active != 2**32 - 1 or state.regions[number, s.MEMORY] != bc.SHARED:
        return False
    shift, started, synced = scalars[s.CELL_SHIFT], scalars[s.BLOCK_START], scalars[s.BLOCK_SYNCED]
    for step in range(0, size, 1 << shift):
        first = state.regions[number, s.FIRST_CELL] + (step >> shift)
        for lane in range(32):
            cell = np.uint64(first + (places[1, lane] >> shift))
            last = writes[cell]
            is_settled = (started <= last >> s.TIME_SHIFT) & (last >> s.TIME_SHIFT < synced)
            if not is_settled & (places[0, lane] == number) & (last & s.IS_IN_FLIGHT == 0):
                return False
            _note_read(reads, cell, now + lane, synced)
    return True


@native
def watch(
    state: State, pc: int, warp: int, active: int, size: int, writes: bool, flag: int
) -> bool:
    """Check and stamp the places of the active lanes. `places[3]` says if a write is no change."""
    scalars, regions, places = state.scalars, state.regions, state.places
    shift, started, synced = scalars[s.CELL_SHIFT], scalars[s.BLOCK_START], scalars[s.BLOCK_SYNCED]
    warp_synced, now = state.warps[warp, s.SYNCED], stamp_of(state, pc, 32 * warp)
    for lane in range(state.warps[warp, s.LANES]):
        if not active >> lane & 1:
            continue
        region, offset, thread = regions[places[0, lane]], places[1, lane], 32 * warp + lane
        is_shared = region[s.MEMORY] == bc.SHARED
        if not is_shared:
            is_watched = region[s.MEMORY] == bc.GLOBAL and scalars[s.WATCHES_GLOBAL]
            if not (is_watched and (writes or region[s.IS_WRITTEN])):
                continue
            region[s.IS_WRITTEN] = 1
        own, first = now + lane, region[s.FIRST_CELL]
        for cell in range(first + (offset >> shift), first + (offset + size - 1 >> shift) + 1):
            last, fault = state.writes[cell], Fault.NONE
            if last >> s.TIME_SHIFT < started:  # not written by this block
                clashes = last != 0 and not is_shared
                if is_shared and (not writes or flag == s.IS_ATOMIC):
                    fault = Fault.UNWRITTEN
            else:
                clashes = _is_unordered(last, thread, synced, warp_synced)
                if last & s.IS_IN_FLIGHT:
                    fault = Fault.NO_WAIT
            is_harmless = last & flag & s.IS_ATOMIC or (writes and places[3, lane])
            if clashes and not is_harmless and fault == Fault.NONE:
                fault = Fault.WRITE_AFTER_WRITE if writes else Fault.READ_AFTER_WRITE
            if is_shared and writes and fault == Fault.NONE:
                for slot in range(2):
                    if _is_unordered(state.reads[cell, slot], thread, synced, warp_synced):
                        fault, last = Fault.WRITE_AFTER_READ, state.reads[cell, slot]
            if fault != Fault.NONE:
                return fail(state, fault.value, pc, thread, last)
            if writes:
                state.writes[cell] = own | flag
            elif is_shared:
                _note_read(state.reads, cell, own, synced)
    return True


@per_lane
def _note_read(reads: np.ndarray, cell: Any, own: int, synced: int) -> None:
    """Keep the last reader and one other, from another warp if there has been one."""
    last, other = reads[cell, 0], reads[cell, 1]
    other_warps = s.THREAD_MASK & ~31
    keeps_other = ((other ^ own) & other_warps != 0) & (other >> s.TIME_SHIFT >= synced)
    reads[cell, 1] = last if (last ^ own) & s.THREAD_MASK - 31 * keeps_other else other
    reads[cell, 0] = own


@native
def land_copies(state: State, thread: int, in_flight: int) -> None:
    """All but a thread's last `in_flight` groups of copies count as written now."""
    queue = state.queues[thread]
    while queue[s.OLDEST] < queue[s.NEWEST]:
        copy = state.copies[thread, queue[s.OLDEST] % s.MAX_COPIES]
        if copy[2] >= queue[s.COMMITTED] - in_flight:
            return
        for cell in range(copy[0], copy[1]):
            state.writes[cell] = stamp_of(
                state, state.writes[cell] >> s.PC_SHIFT & s.PC_MASK, thread
            )
        queue[s.OLDEST] += 1
