"""An NKI kernel in the emulator, and on each route through the Neuron SDK."""

import os
from functools import cached_property
from typing import Any

from gemmladder.backends.nki.device import CORES
from gemmladder.backends.nki.inspector import NkiInspector
from gemmladder.backends.nki.options import NkiOptions
from gemmladder.backends.nki.profiler import DeviceProfiler, ModelProfiler
from gemmladder.backends.nki.protocol import NkiRequests
from gemmladder.backends.session import Session
from gemmladder.calls import Binding, Call
from gemmladder.emulators.nki.chips import CHIPS
from gemmladder.emulators.nki.outlines import Outline
from gemmladder.errors import KernelFailed
from gemmladder.kernels import signature
from gemmladder.kernels.kernel import Kernel
from gemmladder.operations.cases import Case, Inputs, Shape
from gemmladder.operations.judging import Observation
from gemmladder.results.outcomes import Failure
from gemmladder.worker.process import Limits
from gemmladder.worker.protocol import Place, Reply, Signature

# The emulator's own slowness is no fault of the kernel's, and nor is the real compiler's.
SECONDS_PER_INSTRUCTION = 0.01
SDK_SECONDS = 3600
SDK_MEMORY = 2**40
MAX_TRACE_BYTES = 2**29
# Tiles come and go by the thousand, so their memory is kept. They are too small for BLAS's threads.
EMULATOR_VARIABLES = {
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
    "OPENBLAS_NUM_THREADS": "1",
}
ONLY_NUMPY = "This file does not use NKI, so only its arithmetic was checked."

TWO_CORE_NAMES = {"program_id", "num_programs", "core_barrier", "sendrecv", "sendrecv_compute"}


def uses_nki(kernel: Kernel) -> bool:
    return not {"neuronxcc", "nki"}.isdisjoint(kernel.code.imports())


class NkiSession(Session):
    options: NkiOptions
    service = "gemmladder.backends.nki.service"
    is_diagnosed = False
    route: str

    @property
    def uses_nki(self) -> bool:
        return uses_nki(self.kernel)

    @property
    def cores(self) -> int | None:
        """What a call in today's NKI is told to use: two if the kernel's code tells them apart.

        The classic SDK is left to its defaults, as the courses leave it.
        """
        if self.options.api != "current":
            return None
        if os.environ.get(CORES) in ("1", "2"):
            wanted = int(os.environ[CORES])
        else:
            reached = self.kernel.code.identifiers_from(self.kernel.function)
            wanted = 1 if TWO_CORE_NAMES.isdisjoint(reached) else 2
        return min(wanted, CHIPS[self.options.used_chip].cores)

    def load(self) -> Signature | None:
        if not self._is_loaded:
            api = self.options.api or "classic"
            self.request(NkiRequests.use, self.route, self.options.used_chip, api, self.cores)
        return super().load()

    def bind(self, call: Call) -> Binding:
        return signature.bind(self.kernel.function, call, self.load(), must_return=True)

    def bytes_at(self, shape: Shape) -> int:
        """A profile must not wait for a reference to compute the output."""
        return 2 * shape.given("float32").nbytes

    def call(self, inputs: Inputs, binding: Binding, threads: int) -> Observation:
        seen = super().call(inputs, binding, threads)
        self.require_results(binding.call, seen.reply, inputs)
        return seen

    def require_results(self, call: Call, reply: Reply, inputs: Inputs) -> None:
        """An NKI kernel chooses its results' dtypes, so those too must be right."""
        is_right = len(reply.returned) == len(call.results)
        for tensor, value in zip(call.results, reply.returned, strict=False):
            # The SDK's simulator computes bfloat16 as float32.
            is_widened = (self.route, tensor.dtype, value.type) == (
                "simulator",
                "bfloat16",
                "float32",
            )
            is_right &= tensor.accepts(value.shape) and (value.type == tensor.dtype or is_widened)
        if call.results and not is_right:
            given = " and ".join(map(str, reply.returned))
            wanted = " and ".join(f"{one.dtype} of shape {one.array_shape}" for one in call.results)
            failure = Failure(kind="wrong", message=f"it returned {given}, not {wanted}")
            raise KernelFailed(self.locate(failure, inputs))


class EmulatedSession(NkiSession):
    pace = "tracer"
    route = "emulator"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.must_launch = self.uses_nki
        if not self.must_launch:
            self.notes[ONLY_NUMPY] = None
        self._instructions: dict[tuple[Shape, str], int] = {}

    @cached_property
    def inspector(self) -> NkiInspector:
        return NkiInspector(self)

    @cached_property
    def profiler(self) -> ModelProfiler:
        return ModelProfiler(self)

    def variables(self) -> dict[str, str]:
        return EMULATOR_VARIABLES

    def call(self, inputs: Inputs, binding: Binding, threads: int) -> Observation:
        self.allow(
            SECONDS_PER_INSTRUCTION * self._instructions.get((inputs.shape, inputs.dtype), 0)
        )
        return super().call(inputs, binding, threads)

    def outline(self, case: Case) -> Outline:
        self.trace(case.shape, case.dtype, keep=False)
        return self.request(NkiRequests.outline, case.dtype, self.operation.implies_narrow_cases)

    def cover(self, shape: Shape, dtype: str) -> list[Place]:
        binding = self.bind(shape.given(dtype))
        self._allow_for_tracing(shape)
        return self.request_at(Inputs(shape, (), "", dtype=dtype), NkiRequests.cover, binding)

    def trace(
        self, shape: Shape, dtype: str, keep: bool = True, limit: int = MAX_TRACE_BYTES
    ) -> bytes:
        """Return the launches that one call makes, from the shapes alone."""
        blank = Inputs(shape, (), "", dtype=dtype)
        binding = self.bind(shape.given(dtype))
        self._allow_for_tracing(shape)
        reply, size = self.request_at(blank, NkiRequests.trace, binding, keep)
        self.notes |= dict.fromkeys(reply.warnings)
        if not reply.instructions:
            hint = "Put @nki.jit on it."
            failure = Failure(kind="error", message="it launched no NKI kernel", hint=hint)
            raise KernelFailed(self.locate(failure, blank))
        if self.operation.knows_outputs:
            self.require_results(shape.call(dtype), reply, blank)
        self._instructions[shape, dtype] = reply.instructions
        return self.worker.read_bytes(size, limit) if keep else b""

    def _allow_for_tracing(self, shape: Shape) -> None:
        """Where loops unroll, the instructions are forecast from those of the largest so far."""
        forecast = 0.0
        if self.options.api == "current" and self._instructions:
            known, dtype = max(self._instructions, key=lambda key: key[0].flops)
            forecast = self._instructions[known, dtype] * shape.flops / known.flops
        self.allow(SECONDS_PER_INSTRUCTION * forecast)


class DeviceSession(NkiSession):
    """It has never run on a Trainium."""

    pace = "device"
    route = "device"

    @cached_property
    def profiler(self) -> DeviceProfiler:
        return DeviceProfiler(self)

    @property
    def limits(self) -> Limits:
        return Limits(max(SDK_SECONDS, self.timeout), SDK_MEMORY)


class SimulatedSession(DeviceSession):
    route = "simulator"


class TorchSession(DeviceSession):
    route = "torch"
