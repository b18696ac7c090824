"""What came of a check, a timing or a profile. Each kind has just its own fields."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, computed_field

from gemmladder.results.figures import (
    Bound,
    Counters,
    HotLoop,
    Layer,
    LineSamples,
    Model,
    Roofline,
    Sampling,
    WarpRequest,
    WrongPlaces,
)

# A BLAS that suits its CPU passes 75% of the peak. One with half the vector width stays under 50%.
SLOW_PEER = 0.55
# cuBLAS's share of the peak depends on the card. No published large product falls this far short
# of its model.
SLOW_FOR_ITS_CARD = 0.5

Dimensions = dict[str, Annotated[int, Field(ge=1)]]
Positive = Annotated[float, Field(gt=0)]
FailureKind = Literal[
    "wrong", "not-finite", "unwritten", "precision", "changed-input", "out-of-bounds", "misaligned",
    "race", "barrier", "launch", "stateful", "remembered", "compile", "undefined", "dependency",
    "overlap", "error", "crash", "exit", "hang", "memory",
]  # fmt: skip


class Failure(Model):
    kind: FailureKind
    message: str
    details: list[str] = []
    hint: str | None = None
    shape: Dimensions | None = None  # the smallest that was seen to fail
    file: str | None = None
    line: int | None = None
    output: str = ""  # the end of what the kernel printed
    traceback: str = Field(default="", exclude=True)  # shown by --debug, and never stored
    maps: list[WrongPlaces] = Field(default=[], exclude=True)  # drawn by --html, and never stored

    @property
    def may_pass_on_retry(self) -> bool:
        """A busy machine or a missing package can cause these; a wrong answer is final."""
        return self.kind in ("error", "hang", "memory")


class Outcome(Model):
    status: ClassVar[str]


class Failed(Outcome):
    status = "failed"
    failure: Failure


class Skipped(Outcome):
    status = "skipped"
    reason: str = Field(exclude=True)


class NotWritten(Skipped):
    """A level that a starter left empty."""

    reason: str = Field(default="It is not written yet.", exclude=True)


class Passed(Outcome):
    status = "passed"


class Counted(Passed):
    """In place of a time, where a GPU is neither here nor modelled."""

    source: Literal["counted"] = "counted"
    counters: Counters


class Timed(Passed):
    source: Literal["measured", "modelled", "extrapolated"]
    seconds: Positive
    gflops: Positive
    peak_gflops: Positive | None = None
    bandwidth_gb_s: Positive | None = None
    intensity: float | None = None  # flops a byte, if each operand crosses the bus once

    @computed_field  # type: ignore[prop-decorator]
    @property
    def peak_share(self) -> float | None:
        return self.peak_gflops and self.gflops / self.peak_gflops

    @computed_field  # type: ignore[prop-decorator]
    @property
    def gb_s(self) -> float | None:
        """The speed of work that memory bounds, even where each operand crosses the bus once."""
        if not (self.intensity and self.bandwidth_gb_s and self.peak_gflops):
            return None
        is_bound = self.intensity * self.bandwidth_gb_s < self.peak_gflops
        return self.gflops / self.intensity if is_bound else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def bandwidth_share(self) -> float | None:
        return self.gb_s / self.bandwidth_gb_s if self.gb_s and self.bandwidth_gb_s else None


class Speed(Model):
    """The time of one call: a median over rounds, with its quartiles."""

    seconds: Positive
    quartiles: tuple[Positive, Positive]
    gflops: Positive
    samples: list[Positive] = []


class Peer(Speed):
    name: str
    error_ulps: float | None = None  # on the same inputs as the kernel's
    best_share: float | None = None  # of the peak, on one thread at a size that suits it
    usual_gflops: float | None = None  # on such a card at this shape, from published times


class Measured(Timed, Speed):
    """In rounds, turn about with a peer."""

    source: Literal["measured", "extrapolated"] = "measured"
    peer: Peer
    # The peer's time over the kernel's: above 1 is faster. A `Timing` drops that to a slow peer.
    ratio: Positive | None
    ratio_interval: tuple[Positive, Positive] | None = None  # 95% confidence
    noisy: bool | None = None
    disturbed: bool | None = None  # by other programs, or by the host of a virtual machine
    cores_used: float | None = None  # that the kernel kept busy in its turns
    run: str | None = None  # shared by the timings that took turns in the same rounds
    same_code_as: str | None = None  # the level that it declares that it falls back on here
    intensity: float
    error_ulps: float | None = None  # the worst of some rows, in roundoffs of |A| @ |B|
    sampling: Sampling | None = None  # in a study on the CPU, if a call is short


class Extrapolated(Measured):
    source: Literal["extrapolated"] = "extrapolated"
    extrapolated_from: Dimensions
    interval: tuple[Positive, Positive] | None = None  # the first release stored none


class EstimatedPeer(Model):
    name: str
    seconds: Positive
    interval: tuple[Positive, Positive]
    gflops: Positive
    error_ulps: float | None = None  # of a float32 sum in the order of k, on the kernel's inputs


class Estimated(Timed):
    """On a model of a GPU. An interval held 90% of the published times left out of the fit."""

    source: Literal["modelled"] = "modelled"
    gpu: str
    interval: tuple[Positive, Positive]
    peer: EstimatedPeer | None  # only a GEMM has one
    ratio: Positive | None
    ratio_interval: tuple[Positive, Positive] | None
    tie: Positive  # two times closer than this factor cannot be told apart
    bounds: list[Bound]
    roofline: Roofline
    counters: Counters  # at a smaller shape, if this one is too large to run
    requests: list[WarpRequest] = []  # in a profile, from the costliest access to each memory
    error_ulps: float | None = None  # of the call that was counted


class Scheduled(Timed):
    """On one NeuronCore, with what each engine did."""

    layer: Layer


class Modelled(Scheduled):
    source: Literal["modelled"] = "modelled"


class Benchmarked(Scheduled):
    source: Literal["measured"] = "measured"


class Sampled(Passed):
    """Where a CPU kernel's time goes."""

    host_vector_bits: int
    hot_loop: HotLoop | None
    time_by_place: dict[str, float]
    samples: int
    lines: list[LineSamples]
    thread_speedup: float | None
    roofline: Roofline


class Traced(Passed):
    """The profile of an NKI kernel."""

    layer: Layer
    inputs: list[str]
    files: list[str]
