"""Runs a grid a cluster at a time, and within a cluster each block until it has to wait."""

import itertools
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ....diagnostics import KernelError, Site
from ...gaps import lacks
from ...ptx import bytecode as bc
from ...ptx.bytecode import Fault
from ...ptx.served import Serve
from ..faults import Names
from ..interface import Settings
from ..interpreter import state as s
from ..scheduling import Scheduler
from .bulk_copies import BulkCopies
from .cluster import Block, Cluster, Request, Stopped
from .mbarriers import Mbarriers
from .meetings import Meetings
from .warpgroups import Warpgroups

TIMEOUTS = 64  # after which threads that only ever wait again are in a deadlock
_OWN = ("registers", "pcs", "warps", "threads", "doubts", "copies")


class _Running:
    """One cluster, with the units that serve it."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster, self.timeouts = cluster, 0
        self.mbarriers, self.meetings = mbarriers, meetings = Mbarriers(cluster), Meetings(cluster)
        copies, warpgroups = BulkCopies(cluster, mbarriers), Warpgroups(cluster, mbarriers)
        self.servers: dict[int, Callable[[Request], None]] = {
            Serve.INIT_BARRIER: mbarriers.init,
            Serve.ARRIVE: mbarriers.arrive,
            Serve.WAIT_PHASE: mbarriers.wait,
            Serve.NAMED_BARRIER: meetings.at_named,
            Serve.CLUSTER_ARRIVE: meetings.arrive_in_cluster,
            Serve.CLUSTER_WAIT: meetings.wait_for_cluster,
            Serve.PROXY_FENCE: cluster.fence_proxy,
            Serve.BULK_LOAD: copies.load,
            Serve.BULK_STORE: copies.store,
            Serve.COMMIT_STORES: copies.commit,
            Serve.WAIT_STORES: copies.wait,
            Serve.FENCE_PRODUCTS: warpgroups.fence,
            Serve.PRODUCT: warpgroups.multiply,
            Serve.COMMIT_PRODUCTS: warpgroups.commit,
            Serve.WAIT_PRODUCTS: warpgroups.wait,
            Serve.USE_ACCUMULATORS: warpgroups.check_uses,
        }

    def next_block(self) -> Block | None:
        """None if all have ended, or if some poll a flag that another cluster has to set."""
        blocks, progress = self.cluster.blocks, self.cluster.state.scalars[s.PROGRESS]
        while not all(block.has_ended for block in blocks):
            if not any(block.can_run for block in blocks):
                self.meetings.count_exits()
            for block in blocks:
                if block.can_run or block.polls_since not in (None, progress):
                    return block
            if self.mbarriers.land_a_copy():
                continue
            if any(block.polls_since is not None for block in blocks):
                break
            self.timeouts += 1
            if self.timeouts > TIMEOUTS or not self.mbarriers.time_out():
                raise self._deadlock()
        return None

    def _deadlock(self) -> KernelError:
        cluster, by_row = self.cluster, {}
        for request, awaited in reversed(cluster.held.values()):
            line = cluster.sites[request.pc].line
            by_row[request.pc] = f"{cluster.who(request)} waits on line {line} for {awaited()}"
        waits, fix = "; ".join(by_row.values()), "Every thread that it counts must come."
        return self.mbarriers.deadlock(waits) or cluster.error(
            "barrier", next(iter(by_row)), f"deadlock: {waits}", fix
        )


class ClusterScheduler(Scheduler):
    """The state has shared memory and its cells for each block of one cluster."""

    def __init__(
        self, state: s.State, shared_cells: int, settings: Settings, sites: list[Site], names: Names
    ) -> None:
        program = names.program
        self._shape = names.launch.cluster
        self._size = math.prod(self._shape)
        super().__init__(state, shared_cells * self._size, settings)
        self._program, self._sites, self._names = program, sites, names
        self._row = cache(lambda pc: program.code[pc].tolist())
        self._warn = cache(settings.on_warning)  # once for each launch
        own = {name: getattr(state, name) for name in _OWN}
        others = ({name: np.empty_like(own[name]) for name in _OWN} for _ in range(self._size - 1))
        self._parts = [own, *others]
        for parts, name in itertools.product(self._parts[1:], ("registers", "warps")):
            parts[name][...] = own[name]
        self._tables = self._lay_out_ranks(shared_cells)
        self._running: _Running
        self._block: Block | None = None

    def _lay_out_ranks(self, shared_cells: int) -> list[np.ndarray]:
        """Each rank's own regions. All ranks' shared ones are also kept where `mapa` points."""
        regions, count, tables = self.state.regions, len(self._program.regions) + 1, []
        if count > bc.RANK_REGIONS and self._size > 1:
            lacks(f"a cluster whose kernel has over {bc.RANK_REGIONS - 1} variables")
        for rank in range(self._size):
            tables.append(table := regions[:count].copy())
            is_shared = table[:, s.MEMORY] == bc.SHARED
            in_arena = is_shared | (table[:, s.MEMORY] == bc.LOCAL)
            table[in_arena, s.HOST] += rank * len(self.state.arena) // self._size
            table[is_shared, s.FIRST_CELL] += rank * shared_cells
            if count <= bc.RANK_REGIONS:
                regions[(rank + 1) * bc.RANK_REGIONS + np.flatnonzero(is_shared)] = table[is_shared]
        return tables

    def run(self, blocks: int, resident: int) -> None:
        super().run(blocks // self._size, max(resident // self._size, 1))

    @property
    def suspicion(self) -> str:
        return self._running.cluster.suspicion

    def _begin(self, first: int, end: int) -> int:
        grid, shape = self._names.launch.grid, self._shape
        corner = np.multiply(np.unravel_index(first, np.floor_divide(grid, shape), "F"), shape)
        places = corner[:, None] + np.unravel_index(range(self._size), shape, "F")
        numbers = np.ravel_multi_index(tuple(places), grid, order="F").tolist()
        blocks = [Block(rank, number, self._parts[rank]) for rank, number in enumerate(numbers)]
        for parts in self._parts:
            parts["warps"][:, s.HELD] = 0
            parts["registers"][:, self._program.in_flight] = 0
        self._running = _Running(
            Cluster(self.state, self._program, self._sites, self._names, blocks, self._warn)
        )
        self._advance(s.NAPS)
        return first + 1

    def _block_state(self) -> list[np.ndarray]:
        state, cells = self.state, slice(self._shared_cells)
        parts = [state.arena, state.arena_doubts]
        parts += [state.writes[cells], state.reads[cells], state.atomics[cells]]
        return parts + [array for own in self._parts for array in own.values()]

    def _set_aside(self) -> Any:
        return self._running, super()._set_aside()

    def _resume(self, saved: Any, patience: int) -> None:
        self._running, self._block = saved[0], None
        for part, values in zip(self._block_state(), saved[1], strict=True):
            part[...] = values
        for block in self._running.cluster.blocks:
            block.can_run |= block.polls_since is not None
        self._advance(patience)

    def _advance(self, patience: int) -> None:
        """Until the cluster ends, stalls or has a fault."""
        running, scalars = self._running, self.state.scalars
        running.cluster.state = self.state
        while block := running.next_block():
            self._enter(block, patience)
            try:
                self._serve(block)
            except Stopped:
                return
            fault = scalars[s.FAULT]
            if fault not in (Fault.NONE, Fault.IDLE, Fault.STALLED):
                return
            block.can_run, block.has_ended = False, fault == Fault.NONE
            block.polls_since = int(scalars[s.PROGRESS]) if fault == Fault.STALLED else None
            block.scalars, scalars[s.FAULT] = scalars[: s.CLOCK].copy(), Fault.NONE
        if not all(block.has_ended for block in running.cluster.blocks):
            scalars[s.FAULT] = Fault.STALLED
        else:
            running.mbarriers.require_all_landed()

    def _enter(self, block: Block, patience: int) -> None:
        scalars = self.state.scalars
        if block is not self._block:
            self._block, self.state = block, self.state._replace(**block.own)
            self.state.regions[: len(self._tables[0])] = self._tables[block.rank]
            if block.scalars is not None:
                scalars[: s.CLOCK] = block.scalars
                self._begin_stint()
        scalars[s.RESUMES], scalars[s.PATIENCE] = block.scalars is not None, patience
        scalars[s.PROGRESS_SEEN] = scalars[s.PROGRESS]

    def _serve(self, block: Block) -> None:
        running, scalars = self._running, self.state.scalars
        while True:
            self._run(block.number, block.number + 1)
            running.cluster.state = self.state
            if block.scalars is None:  # what the others wrote before it began is not left over
                scalars[s.BLOCK_START], block.scalars = running.cluster.start, scalars[:0]
            fault, pc, thread, _, _, active = scalars[s.FAULT :].tolist()
            if fault != Fault.SERVING:
                return
            scalars[s.FAULT], scalars[s.RESUMES], row = 0, 1, self._row(pc)
            running.timeouts *= row[bc.MODE] == Serve.WAIT_PHASE
            running.servers[row[bc.MODE]](Request(block, pc, thread // 32, active, row))
