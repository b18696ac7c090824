"""Every record that is stored or printed as JSON. Fields may be added, but never changed."""

import hashlib
import json
from datetime import datetime, timezone
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, Field, model_validator

from gemmladder.results.figures import Counters, HotLoop, Layer, Model, Roofline

FORMAT_VERSION = 1
NOT_WRITTEN = "It is not written yet."  # the note of a level that a starter left empty

Source = Literal["measured", "counted", "modelled", "extrapolated"]
StudyName = Literal[
    "ablation", "scaling", "threads", "channels", "cublas", "sweep", "tiles", "matmul"
]
Parameters = dict[str, bool | int | float | str]
Dimensions = dict[str, Annotated[int, Field(ge=1)]]
Positive = Annotated[float, Field(gt=0)]

FailureKind = Literal[
    "wrong",
    "not-finite",
    "unwritten",
    "precision",
    "changed-input",
    "out-of-bounds",
    "misaligned",
    "race",
    "barrier",
    "launch",
    "stateful",
    "remembered",
    "compile",
    "undefined",
    "dependency",
    "overlap",
    "error",
    "crash",
    "exit",
    "hang",
    "memory",
]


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

    @property
    def may_pass_on_retry(self) -> bool:
        """A busy machine or a missing package can cause these; a wrong answer is final."""
        return self.kind in ("error", "hang", "memory")


class KernelInfo(Model):
    name: str
    path: str
    function: str
    level: int | None = None
    source_hash: str
    parameters: Parameters = {}
    declares: dict[str, Any] = {}
    idea: str = ""  # from its docstring

    @property
    def label(self) -> str:
        return " ".join([self.name, *(f"{key}={value}" for key, value in self.parameters.items())])


class Machine(Model):
    cpu: str
    cores: int
    memory_gib: int
    system: str

    def __str__(self) -> str:
        return f"{self.cpu}, {self.cores} core{'s' if self.cores > 1 else ''}, {self.system}"


class Environment(Model):
    machine: Machine
    device: str | None = None  # the accelerator, or what stands in for it
    libraries: dict[str, str]
    variables: dict[str, str] = {}  # those that change what is compiled, or how fast it runs


class Record(Model):
    format_version: int = FORMAT_VERSION
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(timezone.utc))
    track: str
    environment: Environment


class KernelRecord(Record):
    kernel: KernelInfo
    dtype: str = "float32"
    seed: int
    status: Literal["passed", "failed", "skipped"]
    failure: Failure | None = None
    notes: list[str] = []

    @model_validator(mode="after")
    def _a_failure_has_its_reason(self) -> "KernelRecord":
        if (self.status == "failed") != (self.failure is not None):
            raise ValueError("`status` and `failure` disagree")
        return self


class Check(KernelRecord):
    record: Literal["check"] = "check"
    calls: int = 0
    shapes: int = 0
    worst_error: float = 0  # as a share of its bound
    runs_on: str | None = None  # where a track has a choice
    stages: dict[str, bool] = {}  # of those that ran, which passed

    @property
    def key(self) -> str:
        return result_key(self.track, self.environment, self.kernel)


class Speed(Model):
    """The time of one call: a median over rounds, with its quartiles."""

    seconds: Positive
    quartiles: tuple[Positive, Positive]
    gflops: Positive
    samples: list[Positive] = []


class Peer(Speed):
    name: str


class Timing(KernelRecord):
    record: Literal["timing"] = "timing"
    shape: Dimensions
    threads: int
    budget: float
    source: Source | None = None
    seconds: Positive | None = None
    quartiles: tuple[Positive, Positive] | None = None
    gflops: Positive | None = None
    samples: list[Positive] = []
    peer: Peer | None = None
    ratio: Positive | None = None  # the peer's time over the kernel's: above 1 is faster
    ratio_interval: tuple[Positive, Positive] | None = None  # 95% confidence
    noisy: bool | None = None
    peak_gflops: Positive | None = None
    peak_share: Positive | None = None
    bandwidth_gb_s: Positive | None = None
    error_ulps: float | None = None  # the worst of some rows, in roundoffs of |A| @ |B|
    extrapolated_from: Dimensions | None = None
    layer: Layer | None = None  # on the NPU
    counters: Counters | None = None  # in place of a time, where there is no GPU

    @model_validator(mode="after")
    def _a_pass_has_its_figures(self) -> "Timing":
        figures = (self.source, self.seconds, self.gflops, self.quartiles or self.layer)
        if (self.status == "passed") != bool(all(figures) or (self.source and self.counters)):
            raise ValueError("`status` and the figures disagree")
        return self

    @property
    def key(self) -> str:
        point = self.shape, self.threads, self.dtype
        return result_key(self.track, self.environment, self.kernel, *point)


class PlannedPoint(Model):
    kernel: KernelInfo
    shape: Dimensions
    threads: int
    dtype: str = "float32"


class Plan(Record):
    """The points of one study. It is stored first, and names the timings that its chart shows."""

    record: Literal["plan"] = "plan"
    study: StudyName
    points: list[PlannedPoint] = Field(min_length=1)

    @model_validator(mode="after")
    def _points_can_be_drawn(self) -> "Plan":
        for point in self.points:
            has_size = self.size_axis in point.shape
            if not has_size or (self.study in ("sweep", "tiles") and not point.kernel.parameters):
                raise ValueError("a point lacks its size or its parameters")
        return self

    @property
    def is_conv(self) -> bool:
        return self.track == "npu" and self.study != "matmul"

    @property
    def size_axis(self) -> str:
        return "in_channels" if self.study == "channels" else "height" if self.is_conv else "m"

    @property
    def key(self) -> str:
        """A later plan with the same key replaces it."""
        return f"{self.track}-{self.study}-{self.environment.machine}-{self.environment.device}"

    def key_of(self, point: PlannedPoint) -> str:
        where = point.shape, point.threads, point.dtype
        return result_key(self.track, self.environment, point.kernel, *where)


class Profile(KernelRecord):
    record: Literal["profile"] = "profile"
    shape: Dimensions
    host_vector_bits: int | None = None
    hot_loop: HotLoop | None = None
    time_by_place: dict[str, float] = {}
    timing: Timing | None = None
    thread_speedup: float | None = None
    roofline: Roofline | None = None
    counters: Counters | None = None
    findings: list[str] = []


class LayerProfile(Layer, KernelRecord):
    record: Literal["layer"] = "layer"
    inputs: list[str]
    files: list[str]


def result_key(track: str, environment: Environment, kernel: KernelInfo, *point: object) -> str:
    """Equal for two results exactly when one can stand in for the other."""
    identity = [
        track,
        environment.model_dump(),
        kernel.model_dump(include={"name", "function", "source_hash", "parameters"}),
        point,
    ]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
