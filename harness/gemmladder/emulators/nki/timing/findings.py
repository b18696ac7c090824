"""Reads a schedule out in words: the bottleneck, and the lines that waste time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ...diagnostics import Site
from ..chips import PARTITIONS
from ..trace import Buffer
from .constants import Engine
from .costs import Cost, descriptors, has_strided_weights, is_transpose, product, transfer_bytes
from .counts import bytes_read
from .estimate import Estimate
from .simplifying import stride_bytes
from .unrolling import Run

WORTH_SAYING = 0.04  # of the latency
BUSY = 0.6
MOST_LINES = 3
SMALL_TRANSFER = 0.6  # of the DMA engines' full speed

Priced = list[tuple[Run, Cost]]


def findings(estimate: Estimate) -> list[str]:
    every = zip(estimate.work.runs, estimate.costs, strict=True)
    priced = [(run, cost) for run, cost in every if run.op.instruction.core == estimate.core]
    readers = (
        _bottleneck,
        _transposes,
        _reloads,
        _small_transfers,
        _idle_partitions,
        _stationary,
        _strided_weights,
        _throttled,
    )
    found = [text for reader in readers for text in reader(estimate, priced)]
    return [*found, *_spills(estimate), *_gaps(estimate), *_cores(estimate)]


def _us(microseconds: float) -> str:
    return f"{microseconds:,.0f} µs" if microseconds >= 10 else f"{microseconds:.1f} µs"


def _megabytes(size: float) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 1e5 else f"{size / 1e3:,.1f} kB"


def _busy(priced: Priced) -> float:
    return sum(float(cost.microseconds.sum()) for _, cost in priced)


def _total(priced: Priced, measure: Callable[[Run], Any]) -> float:
    return sum(float(np.sum(measure(run))) for run, _ in priced)


def _count(priced: Priced) -> int:
    return sum(len(run.position) for run, _ in priced)


def _by_line(priced: Iterable[tuple[Run, Cost]], least_us: float = 0) -> list[tuple[Site, Priced]]:
    """The slowest few."""
    groups: dict[Site, Priced] = defaultdict(list)
    for run, cost in priced:
        groups[run.op.instruction.site].append((run, cost))
    slowest = sorted(groups.items(), key=lambda group: -_busy(group[1]))[:MOST_LINES]
    return [group for group in slowest if _busy(group[1]) > least_us]


def _costly(estimate: Estimate, priced: Iterable[tuple[Run, Cost]]) -> list[tuple[Site, Priced]]:
    return _by_line(priced, WORTH_SAYING * estimate.latency_us)


def _bottleneck(estimate: Estimate, priced: Priced) -> Iterator[str]:
    engine = max(Engine, key=estimate.busy_us)
    share = estimate.busy_us(engine) / estimate.latency_us
    name = "DMA" if engine == Engine.DMA else f"the {engine.name} engine"
    lines = _by_line((one for one in priced if one[1].engine == engine), estimate.latency_us / 100)
    where = "; ".join(f"{site}: {_us(_busy(group))}" for site, group in lines)
    where = f" ({where})" if where else ""
    if share >= BUSY:
        yield f"The bottleneck is {name}, busy {share:.0%} of the time{where}."
    else:
        launch = estimate.work.launches * estimate.constants.launch_us
        cause = "the launch itself" if launch > estimate.latency_us / 3 else "waiting"
        yield (
            f"The bottleneck is {cause}: a launch takes {_us(launch)}, and the busiest, {name}, "
            f"works only {share:.0%} of the time{where}."
        )


def _throttled(estimate: Estimate, priced: Priced) -> Iterator[str]:
    chip = estimate.constants
    products = [one for one in priced if one[1].engine == Engine.Tensor]
    cycles = _total(products, lambda run: product(run, chip).cycles)
    lost = _busy(products) - cycles / (1e3 * chip.ghz[Engine.Tensor] * chip.tensor_sustained)
    if lost > 2 * WORTH_SAYING * estimate.latency_us:
        yield (
            f"The Tensor engine works {_us(lost)} longer than it might, since it drops to half its "
            "clock whenever it has had little to do for a few µs. Keep its products together."
        )


def _transposes(estimate: Estimate, priced: Priced) -> Iterator[str]:
    turned = [one for one in priced if is_transpose(one[0].op)]
    for site, group in _costly(estimate, turned):
        inserted = group[0][0].op.instruction.options.get("inserted")
        share = _busy(group) / estimate.busy_us(Engine.Tensor)
        yield (
            f"{site}: {'nl.matmul inserts ' if inserted else ''}{_count(group):,} transposes"
            f"{', which' if inserted else ''} take {_us(_busy(group))}, or {share:.0%} of the "
            "Tensor engine's work. Transpose each tile once, ahead of the loops, and multiply with "
            "nisa.nc_matmul or transpose_x=True."
        )


def _reloads(estimate: Estimate, priced: Priced) -> Iterator[str]:
    loads: dict[Buffer, Priced] = defaultdict(list)
    for run, cost in priced:
        if bytes_read(run):
            loads[run.op.reads[-1].buffer].append((run, cost))
    for buffer, group in loads.items():
        size, read = math.prod(buffer.shape) * buffer.dtype.itemsize, _total(group, bytes_read)
        if read > 1.5 * size and (lines := _costly(estimate, group)):
            yield (
                f"{lines[0][0]}: it reloads {buffer} {read / size:,.1f} times over, moving "
                f"{_megabytes(read)} for a tensor of {_megabytes(size)} in {_us(_busy(group))}. "
                "Load it outside the loops that do not index it, or in larger overlapping tiles."
            )


def _small_transfers(estimate: Estimate, priced: Priced) -> Iterator[str]:
    full_speed = estimate.constants.dma_gb_s
    for site, group in _costly(estimate, (one for one in priced if one[0].op.kind == "dma")):
        moved = _total(group, transfer_bytes)
        if (speed := moved / _busy(group) / 1e3) < SMALL_TRANSFER * full_speed:
            yield (
                f"{site}: {_count(group):,} small DMAs of {_megabytes(moved / _count(group))}, in "
                f"contiguous runs of {moved / _total(group, descriptors):,.0f} bytes, take "
                f"{_us(_busy(group))} at {speed:.3g} of {full_speed:.0f} GB/s. Move 2 KiB or more "
                "in a row to each of 128 partitions, and slice on chip."
            )


def _partitions(run: Run) -> np.ndarray:
    return run.reads[0].partitions if run.op.kind == "matmul" else run.target.partitions


def _idle_partitions(estimate: Estimate, priced: Priced) -> Iterator[str]:
    narrow = (one for one in priced if _partitions(one[0]).mean() <= 0.75 * PARTITIONS)
    for site, group in _costly(estimate, narrow):
        yield (
            f"{site}: partitions are left idle. It uses "
            f"{_total(group, _partitions) / _count(group):.0f} of {PARTITIONS} for "
            f"{_us(_busy(group))}, in which time all of them could work."
        )


def _stationary(estimate: Estimate, priced: Priced) -> Iterator[str]:
    for site, group in _costly(estimate, (one for one in priced if one[0].op.kind == "matmul")):
        products = [product(run, estimate.constants) for run, _ in group]
        now = sum(np.sum(one.cycles) for one in products)
        swapped = sum(
            np.sum(one._replace(columns=one.streamed, streamed=one.columns).cycles)
            for one in products
        )
        if swapped < 0.8 * now:
            first = products[0]
            yield (
                f"{site}: the stationary operand is the narrow one, with {np.max(first.columns)} "
                f"columns against {np.max(first.streamed)} moving. Swapping them would take "
                f"{_us(_busy(group) * swapped / now)}, not {_us(_busy(group))}."
            )


def _strided_weights(estimate: Estimate, priced: Priced) -> Iterator[str]:
    for site, group in _costly(estimate, (one for one in priced if has_strided_weights(one[0].op))):
        products = [product(run, estimate.constants) for run, _ in group]
        now = sum(np.sum(one.cycles) for one in products)
        dense = sum(np.sum(one._replace(load_cycles=0).cycles) for one in products)
        if dense < 0.9 * now:
            apart = stride_bytes(group[0][0].op.reads[0])
            yield (
                f"{site}: the stationary operand's columns lie {apart} bytes apart, so it is slow "
                "to load. Side by side, the products would take "
                f"{_us(_busy(group) * dense / now)}, not {_us(_busy(group))}."
            )


def _spills(estimate: Estimate) -> Iterator[str]:
    work = estimate.work
    nodes, _, in_psum = work.spills
    for memory, chosen in (("SBUF", nodes[~in_psum]), ("PSUM", nodes[in_psum])):
        if (time := estimate.duration[chosen].sum()) > WORTH_SAYING * estimate.latency_us:
            most = np.bincount(work.pages.owner[work.item[chosen]], estimate.duration[chosen])
            buffer = work.tiles.buffers[most.argmax()]
            yield (
                f"{buffer.site}: {memory} overflows, and spills and reloads take {_us(time)}, "
                f"most of it for {buffer}. Keep fewer or smaller tiles alive at once."
            )


def _cores(estimate: Estimate) -> Iterator[str]:
    if estimate.work.is_split:
        yield "The compiler is taken to give each core half of an outermost loop."
    elif estimate.work.copies > 1:
        yield (
            "Both cores do all of the work. Split a loop between them, by nl.program_id(0) and "
            "nl.num_programs(), or launch on one with kernel[1](...)."
        )


def _gaps(estimate: Estimate) -> Iterator[str]:
    nodes = np.flatnonzero(estimate.engine == Engine.Tensor)
    nodes = nodes[np.argsort(estimate.start[nodes])]
    starts = estimate.start[nodes]
    gaps = starts - np.concatenate([[0], (starts + estimate.duration[nodes])[:-1]])[: len(nodes)]
    if gaps.sum() < 2 * WORTH_SAYING * estimate.latency_us:
        return
    waits: Counter[tuple[str, Site]] = Counter()
    for node, gap in zip(nodes[gaps > 1e-6], gaps[gaps > 1e-6], strict=True):
        cause = estimate.cause[node]
        while not estimate.duration[cause] and estimate.cause[cause] >= 0:
            cause = estimate.cause[cause]
        waits[estimate.work.describe(cause)] += gap
    causes = (
        f"{_us(time)} for the {name} of {site}"
        for (name, site), time in waits.most_common(MOST_LINES)
        if time > gaps.sum() / 10
    )
    yield (
        f"The Tensor engine waits {_us(gaps.sum())} in {np.count_nonzero(gaps > 1e-6):,} gaps: "
        f"{'; '.join(causes) or 'no one line causes much of it'}."
    )
