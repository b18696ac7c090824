"""Checks NKI convolutions."""

import math
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NoReturn, Protocol

import numpy as np
from pydantic import BaseModel, TypeAdapter

from gemmladder.errors import HarnessError, KernelFailed
from gemmladder.problems.conv2d import cases
from gemmladder.problems.conv2d.cases import Case, ConvShape, Stage
from gemmladder.results.records import Check, Failure
from gemmladder.runner import host, sources
from gemmladder.runner.kernels import Kernel
from gemmladder.runner.options import Options
from gemmladder.runner.worker import Worker
from gemmladder.tracks.npu import sdk
from gemmladder.tracks.npu.judging import judge

SERVICE = "gemmladder.tracks.npu.service"
COURSE_BATCH = 4
# The emulator's own slowness is no fault of the kernel's, and nor is the real compiler's.
SECONDS_PER_INSTRUCTION = 0.01
SDK_SECONDS, SDK_MEMORY = 3600, 2**40
LOOSE = (
    "In {} it needs the looser bound, so it keeps partial sums in that dtype. Accumulating in "
    "float32, in PSUM, is more accurate."
)


class Progress(Protocol):
    def begin(self, stage: str) -> None: ...

    def end(self, stage: str, failure: Failure | None) -> None: ...


class _Launch(BaseModel):
    type: str
    shape: tuple[int, ...] | None
    instructions: int
    warnings: list[str]


_LAUNCH, _FLAG = TypeAdapter(_Launch), TypeAdapter(bool)


class NpuTrack:
    name = "npu"

    def __init__(self, options: Options) -> None:
        self.options = options
        self.backend = sdk.choose_backend(options.npu)
        version = {} if self.backend == "emulator" else {"neuronx-cc": str(sdk.sdk_version())}
        self.environment = host.environment("numpy", "ml_dtypes", **version)
        self.runs_on = {
            "emulator": f"the emulator, with the limits of {options.npu.chip}",
            "simulator": "the Neuron SDK's simulator",
            "device": "a Neuron device",
            "torch": "a Neuron device, through torch-neuronx",
        }[self.backend]

    def describe(self) -> dict[str, str]:
        hardware = f"a Trn1 or Trn2 instance with {sdk.RECOMMENDED}"
        return {"runs on": self.runs_on} | (
            {"for hardware": hardware} if self.backend == "emulator" else {}
        )

    def close(self) -> None:
        """Each check closes its own worker."""

    def time(self, *_: object) -> NoReturn:
        raise HarnessError("this version can check an NPU kernel, but cannot time or profile one")

    profile = time

    def check(self, kernel: Kernel, progress: Progress | None = None) -> Check:
        """With `progress` every stage runs, as in the courses. Without, a fault ends it."""
        with closing(_Run(kernel, self.backend, self.options)) as run:
            failure, outcomes = run.attempt(run.load), {}
            if failure is None and progress is None:  # so that no compile error has to wait
                failure = run.attempt(partial(run.compile, *run.stages))
            for stage in run.stages if failure is None else ():
                if progress:
                    progress.begin(stage.name)
                fault = run.attempt(partial(run.check, stage))
                outcomes[stage.name], failure = not fault, failure or fault
                if progress:
                    progress.end(stage.name, fault)
                if fault and (progress is None or run.worker.closed):
                    break
        return Check(
            track=self.name,
            environment=self.environment,
            kernel=kernel.info,
            dtype=",".join(run.dtypes),
            seed=self.options.seed,
            status="failed" if failure else "passed",
            failure=failure,
            notes=list(run.notes),
            calls=len(run.checked),
            shapes=len({case.shape for case in run.checked}),
            worst_error=run.worst_error,
            runs_on=self.runs_on,
            stages=outcomes,
        )


class _Run:
    """One kernel, loaded in a worker for the length of a check."""

    def __init__(self, kernel: Kernel, backend: sdk.Backend, options: Options) -> None:
        self.kernel, self.backend, self.options = kernel, backend, options
        self.worker = Worker(SERVICE, kernel.path.parent, {})
        self.dtypes = ["float32", "float16", *["bfloat16"] * options.npu.bfloat16]
        self.rng = np.random.default_rng(options.seed)
        self.uses_nki = "neuronxcc" in sources.all_imports(kernel.path)
        self.stages: list[Stage] = []
        self.checked: list[Case] = []
        self.notes: dict[str, None] = {}
        self.worst_error = 0.0
        self._case: Case | None = None
        self._instructions: dict[tuple[ConvShape, str], int] = {}

    def close(self) -> None:
        self.worker.close()

    def attempt(self, action: Callable[[], object]) -> Failure | None:
        try:
            action()
        except KernelFailed as failed:
            failure = failed.failure
            failure.output = self.worker.printed
            if self._case:
                failure.shape = self._case.shape._asdict()
                failure.details.insert(0, f"At {self._case}.")
            return failure
        return None

    def load(self) -> None:
        npu, kernel = self.options.npu, self.kernel
        source: dict[str, Any] = {"path": str(kernel.path), "function": kernel.function}
        pools = self.worker.request(
            "load", _FLAG, *self._limits(), **source, backend=self.backend, chip=npu.chip
        )
        if npu.maxpool and not pools:
            raise HarnessError(
                f"{kernel.function} takes no pool_size, so it has no max-pool to test"
            )
        if not self.uses_nki:
            self.notes["This file does not use NKI, so only its arithmetic was checked."] = None
        batch = COURSE_BATCH if npu.full or self.backend != "emulator" else 1
        maxpool = pools and npu.maxpool is not False
        self.stages = cases.stages(self.dtypes, batch, maxpool, npu.ragged)

    def compile(self, *stages: Stage) -> None:
        for stage in stages:
            for case in stage.cases:
                self._compile(case)

    def check(self, stage: Stage) -> None:
        self.compile(stage)
        for case in stage.cases:
            self._check(case)

    def _compile(self, case: Case) -> int:
        """Trace it without running it, where that can be done. How many instructions has it?"""
        self._case = case
        if self.backend != "emulator" or not self.uses_nki:
            return 0
        key = case.shape, case.dtype
        if key not in self._instructions:
            self._instructions[key] = self._launch(case, compile_only=True).instructions
        if not self._instructions[key]:
            message = "it launched no NKI kernel"
            raise KernelFailed(Failure(kind="error", message=message, hint="Put @nki.jit on it."))
        return self._instructions[key]

    def _check(self, case: Case) -> None:
        instructions, inputs = self._compile(case), case.inputs(self.rng)
        self.worker.mailbox.write(0, *inputs)
        self.checked.append(case)
        self._launch(case, compile_only=False, patience=SECONDS_PER_INSTRUCTION * instructions)
        output = np.empty(case.shape.output, np.float32)
        self.worker.read(0, output)
        accuracy = judge(case, inputs, output)
        self.worst_error = max(self.worst_error, accuracy.worst_error)
        if accuracy.needs_loose_bound:
            self.notes[LOOSE.format(case.dtype)] = None

    def _limits(self, patience: float = 0, operand_bytes: int = 0) -> tuple[float, float]:
        if self.backend != "emulator":
            return max(SDK_SECONDS, self.options.timeout), SDK_MEMORY
        return self.options.timeout + patience, self.options.memory_gib * 2**30 + operand_bytes

    def _launch(self, case: Case, compile_only: bool, patience: float = 0) -> _Launch:
        shape = case.shape
        limits = self._limits(patience, 16 * sum(map(math.prod, (*shape.operands, shape.output))))
        launch = self.worker.request(
            "launch", _LAUNCH, *limits, shape=shape, dtype=case.dtype, compile_only=compile_only
        )
        self.notes |= dict.fromkeys(launch.warnings)
        # The SDK's simulator computes bfloat16 as float32.
        types = [
            case.dtype,
            *["float32"] * (self.backend == "simulator" and case.dtype == "bfloat16"),
        ]
        if launch.shape != shape.output or launch.type not in types:
            returned = f"{launch.type} of shape {launch.shape}" if launch.shape else launch.type
            message = f"it returned {returned}, not {case.dtype} of shape {shape.output}"
            raise KernelFailed(Failure(kind="wrong", message=message))
        return launch
