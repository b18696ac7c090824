"""The layer summary that course reports quote, from the timing model or from neuron-profile."""

import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from gemmladder.backends.nki.device import available
from gemmladder.emulators.diagnostics import Site
from gemmladder.emulators.nki.chips import PARTITIONS
from gemmladder.emulators.nki.timing.constants import CONSTANTS, Engine
from gemmladder.emulators.nki.timing.counts import bytes_read, bytes_written, count
from gemmladder.emulators.nki.timing.estimate import Estimate
from gemmladder.emulators.nki.timing.findings import findings
from gemmladder.emulators.nki.timing.intervals import Interval, interval
from gemmladder.emulators.nki.timing.scheduling import NO_ENGINE
from gemmladder.results.figures import Layer, LineTime, Roofline, Span, Timeline

BINS = 160
ZOOM_SPANS = 240


class Peaks(NamedTuple):
    """Of one core."""

    tflops: float  # in 16 bits
    dma_gb_s: float


PEAKS = {chip: Peaks(one.peak_tflops, one.dma_gb_s) for chip, one in CONSTANTS.items()}
# These are measured on, and not modelled. The figures are from AWS's architecture guides.
PEAKS |= {"inf2": PEAKS["trn1"], "trn3": Peaks(78.6, 528)}


def modelled_layer(estimate: Estimate) -> Layer:
    work, latency, counts = estimate.work, estimate.latency_us, count(estimate.work)
    capacity = 1e6 * work.cores * estimate.constants.peak_tflops * latency
    kept = counts.hbm_read_bytes - work.copies * sum(map(bytes_read, work.runs))
    traffic = counts.hbm_read_bytes + counts.hbm_write_bytes - kept + work.spill_bytes
    # A copy within HBM is both read and written, but goes through the DMA engines once.
    traffic -= work.copies * sum(min(bytes_read(run), bytes_written(run)) for run in work.runs)
    passes = round(counts.model_flops / counts.useful_flops) if counts.useful_flops else 1
    trusted = interval(estimate)
    return Layer(
        source="modelled",
        chip=work.chip.name,
        cores=work.cores,
        latency_us=latency,
        duration_us=latency,
        model_error=trusted.half_width,
        interval_us=(trusted.low_us, trusted.high_us),
        doubts=trusted.reasons,
        mfu=counts.model_flops / capacity,
        hfu=counts.hardware_flops / capacity,
        **{name: value for name, value in counts._asdict().items() if name != "useful_flops"},
        tensor_active_us=estimate.busy_us(Engine.Tensor),
        utilisation={engine.name: estimate.busy_us(engine) / latency for engine in Engine},
        kept_bytes=kept,
        spill_bytes=work.spill_bytes,
        peak_sbuf_bytes=PARTITIONS * work.tiles_as_written.peak_bytes("sbuf"),
        peak_psum_bytes=PARTITIONS * work.tiles_as_written.peak_bytes("psum"),
        roofline=_roofline(
            work.chip.name, counts.useful_flops, passes, traffic, latency, work.cores
        ),
        findings=[*findings(estimate), *_doubted(trusted)],
        timeline=_timeline(estimate),
        lines=_line_times(estimate),
    )


def _doubted(trusted: Interval) -> list[str]:
    span = f"{trusted.low_us:,.0f} to {trusted.high_us:,.0f} µs"
    reasons = "; and ".join(trusted.reasons)
    return [f"The model's interval is as wide as {span}, because {reasons}."] if reasons else []


def measured_layer(
    summary: dict[str, Any],
    percentiles: dict[str, float],
    dtype: str,
    cores: int = 1,
    chip: str = "trn1",
) -> Layer:
    """`summary` is what `neuron-profile view --output-format summary-json` prints.

    It does not say how many cores ran, and need not name its chip, so those that were asked for
    are given too.
    """
    summary = available(summary)
    if named := re.match(r"trn\d|inf2", str(summary.get("instance_type"))):
        chip = named.group()
    duration = 1e6 * summary["total_time"]
    hardware = summary.get("hardware_flops", 0)  # a kernel with no product has none
    model = hardware - summary.get("transpose_flops", 0)
    capacity = 1e6 * PEAKS[chip].tflops * duration  # of one core
    if hardware > capacity:
        cores = 2
    hfu = summary.get("hfu_estimated_percent", hardware / (cores * capacity))
    passes = 2 if dtype == "float32" else 1
    read, written = summary["hbm_read_bytes"], summary["hbm_write_bytes"]
    names = {e.name: "dma" if e == Engine.DMA else f"{e.name.lower()}_engine" for e in Engine}
    engines = (name for name in names.values() if name != "dma")
    shares = {engine: summary.get(f"{name}_active_time_percent") for engine, name in names.items()}
    active = summary.get("tensor_engine_active_time")

    def total(*keys: str) -> int | None:
        """A figure that the profiler left out is unknown, which is not 0."""
        return sum(map(summary.__getitem__, keys)) if summary.keys() >= set(keys) else None

    return Layer(
        source="measured",
        chip=chip,
        cores=cores,
        latency_us=percentiles.get("p99", duration),
        percentiles_us=percentiles,
        duration_us=duration,
        mfu=summary.get("mfu_estimated_percent") or hfu * model / max(hardware, 1),
        hfu=hfu,
        model_flops=model,
        hardware_flops=hardware,
        instructions=total(*(f"{name}_instruction_count" for name in engines)),
        tensor_instructions=total("tensor_engine_instruction_count"),
        tensor_active_us=None if active is None else 1e6 * active,
        utilisation={engine: share for engine, share in shares.items() if share is not None},
        hbm_read_bytes=read,
        hbm_write_bytes=written,
        spill_bytes=total("spill_save_bytes", "spill_reload_bytes"),
        roofline=_roofline(chip, model // passes, passes, read + written, duration, cores),
    )


def _roofline(
    chip: str, flops: int, passes: int, traffic: int, latency_us: float, cores: int = 1
) -> Roofline:
    """Each of float32's two passes runs at half speed."""
    peak = 1e3 * cores * PEAKS[chip].tflops / passes**2
    bandwidth = cores * PEAKS[chip].dma_gb_s
    floor_us = max(flops / peak, traffic / bandwidth) / 1e3
    roofline = Roofline.of(flops / max(traffic, 1), flops / latency_us / 1e3, peak, bandwidth)
    return roofline.model_copy(update={"share": floor_us / latency_us})  # also with no flops


def _line_times(estimate: Estimate) -> list[LineTime]:
    """Of the slower core, as the other times are. Spills belong to no line."""
    busy: dict[tuple[Site, Engine], float] = defaultdict(float)
    for run, cost in zip(estimate.work.runs, estimate.costs, strict=True):
        if run.op.instruction.core == estimate.core and cost.engine is not None:
            busy[run.op.instruction.site, cost.engine] += float(cost.microseconds.sum())
    return [
        LineTime(file=site.file, line=site.line, engine=engine.name, busy_us=microseconds)
        for (site, engine), microseconds in busy.items()
        if microseconds
    ]


def _timeline(estimate: Estimate) -> Timeline:
    start = estimate.start + estimate.work.launches * estimate.constants.launch_us
    nodes = np.flatnonzero(estimate.engine != NO_ENGINE)
    nodes = nodes[np.argsort(start[nodes], kind="stable")]
    edges, busy = np.linspace(0, estimate.latency_us, BINS + 1), {}
    for engine in Engine:
        own = nodes[estimate.engine[nodes] == engine]
        done = np.cumsum(estimate.duration[own])
        times = np.column_stack([start[own], start[own] + estimate.duration[own]]).ravel()
        work = np.column_stack([done - estimate.duration[own], done]).ravel()
        so_far = np.interp(edges, [0, *times], [0, *work])
        busy[engine.name] = np.rint(100 * np.diff(so_far) / edges[1]).astype(int).tolist()

    first = max(0, (len(nodes) - ZOOM_SPANS) // 2)
    shown = nodes[first : first + ZOOM_SPANS]
    low, high = start[shown[0]], start[shown[-1]] + estimate.duration[shown[-1]]
    spans = []
    files = {run.op.instruction.site.file for run in estimate.work.runs}
    for node in nodes[(start[nodes] + estimate.duration[nodes] > low) & (start[nodes] < high)]:
        name, site = estimate.work.describe(node)
        begins, lasts = round(start[node], 3), round(estimate.duration[node], 3)
        engine = Engine(estimate.engine[node])
        place = site if len(files) > 1 else f"line {site.line}"
        spans.append(Span(engine.name, begins, lasts, f"{name}, {place}"))
    return Timeline(busy=busy, zoom_us=(low, high), spans=spans[: 2 * ZOOM_SPANS])
