"""The records that commands make. `format1.py` turns them into JSON, and back."""

import hashlib
import json
import math
from datetime import datetime, timezone
from pathlib import PurePath
from typing import Any, Literal

from pydantic import AwareDatetime, Field, computed_field, model_validator

from gemmladder.results.figures import Model
from gemmladder.results.outcomes import (
    SLOW_FOR_ITS_CARD,
    SLOW_PEER,
    Dimensions,
    Failed,
    Failure,
    Measured,
    Outcome,
)

StudyName = Literal[
    "ablation", "scaling", "threads", "channels", "cublas", "sweep", "tiles", "matmul"
]
AMPLE_SIDE = 500  # of a product for each thread, from which a library should be near its best
Parameters = dict[str, bool | int | float | str]


class KernelInfo(Model):
    name: str
    path: str
    function: str
    operation: str
    level: int | None = None
    source_hash: str
    operation_hash: str = ""  # of the reference.py that judges it
    parameters: Parameters = {}
    declares: dict[str, Any] = {}
    build: str = ""  # the compiler and its flags
    build_note: str = ""  # on where they came from
    idea: str = ""  # from its docstring

    @property
    def title(self) -> str:
        """Its file, and which kernel in that it is."""
        return self.path if PurePath(self.path).stem == self.name else f"{self.path} {self.name}"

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
    settings: Parameters = {}  # the options that were not left as they are


class Record(Model):
    created: AwareDatetime = Field(default_factory=lambda: datetime.now(timezone.utc))
    track: str
    environment: Environment


class KernelRecord(Record):
    kernel: KernelInfo
    dtype: str = "float32"
    seed: int
    outcome: Outcome = Field(exclude=True)
    notes: list[str] = []
    files_read: dict[str, str] = {}  # the user's, each with its digest

    @property
    def failure(self) -> Failure | None:
        return self.outcome.failure if isinstance(self.outcome, Failed) else None


class Check(KernelRecord):
    calls: int = 0
    shapes: int = 0
    worst_error: float = 0  # as a share of its bound
    not_tried: list[str] = []  # those of its notes that name faults which could not be looked for
    runs_on: str | None = None  # where a track has a choice
    stages: dict[str, bool] = {}  # of those that ran, which passed
    listing: dict[str, str] = {}  # its own source, by file

    @property
    def key(self) -> str:
        return result_key(self.track, self.environment, self.kernel)


class PlannedPoint(Model):
    kernel: KernelInfo
    shape: Dimensions
    threads: int
    dtype: str = "float32"

    def key_in(self, track: str, environment: Environment) -> str:
        return result_key(track, environment, self.kernel, self.shape, self.threads, self.dtype)


class Timing(KernelRecord, PlannedPoint):
    budget: float

    @property
    def key(self) -> str:
        return self.key_in(self.track, self.environment)

    @model_validator(mode="after")
    def _has_no_ratio_to_a_slow_peer(self) -> "Timing":
        """Every timing passes through here, whether it is new or stored."""
        if self.slow_peer:
            self.outcome = self.outcome.model_copy(update={"ratio": None, "ratio_interval": None})
        return self

    @property
    def is_disturbed(self) -> bool:
        return isinstance(self.outcome, Measured) and bool(self.outcome.disturbed)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def slow_peer(self) -> str | None:
        """Why the ratio to the peer would flatter the kernel, and so supports no claim."""
        timed = self.outcome
        if not isinstance(timed, Measured):
            return None
        peer = timed.peer
        sizes = self.shape.values()
        is_ample = min(sizes) >= AMPLE_SIDE and math.prod(sizes) >= self.threads * AMPLE_SIDE**3
        if is_ample and peer.usual_gflops and peer.gflops < SLOW_FOR_ITS_CARD * peer.usual_gflops:
            return (
                f"{peer.name} reached only {peer.gflops / peer.usual_gflops:.0%} of its usual "
                "speed on such a card (modelled), so no speed is compared with it."
            )
        shares = [peer.best_share]
        is_blas = self.track == "cpu" and not self.kernel.operation_hash
        if is_blas and is_ample and timed.peak_gflops and not timed.disturbed:
            shares.append(peer.gflops / timed.peak_gflops)
        share = min(filter(None, shares), default=1)
        if share >= SLOW_PEER:
            return None
        forced = self.environment.variables.get("OPENBLAS_CORETYPE")
        cause = f", with OPENBLAS_CORETYPE={forced}" if forced else ""
        return (
            f"{peer.name} reached only {share:.0%} of this machine's peak{cause}, far below "
            "what a BLAS should, so no speed is compared with it."
        )


class Profile(KernelRecord):
    shape: Dimensions
    timing: Timing | None = Field(default=None, exclude=True)
    findings: list[str] = []

    @property
    def is_disturbed(self) -> bool:
        return self.timing is not None and self.timing.is_disturbed


class Plan(Record):
    """The points of one study. It is stored first, and names the timings that its chart shows."""

    study: StudyName
    axis: str  # the size that it varies
    points: list[PlannedPoint] = Field(min_length=1)
    built_in: list[str] = []  # the names of those kernels that are gemmladder's own

    @model_validator(mode="after")
    def _points_can_be_drawn(self) -> "Plan":
        for point in self.points:
            has_size = self.axis in point.shape
            if not has_size or (self.study in ("sweep", "tiles") and not point.kernel.parameters):
                raise ValueError("a point lacks its size or its parameters")
        return self

    @property
    def operation(self) -> str:
        return self.points[0].kernel.operation

    @property
    def is_triton(self) -> bool:
        """Such a ladder is kept beside the track's other one, and does not replace it."""
        return all(point.kernel.build.startswith("Triton") for point in self.points)

    @property
    def key(self) -> str:
        """A later plan with the same key replaces it."""
        where = f"{self.environment.machine}-{self.environment.device}"
        return f"{self.track}-{self.operation}-{self.study}-{where}-{self.is_triton}"

    def key_of(self, point: PlannedPoint) -> str:
        return point.key_in(self.track, self.environment)


def result_key(track: str, environment: Environment, kernel: KernelInfo, *point: object) -> str:
    """Equal for two results exactly when one can stand in for the other."""
    code = kernel.model_dump(exclude={"path", "idea", "level", "operation"})
    identity = [track, environment.model_dump(), code, point]
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
