"""The model's entry point: from the traces of some launches to a schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...diagnostics import KernelError, NotEmulated, Site
from ..chips import PARTITIONS, PSUM_BANK_BYTES, PSUM_BANKS
from ..execution import Trips, trip_counts
from ..expressions import Var
from ..garbage import collection_paused
from ..trace import Program
from .constants import (
    ARRAY_DRAIN_US,
    CONSTANTS,
    DMA_START_US,
    OVERLAP_POWER,
    SEMAPHORE_US,
    UNMERGED_ISSUE_US,
    Constants,
    Engine,
)
from .costs import Cost, costs, ports
from .hoisting import hoist
from .lowering import Op, lower
from .ordering import JOIN, SPILL, order
from .scheduling import NO_ENGINE, Compiled, Delays, Edges, Nodes, schedule
from .simplifying import drop_copies, merge_scattered_loads, merge_small_loops
from .splitting import keep_first_half
from .unrolling import unroll


class Workload:
    """What the engines are given to do. None of it depends on the model's constants."""

    @collection_paused()
    def __init__(self, programs: Sequence[Program]) -> None:
        self.chip, self.launches = programs[0].chip, len(programs)
        self.api = programs[0].api
        self.optimised = all(program.optimised for program in programs)
        self.prebuilt_descriptors = all(program.prebuilt_descriptors for program in programs)
        self.cores = max(program.cores for program in programs)
        # Where both cores do the same, only the first is scheduled.
        self.copies = self.cores if all(program.mirrored for program in programs) else 1
        trips: Trips = {}
        for program in programs:
            trips |= _settle_trip_counts(program)
        ops, room = lower(programs), self.chip.usable_sbuf_bytes
        _note_lengths(ops, trips)
        may_split = self.chip.cores > 1 and all(program.may_split for program in programs)
        self.is_split = may_split and keep_first_half(ops)
        if self.is_split:
            self.cores = self.copies = 2
        if self.optimised:
            drop_copies(ops)
            merge_small_loops(ops)
            merge_scattered_loads(ops)
        self.as_written, self.tiles_as_written = self.runs, self.tiles = unroll(ops, {})
        if self.optimised and (hoisted := hoist(ops, room - self.tiles.peak_bytes("sbuf"))):
            self.runs, self.tiles = unroll(ops, hoisted)
        capacity = {"sbuf": room, "psum": PSUM_BANKS * PSUM_BANK_BYTES}
        graph, self.pages = order(self.runs, self.tiles, capacity)
        self.edges, self.run, self.item = (
            Edges.of(graph.needs),
            np.array(graph.run),
            np.array(graph.item),
        )
        of_run = np.array([run.op.instruction.core for run in self.runs])
        self.core = np.where(self.run >= 0, of_run[np.maximum(self.run, 0)], 0)
        of_buffer = np.array([buffer.core for buffer in self.tiles.buffers])
        nodes = self.spills[0]
        self.core[nodes] = of_buffer[self.pages.owner[self.item[nodes]]]

    def describe(self, node: int) -> tuple[str, Site]:
        run, item = self.run[node], self.item[node]
        if run >= 0:
            return self.runs[run].op.name, self.runs[run].op.instruction.site
        buffer = self.tiles.buffers[self.pages.owner[item]]
        return "spill" if run == SPILL else "reload", buffer.site

    @cached_property
    def instructions(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes that are the kernel's own, and their places among all the runs' executions."""
        nodes = np.flatnonzero(self.run >= 0)
        firsts = np.cumsum([0, *(len(run.position) for run in self.runs)])
        return nodes, firsts[self.run[nodes]] + self.item[nodes]

    @cached_property
    def spills(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes that move a page out or back, its bytes a partition, and if it is in PSUM."""
        nodes = np.flatnonzero(self.run < JOIN)
        pages = self.item[nodes]
        in_psum = np.array([buffer.space == "psum" for buffer in self.tiles.buffers])
        return nodes, self.pages.size[pages], in_psum[self.pages.owner[pages]]

    @property
    def spill_bytes(self) -> int:
        _, sizes, in_psum = self.spills
        return self.copies * int(PARTITIONS * sizes[~in_psum].sum())


def _settle_trip_counts(program: Program) -> Trips:
    """A loop on a register is run to see how long it is. That must not depend on the inputs."""
    loops = list(program.loops_on_registers())
    try:
        trips = trip_counts(program) if loops else {}
    except KernelError as error:
        gap = "timing a loop whose length depends on the kernel's inputs"
        raise NotEmulated(gap, loops[0].var.site) from error
    longest = dict.fromkeys((loop.var for loop in loops), 0)
    for (var, _), lengths in trips.items():
        longest[var] = max(longest[var], *lengths.values())
    for var, length in longest.items():
        var.values = range(length)
    return trips


def _note_lengths(ops: list[Op], trips: Trips) -> None:
    """Such a loop is unrolled to its longest, and each time only its own length of that runs."""
    tables: dict[tuple[Var, int], np.ndarray] = {}
    for op in ops if trips else ():
        for depth, var in enumerate(op.loops):
            # A loop in which the cores meet runs on the first one's register.
            key = (var, op.instruction.core if (var, op.instruction.core) in trips else 0)
            if key in trips and key not in tables:
                tables[key] = np.zeros([len(outer.values) for outer in op.loops[:depth]], int)
                for around, length in trips[key].items():
                    tables[key][around] = length
            if key in tables:
                op.lengths[var] = tables[key]


@dataclass
class Estimate:
    """The arrays have an entry for each node of the workload. Times are in microseconds.

    Of two cores it shows the one that finishes last: the other's nodes have no engine.
    """

    work: Workload
    constants: Constants
    costs: list[Cost]
    engine: np.ndarray
    duration: np.ndarray
    start: np.ndarray
    cause: np.ndarray
    latency_us: float
    core: int

    def busy_us(self, engine: Engine) -> float:
        return float(self.duration[self.engine == engine].sum())


@collection_paused()
def estimate(
    work: Workload, constants: Constants | None = None, compiled: Compiled | None = None
) -> Estimate:
    chip = constants or CONSTANTS[work.chip.name]
    if work.api == "current":
        chip = chip._replace(launch_us=chip.current_launch_us)
        if work.cores > 1:
            chip = chip._replace(dma_gb_s=chip.shared_gb_s)
    issue_us = chip.dma_issue_us if work.optimised else UNMERGED_ISSUE_US
    issue_us = chip.prebuilt_issue_us if work.prebuilt_descriptors else issue_us
    priced = costs(work.runs, chip, issue_us)
    nodes = _nodes(work, priced, chip, issue_us)

    start, duration, cause = schedule(
        work.edges, nodes, _delays(chip), chip.throttles_when_idle, compiled
    )
    last = int(work.core[np.where(nodes.engine == NO_ENGINE, 0, start + duration).argmax()])
    engine = np.where(work.core == last, nodes.engine, NO_ENGINE)
    start *= 1 + chip.overlap_loss * _contention(engine, duration, (start + duration).max())
    latency = work.launches * chip.launch_us + float((start + duration).max())
    scheduled = _as_scheduled(work, priced, duration)
    return Estimate(work, chip, scheduled, engine, duration, start, cause, latency, last)


def _nodes(work: Workload, priced: list[Cost], chip: Constants, issue_us: float) -> Nodes:
    engine = np.full(len(work.run), NO_ENGINE)
    duration = np.zeros(len(work.run))
    held = np.zeros(len(work.run), int)
    real, places = work.instructions
    engines = [NO_ENGINE if cost.engine is None else cost.engine for cost in priced]
    engine[real] = np.array(engines)[work.run[real]]
    duration[real] = np.concatenate([cost.microseconds for cost in priced])[places]
    if chip.shares_ports:
        of_run = [ports(run.op, cost.engine) for run, cost in zip(work.runs, priced, strict=True)]
        held[real] = np.array(of_run)[work.run[real]]

    # SBUF spills to HBM, and PSUM to SBUF.
    spills, sizes, in_psum = work.spills
    copy_us = (chip.start_cycles + sizes / 4) / (1e3 * chip.ghz[Engine.Vector])
    spill_gb_s = chip.dma_gb_s * chip.spill_speed
    transfer_us = np.maximum(issue_us, PARTITIONS * sizes / (1e3 * spill_gb_s))
    engine[spills] = np.where(in_psum, Engine.Vector, Engine.DMA)
    duration[spills] = np.where(in_psum, copy_us, transfer_us)
    return Nodes(engine, work.core, held, duration)


def _delays(chip: Constants) -> Delays:
    streamed = [chip.drain_us + SEMAPHORE_US] * 3
    # A product can follow at once on one that writes the same bank.
    own = [0.0, *streamed, DMA_START_US, 0.0]
    other = [ARRAY_DRAIN_US + SEMAPHORE_US, *streamed, DMA_START_US, 0.0]
    return Delays(own, other)


def _contention(engine: np.ndarray, duration: np.ndarray, span_us: float) -> float:
    """1 where two engines are busy throughout, and soon 0 as either has time to spare.

    A chip's engines keep to an order that was fixed at compile time, so they cannot fill a gap
    as the schedule does. That costs little unless a second engine also has no slack.
    """
    busy = np.bincount(engine, duration, NO_ENGINE)[:NO_ENGINE]
    second, first = np.sort(busy)[-2:]
    return float(first * second / span_us**2) ** OVERLAP_POWER if second else 0.0


def _as_scheduled(work: Workload, priced: list[Cost], duration: np.ndarray) -> list[Cost]:
    """A throttled instruction takes longer than it was priced at."""
    real, places = work.instructions
    every = np.empty(len(places))
    every[places] = duration[real]
    parts = np.split(every, np.cumsum([len(run.position) for run in work.runs])[:-1])
    return [Cost(cost.engine, part) for cost, part in zip(priced, parts, strict=True)]
