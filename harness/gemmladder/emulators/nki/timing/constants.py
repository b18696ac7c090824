"""Every constant of the timing model, for one NeuronCore, with where it came from.

"Documented" is from AWS's NKI architecture and performance guides. "Fitted" minimises the error
on the published measurements in docs/npu-timing.md, and on nothing else.
"""

from enum import IntEnum
from typing import NamedTuple

# Documented, and the same on both chips.
ARRAY = 128  # the Tensor engine's rows, and its columns
MIN_CYCLES = 64  # of an instruction
FLOAT32_CYCLES = 4  # for each column that a float32 product streams
FAST_STRIDE_BYTES = 16  # a longer innermost stride halves an engine's bandwidth
GPSIMD_START_CYCLES = 150
DMA_ENGINES = 16
DMA_START_US = 1.3
UNMERGED_ISSUE_US = 0.6  # between transfers, where the compiler may not merge any; Trn2's figure

# Assumed: the share of a memory that the compiler keeps free once it has to spill.
SPILL_RESERVE = 1 / 8

# How far a prediction is to be trusted, each way. A limit within this is too close to call.
MODEL_ERROR = 0.15


class Engine(IntEnum):
    Tensor = 0
    Vector = 1
    Scalar = 2
    GpSimd = 3
    DMA = 4


class Constants(NamedTuple):
    ghz: tuple[float, float, float, float]  # of each engine but DMA
    dma_gb_s: float
    float32_transpose_cycles: int
    packs_16_bit: bool  # does the Vector engine have faster modes for 16-bit data?
    launch_us: float
    tensor_sustained: float  # the share of its clock that the Tensor engine keeps up
    start_cycles: float  # of each Vector or Scalar instruction
    reciprocal_cycles: float
    semaphore_us: float  # from one engine's result to another's use of it
    dma_issue_us: float  # the least time between two transfers
    prebuilt_issue_us: float  # the same, under --disable-dge
    descriptor_us: float  # the least time that a DMA engine spends on one contiguous run
    scattered_us: float  # the same, for a run of a single element

    @property
    def peak_tflops(self) -> float:
        return 2 * ARRAY**2 * self.ghz[Engine.Tensor] / 1e3


CONSTANTS = {
    "trn1": Constants(
        ghz=(2.8, 1.12, 1.4, 1.4),  # documented
        dma_gb_s=272,  # documented
        float32_transpose_cycles=4,  # documented for products, and assumed for transposes
        packs_16_bit=False,  # documented
        launch_us=16,  # fitted
        tensor_sustained=0.84,  # fitted
        start_cycles=125,  # fitted
        reciprocal_cycles=4,  # fitted; AWS documents 8
        semaphore_us=0.1,  # fitted
        dma_issue_us=0.35,  # fitted
        prebuilt_issue_us=0.2,  # fitted
        descriptor_us=0.015,  # fitted
        scattered_us=0.05,  # fitted
    ),
    "trn2": Constants(
        ghz=(2.4, 0.96, 1.2, 1.2),  # documented
        dma_gb_s=368,  # documented
        float32_transpose_cycles=2,  # documented
        packs_16_bit=True,  # documented
        launch_us=14,  # fitted
        tensor_sustained=0.96,  # fitted
        start_cycles=125,  # fitted
        reciprocal_cycles=4,  # fitted; AWS documents 8
        semaphore_us=0.1,  # fitted
        dma_issue_us=0.35,  # fitted
        prebuilt_issue_us=0.2,  # fitted
        descriptor_us=0.015,  # fitted
        scattered_us=0.05,  # fitted
    ),
}
