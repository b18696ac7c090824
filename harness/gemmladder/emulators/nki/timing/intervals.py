"""How far to trust one estimate. That depends on what its time is spent on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from .constants import FITTED, MIN_CYCLES, Engine
from .costs import Cost, least_us, transfer_bytes
from .estimate import Estimate
from .unrolling import Run

# The widths of these are fitted to the errors on measurements that were left out of the fit. All
# are then widened until they hold the errors on repositories that the model had never seen.
MEASURED = {
    "overlap": "it counts on DMA overlapping an engine's work, which real schedules do less well",
    "other engines": "only the Tensor engine's pace is well known, and other work sets this time",
    "small transfers": "its transfers are small or scattered, and the compiler may merge them",
    "element-wise": "it is near the Vector or Scalar engine's limit",
    "tiny instructions": "it has many tiny instructions, which the compiler merges only at times",
    "spills": "it spills, and the compiler's choice of what to spill is not known",
    "device loops": "it has device loops, whose cost is known from one kernel only",
    "waiting": "its engines mostly wait for each other, and the compiler's order is not known",
    "launch": "it is so short that the launch is much of its time, and that varies by harness",
    "split": "the compiler chooses whether to spread it over both cores",
}
# No measurement covers these, so their width is assumed.
UNMEASURED = {
    "double row": "products in double-row mode",
    "array tiling": "products on a part of the array, which the model does not overlap",
    "DMA transpose": "transposes by DMA",
    "gather": "transfers with an index for each partition",
    "exchange": "exchanges between the cores",
    "GpSimd": "work on the GpSimd engine",
    "searches": "searches and shuffles",
    "dropped copies": "copies before a product, which the model takes the compiler to drop",
}
UNMEASURED_WIDTH = 0.3
SLOWEST_BRANCH_US = 20  # the most that a fit will consider
WORTH_SAYING = 0.03  # of the half-width
SMALL_TRANSFER = 1.5  # times as long as its bytes need


class Interval(NamedTuple):
    """It is meant to hold nine in ten measured times."""

    low_us: float
    high_us: float
    half_width: float  # as a share of the estimate
    reasons: list[str]


def interval(estimate: Estimate) -> Interval:
    fitted = widths(exposures(estimate), FITTED["widths"])
    parts = {name: FITTED["widening"] * width for name, width in fitted.items()}
    latency = estimate.latency_us
    # Overlap that fails can only cost time, and at most what it was to hide.
    hidden = min(_dma_and_computing_us(estimate))
    parts["overlap"] = min(parts["overlap"], math.log1p(hidden / latency))
    high = latency * math.exp(sum(parts.values()))
    low = max(latency / math.exp(sum(parts.values()) - parts["overlap"]), _least_us(estimate))
    reasons = [
        MEASURED.get(name) or f"no published time covers its {UNMEASURED[name]}"
        for name, part in sorted(parts.items(), key=lambda pair: -pair[1])
        if part >= WORTH_SAYING and name != "base"
    ]
    return Interval(low, high, (high - low) / (2 * latency), reasons)


def _dma_and_computing_us(estimate: Estimate) -> tuple[float, float]:
    computing = max(estimate.busy_us(engine) for engine in Engine if engine != Engine.DMA)
    return estimate.busy_us(Engine.DMA), computing


def _least_us(estimate: Estimate) -> float:
    """No compiler can run an engine past its clock, or DMA past its peak."""
    floors: dict[Engine | None, float] = defaultdict(float)
    for run, cost in zip(estimate.work.runs, estimate.costs, strict=True):
        if run.op.instruction.core == estimate.core:
            floors[cost.engine] += least_us(run, cost.engine, estimate.constants)
    return max(floors.values(), default=0.0)


def widths(exposed: Mapping[str, float], fitted: Mapping[str, float]) -> dict[str, float]:
    """The parts of the logarithm of the factor by which an estimate may be out."""
    return {name: share * fitted.get(name, UNMEASURED_WIDTH) for name, share in exposed.items()}


def exposures(estimate: Estimate) -> dict[str, float]:
    """How much of the time leans on each thing, from 0 to 1."""
    work, latency = estimate.work, estimate.latency_us
    times: dict[str, float] = defaultdict(float)
    for run, cost in zip(work.runs, estimate.costs, strict=True):
        if run.op.instruction.core == estimate.core:
            for name, microseconds in _doubts(estimate, run, cost):
                times[name] += microseconds
    spilling = work.spills[0][work.core[work.spills[0]] == estimate.core]
    times["spills"] = estimate.duration[spilling].sum()
    busy = {engine: estimate.busy_us(engine) for engine in Engine}
    shares = {name: min(1.0, float(time) / latency) for name, time in times.items()}
    # Work that another engine hides matters little, so these count only as they near the whole.
    shares["small transfers"] = shares.get("small transfers", 0) ** 2 * work.optimised
    shares["overlap"] = (math.prod(_dma_and_computing_us(estimate)) / latency**2) ** 2
    shares["element-wise"] = (max(busy[Engine.Vector], busy[Engine.Scalar]) / latency) ** 4
    shares["launch"] = work.launches * estimate.constants.launch_us / latency
    shares["waiting"] = max(0, 1 - shares["launch"] - max(busy.values()) / latency)
    shares["other engines"] = max(0, 1 - shares["launch"] - busy[Engine.Tensor] / latency)
    shares["split"] = float(work.is_split)
    return {"base": 1.0, **shares}


def _doubts(estimate: Estimate, run: Run, cost: Cost) -> Iterator[tuple[str, float]]:
    op, options, total = run.op, run.op.instruction.options, float(cost.microseconds.sum())
    if op.kind == "dma":
        needed = transfer_bytes(run).sum() / (1e3 * estimate.constants.dma_gb_s)
        indices = [one.indirect.indices for one in (*op.reads, op.target) if one.indirect]
        if op.instruction.op == "transpose":
            yield "DMA transpose", total
        elif op.name == "dma_exchange":
            yield "exchange", total
        elif any(index.shape[0] > 1 for index in indices):
            yield "gather", total
        elif total > SMALL_TRANSFER * needed:
            yield "small transfers", total
    elif op.kind == "fence":
        yield "device loops", len(run.position) * SLOWEST_BRANCH_US
    elif op.kind == "matmul":
        yield "double row", total * bool(options.get("double_row"))
        yield "array tiling", total * bool(options.get("tiled"))
    elif op.kind == "fused" and op.inferred and op.name == "tensor_copy":
        yield (
            "dropped copies",
            run.target.free.sum() / (2e3 * estimate.constants.ghz[Engine.Vector]),
        )
    elif cost.engine == Engine.GpSimd:
        yield "GpSimd", total
    elif op.instruction.op == "pick":
        yield "searches", total
    elif op.kind == "compute" and not op.as_written and _is_tiny(run):
        yield "tiny instructions", total


def _is_tiny(run: Run) -> bool:
    return all(extent.free.max() < MIN_CYCLES for extent in (*run.reads, run.target))
