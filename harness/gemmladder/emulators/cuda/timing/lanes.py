"""Picks out one warp's request from the costliest access to each memory, for a picture."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...diagnostics import Site
from ..chips import WARP
from ..device.observers import Dispatch, Observer
from ..ptx import bytecode as bc
from ..ptx.bytecode import Op
from .listing import listing_of
from .probe import Access
from .requests import LINE, SECTOR, WORD, are_paired, distinct, is_global, wavefronts
from .sampling import follow

MATRIX_ROWS = 8  # of each matrix that ldmatrix loads


class Request(NamedTuple):
    site: Site
    memory: str  # "global" or "shared"
    writes: bool
    size: int  # the bytes for each lane
    offsets: list[int | None]  # each lane's, within its array
    cost: int  # in sectors, or in wavefronts
    least: int  # that the same bytes could cost
    lanes_together: int  # shared memory serves a wide request in parts of so many lanes
    is_matrix: bool  # of ldmatrix, in which each lane names one row


class LaneSampler(Observer):
    """It follows the first block of each launch, without running its arithmetic."""

    def __init__(self) -> None:
        self._worst: dict[tuple[str, Site], Request] = {}
        self._wasted: Counter[tuple[str, Site]] = Counter()
        self._spent: Counter[tuple[str, Site]] = Counter()

    def launching(self, dispatch: Dispatch) -> None:
        compiled = dispatch.kernel.code.compiled
        program = dispatch.kernel.program
        probe = listing_of(compiled.ptx, compiled.cubin, program.function.name).probe
        if probe.reads_arrays:  # its addresses depend on values, which a dry run lacks
            return
        launch = dispatch.launch
        threads = np.arange(math.prod(launch.block))
        trace = follow(probe, launch, dispatch.memory, np.zeros_like(threads), threads)
        for visit, weight in zip(trace.visits, trace.weights(), strict=True):
            if visit.pointers is None:
                continue
            warp = int(visit.warps.argmax())
            times = round(weight * visit.warps.sum() * math.prod(launch.grid))
            for column, access in enumerate(probe.stretches[visit.stretch].accesses):
                if request := _request(dispatch, access, visit.pointers[warp, column]):
                    self._add(request, times)

    def _add(self, request: Request, times: int) -> None:
        key = request.memory, request.site
        self._spent[key] += times * request.cost
        self._wasted[key] += times * (request.cost - request.least)
        worst = self._worst.setdefault(key, request)
        if (request.cost - request.least, request.cost) > (worst.cost - worst.least, worst.cost):
            self._worst[key] = request

    def costliest(self) -> list[Request]:
        """For each memory, from the line that wastes most, or else from the busiest."""
        requests = []
        for memory in ("global", "shared"):
            if keys := [key for key in self._worst if key[0] == memory]:
                key = max(keys, key=lambda key: (self._wasted[key], self._spent[key]))
                requests.append(self._worst[key])
        return requests


def _request(dispatch: Dispatch, access: Access, pointers: np.ndarray) -> Request | None:
    """None where a lane's pointer does not say which bytes it moves, as for a wmma fragment."""
    program = dispatch.kernel.program
    if access.is_fragment or not pointers.any():
        return None
    addresses = np.where(pointers, pointers + access.offset, 0)
    is_matrix = bool(program.code[access.pc, bc.OP] == Op.LOAD_MATRIX)
    if is_matrix:
        addresses[MATRIX_ROWS * program.code[access.pc, bc.COUNT] :] = 0
    can_pair = access.reads and not is_matrix
    together = WARP
    if is_global(addresses).any():
        memory, shift = "global", bc.WIDE_SHIFT
        cost = int(distinct(addresses // SECTOR).sum())
        least = math.ceil(distinct(addresses).sum() * access.size / SECTOR)
    elif ".shared" in program.origins[access.pc].text:
        memory, shift = "shared", bc.NARROW_SHIFT
        cost = int(wavefronts(addresses[None], access.size, can_pair)[0])
        unit = max(access.size, WORD)
        together = LINE // unit
        if together < WARP and can_pair and are_paired(addresses[None] // unit)[0]:
            together *= 2
        least = int(addresses.reshape(-1, together).any(axis=1).sum())
    else:
        return None
    offsets = [int(address) % 2**shift if address else None for address in addresses]
    site = dispatch.kernel.sites[access.pc]
    return Request(
        site, memory, access.writes, access.size, offsets, cost, least, together, is_matrix
    )
