"""Every constant of the timing model, for one NeuronCore, with where it came from.

"Documented" is from AWS's NKI architecture and performance guides. The fitted ones are in
fitted.json, which `make refit-npu` writes from published measurements and from nothing else.
"""

import json
from collections.abc import Mapping
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

# Documented, and the same on both chips.
ARRAY = 128  # the Tensor engine's rows, and its columns
MIN_CYCLES = 64  # of an instruction
FLOAT32_CYCLES = 4  # for each column that a float32 product streams
FAST_STRIDE_BYTES = 16  # a longer innermost stride halves an engine's bandwidth
GPSIMD_START_CYCLES = 150
DMA_ENGINES = 16
PEAK_DMA_GB_S = DMA_ENGINES * 27 * 2**30 / 1e9  # which no published kernel sustains
DMA_START_US = 1.3
UNMERGED_ISSUE_US = 0.6  # between transfers, where the compiler may not merge any; Trn2's figure
TRANSPOSING_DMA = {"hbm": 0.9, "sbuf": 0.5}  # its share of the bandwidth on Trn2, by source

# Read off published instruction traces: Vedaant-J's on Trn1, and allenkchau's on Trn2.
ARRAY_DRAIN_US = 0.16  # from a product's last column going in to its being in PSUM
SEMAPHORE_US = 0.04  # from a result's being written to the start of what waits for it
# Only Trn2's show a throttle that follows the Tensor engine's work.
THROTTLE_WINDOW_US = 3.413  # after each, the Tensor engine's clock is set to full or to half
THROTTLE_WORK = 0.4  # the share of a window's work at full clock that earns the full clock

# Assumed.
SPILL_RESERVE = 1 / 8  # the share of a memory that the compiler keeps free once it has to spill
PAGE_BYTES = 4096  # of each partition, in which a larger tile is spilled and reloaded
OVERLAP_POWER = 4  # how steeply the loss from overlap falls as either engine gains slack
MERGED_ELEMENTS = 512  # in each partition: loops of 192 are seen to merge, and of 1536 not to

FITTED_FILE = Path(__file__).with_name("fitted.json")
FITTED = json.loads(FITTED_FILE.read_text(encoding="utf-8"))


class Engine(IntEnum):
    Tensor = 0
    Vector = 1
    Scalar = 2
    GpSimd = 3
    DMA = 4


class Constants(NamedTuple):
    # Documented.
    ghz: tuple[float, float, float, float]  # of each engine but DMA
    float32_transpose_cycles: int  # on Trn1 it is assumed to be that of a product
    packs_16_bit: bool  # does the Vector engine have faster modes for narrow data?
    transposes_in_dma: bool
    shares_ports: bool  # Vector then takes turns with Scalar at PSUM, and with GpSimd at SBUF
    # From published profiles of Trn2, and documented for Trn1.
    two_operand_cycles: int  # of the Vector engine for each element, where both are in SBUF
    one_operand_cycles: float  # the same, for a copy or a `tensor_scalar` within SBUF
    throttles_when_idle: bool
    # Fitted for each chip.
    dma_gb_s: float
    launch_us: float
    tensor_sustained: float  # the share of its clock that the Tensor engine keeps up
    activation_cycles: float  # in place of `start_cycles`, for any Scalar instruction but a copy
    strided_float32_cycles: float  # for each column of such a stationary operand
    prebuilt_issue_us: float  # in place of `dma_issue_us`, under --disable-dge
    # Fitted for both.
    start_cycles: float  # for which a Vector or Scalar instruction holds its engine
    drain_us: float  # from then to when its result is written
    reciprocal_cycles: float
    branch_us: float  # of a device loop
    dma_issue_us: float  # the least time between two transfers
    descriptor_us: float  # the least time that a DMA engine spends on one contiguous run
    scattered_us: float  # the same, for a run of a single element
    current_launch_us: float  # in place of `launch_us`, for today's NKI
    spill_speed: float  # the share of the bandwidth that spills and reloads achieve
    overlap_loss: float  # the share of the time that is added where two engines never rest
    shared_gb_s: float  # what HBM gives each of two cores in today's NKI

    @property
    def peak_tflops(self) -> float:
        return 2 * ARRAY**2 * self.ghz[Engine.Tensor] / 1e3


_DOCUMENTED = {
    "trn1": ((2.8, 1.12, 1.4, 1.4), 4, False, False, True, 2, 1.0, False),
    "trn2": ((2.4, 0.96, 1.2, 1.2), 2, True, True, False, 1, 0.5, True),
}


def constants_of(chip: str, fitted: Mapping[str, float]) -> Constants:
    """A name such as `trn1.launch_us` is for that chip alone."""
    own = {name.removeprefix(f"{chip}."): value for name, value in fitted.items()}
    fields: dict[str, Any] = {name: own[name] for name in own if "." not in name}
    return Constants(*_DOCUMENTED[chip], **fields)


CONSTANTS = {chip: constants_of(chip, FITTED["constants"]) for chip in _DOCUMENTED}
