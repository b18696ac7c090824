"""Turns what the emulator counts for a call into a modelled time, and reads that out in words."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gemmladder.backends.cuda.options import CudaOptions
from gemmladder.backends.session import Point
from gemmladder.emulators.cuda.chips import ARCHITECTURES, CARDS, DEFAULT_CARD, Card
from gemmladder.emulators.cuda.timing import estimates, fitted
from gemmladder.emulators.cuda.timing.counts import Workload
from gemmladder.operations.cases import Inputs
from gemmladder.results.figures import Bound, Counters, Roofline
from gemmladder.results.outcomes import Estimated, EstimatedPeer
from gemmladder.units import duration

WORTH_SAYING = 0.9  # of the time, that is left without a bound
MOST_BOUNDS = 2
# The model is of cuBLAS at its best. On 16-bit rows that do not start on 16 bytes, the real one has
# been measured at up to 3.6 times slower.
ALIGNED_HALVES = 8
ON_ALIGNED_ROWS = "cuBLAS on aligned rows"
ADVICE = {
    "issue": "Instructions other than FMAs take the issue slots: unroll, and widen the loads.",
    "FMA": "The arithmetic itself is the limit, and only the tensor cores do it faster.",
    "FP64": "Something is computed in double: look for a literal such as 0.0 without its f.",
    "tensor cores": "The arithmetic itself is the limit.",
    "shared memory": "Use each loaded value for more arithmetic, and remove any bank conflicts.",
    "L1": "Coalesce the global loads, and reuse their values from shared memory or registers.",
    "L2": "Larger tiles would ask L2 for fewer bytes.",
    "DRAM": "Only moving fewer bytes would help.",
    "latency": "Warps wait for loads and barriers: prefetch, or let more blocks be resident.",
    "atomics": "They queue at one address: sum within the block first.",
    "the last wave": "It leaves multiprocessors idle, and another tile size may fill them.",
    "too few blocks": "They do not fill the GPU: use smaller tiles, or more threads.",
    "the power limit": "The card lowers its clock.",
    "launching": "The call is too small to need a GPU, or makes too many launches.",
}


class CountedCall(NamedTuple):
    """A call that was run in the emulator, at a point's shape or at a smaller one."""

    counters: Counters
    inputs: Inputs
    error_ulps: float | None


def card_for(options: CudaOptions, device: str | None) -> Card | None:
    """The one that was named, or else the one that is here, or else the architecture's own."""
    if options.gpu:
        return CARDS[options.gpu]
    if device:
        return card_named(device)
    if options.arch:
        return usual_card(options.arch)
    return CARDS[DEFAULT_CARD]


def usual_card(arch: str) -> Card:
    return next(card for card in CARDS.values() if card.title == ARCHITECTURES[arch].card)


def card_named(device: str) -> Card | None:
    words = f" {device.replace('-', ' ')} "
    return next((card for card in CARDS.values() if f" {card.title} " in words), None)


def version() -> str:
    """A refit changes it, so that stored times are modelled again."""
    return hashlib.sha256(fitted.FITTED.read_bytes()).hexdigest()[:8]


def estimated(
    launches: Sequence[Workload], card: Card, point: Point, counted: CountedCall
) -> Estimated:
    shape = point.shape
    operation = point.kernel.operation
    seconds, low, high = estimates.estimate(launches, card)
    gflops = shape.flops / seconds / 1e9
    peak = card.peak_flops(on_tensor_cores=any(work.tensor for work in launches)) / 1e9
    is_tf32 = _is_tf32(point)
    if is_tf32 and any(work.tensor for work in launches):
        peak /= 2
    moved = max(estimates.bytes_from_dram(launches, card), shape.bytes)
    peer = cublas_at(point, card)
    if peer and point.dtype == "float32" and not is_tf32 and counted.error_ulps is not None:
        peer.error_ulps = operation.error_ulps(counted.inputs, [_by_fmas(*counted.inputs.tensors)])
    return Estimated(
        gpu=card.title,
        seconds=seconds,
        interval=(max(low, min(seconds, shape.flops / peak / 1e9)), high),
        gflops=gflops,
        peak_gflops=peak,
        bandwidth_gb_s=card.dram_gb_s,
        intensity=shape.flops / shape.bytes,
        peer=peer,
        ratio=peer.seconds / seconds if peer else None,
        ratio_interval=estimates.ratio_interval(peer.seconds / seconds) if peer else None,
        tie=fitted.load()[1].tie,
        bounds=[Bound(**one._asdict()) for one in estimates.bounds(launches, card)],
        roofline=Roofline.of(shape.flops / moved, gflops, peak, card.dram_gb_s),
        counters=counted.counters,
        error_ulps=counted.error_ulps,
    )


def findings(timed: Estimated) -> Iterator[str]:
    for number, bound in enumerate(timed.bounds[:MOST_BOUNDS]):
        if number == 0 or bound.seconds_without < WORTH_SAYING * timed.seconds:
            yield (
                f"{'Its next bound is' if number else 'It is bound by'} {bound.name}: without "
                f"that it would take {duration(bound.seconds_without)} (modelled). "
                f"{ADVICE[bound.name]}"
            )


def cublas_at(point: Point, card: Card) -> EstimatedPeer | None:
    """Model cuBLAS on the point's own work, if that is a GEMM."""
    if not (product := point.kernel.operation.product(point.shape)):
        return None
    m, n, k = product
    is_half = point.dtype != "float32"
    name = "cuBLAS"
    inner = k
    if _is_tf32(point):  # it moves the bytes, and takes the cycles, of 16 bits with twice the K
        name = "cuBLAS in TF32"
        inner = 2 * k
        is_half = True
    elif is_half and (n % ALIGNED_HALVES or k % ALIGNED_HALVES):
        name = ON_ALIGNED_ROWS
    seconds, low, high = estimates.peer_estimate(m, n, inner, is_half, card)
    return EstimatedPeer(
        name=name,
        seconds=seconds,
        interval=(low, high),
        gflops=2 * m * n * k / seconds / 1e9,
    )


def _is_tf32(point: Point) -> bool:
    return point.kernel.error_bound == "tf32" and point.dtype == "float32"


def _by_fmas(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Multiply as cuBLAS is taken to in float32: with one FMA for each k, in order."""
    c = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(np.float64), b, strict=True):
        c[...] = c + np.outer(column, row)
    return c
