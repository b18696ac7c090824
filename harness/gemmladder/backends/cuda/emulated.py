"""The worker's service where the emulator stands in for CuPy."""

import contextlib
from typing import Any

import numpy as np

from gemmladder.backends.cuda.protocol import EmulatorRequests, Metered, Observed
from gemmladder.backends.cuda.service import Operands
from gemmladder.backends.cuda.stand_in import StandInService
from gemmladder.backends.python_coverage import PythonCoverage
from gemmladder.calls import Binding, Tensor, dtype_named
from gemmladder.emulators.cuda import emulator
from gemmladder.emulators.cuda.chips import ARCHITECTURES, Card
from gemmladder.emulators.cuda.emulator import (
    Coverage,
    DeviceArray,
    Dispatch,
    Observer,
    Tally,
    device,
)
from gemmladder.emulators.cuda.timing import sass
from gemmladder.emulators.diagnostics import NotEmulated
from gemmladder.results.figures import WarpRequest
from gemmladder.worker.loading import Origin
from gemmladder.worker.mailbox import Mailbox
from gemmladder.worker.protocol import Place, Reply, Signature
from gemmladder.worker.tensors import Arrays, members_of

# Warp instructions that one block may run: plenty for its edges, and for doing all of the work.
SPARE_STEPS, STEPS_PER_FMA = 20_000_000, 100


class _Tf32Use(Observer):
    is_seen = False

    def launching(self, dispatch: Dispatch) -> None:
        self.is_seen |= ".tf32" in dispatch.kernel.code.compiled.ptx


class Service(StandInService, EmulatorRequests):
    def __init__(self, mailbox: Mailbox) -> None:
        emulator.install()
        super().__init__(mailbox)
        self.warnings: dict[str, None] = {}
        self._unread = b""
        device.on_warning = self.warnings.setdefault
        self._coverage = Coverage()
        self._launcher = PythonCoverage(self.origin.holds)

    def load(
        self, loader: str, origin: Origin, size: int, source: dict[str, Any]
    ) -> Signature | None:
        self._coverage = device.attach(Coverage())
        device.synchronize()  # the last kernel may have failed with work in flight
        signature = super().load(loader, origin, size, source)
        self._launcher = PythonCoverage(self.origin.holds)
        device.library_calls.clear()  # a file may test itself as it is imported
        return signature

    def use(self, arch: str, counts: bool, multiprocessors: int | None) -> None:
        emulator.warm_up(arch)
        chip = ARCHITECTURES[arch]
        device.architecture = chip._replace(multiprocessors=multiprocessors or chip.multiprocessors)
        device.detach(Tally)
        if counts:
            device.attach(Tally())

    def expect_work(self, work: int) -> None:
        device.max_steps = SPARE_STEPS + STEPS_PER_FMA * work

    def call(self, binding: Binding, guard: int, threads: int) -> Reply:
        tf32 = device.attach(_Tf32Use())
        reply = super().call(binding, guard, threads)
        reply.may_use_tf32 = tf32.is_seen
        return reply

    def invoke(self, binding: Binding, operands: Operands) -> object:
        if not device.executor:  # a dry run covers no line, and has no result
            return super().invoke(binding, operands)
        with self._launcher.recording():
            returned = super().invoke(binding, operands)
        passed = [operands[tensor.name] for tensor in binding.call.outputs]
        for result in [*passed, *members_of(returned)]:
            if isinstance(result, DeviceArray):
                emulator.require_defined(result.span)
        return returned

    def coverage(self) -> list[Place]:
        in_cuda = [(site.file, site.line, what) for site, what in self._coverage.missed()]
        return sorted({*in_cuda, *self._launcher.missed()})

    def operands(self, tensors: list[Tensor]) -> Operands:
        operands = super().operands(tensors)
        for name, operand in operands.items():
            operand.span.allocation.name = name
        return operands

    def meter(self, binding: Binding, card: Card) -> Metered:
        arrays = _zeros_for(binding)
        operands = self.as_operands(arrays)
        try:
            for _ in range(2):
                with emulator.dry_run(card) as meter:
                    self.invoke(binding, operands)
                launches = meter.launches()
                if not meter.reads_arrays:
                    break
                for tensor in binding.call.inputs:  # zeros might let it skip its work
                    arrays[tensor.name].flat[:] = np.random.default_rng(0).uniform(-1, 1, 10_007)
        except sass.Unread as gap:
            self._unread = gap.cubin
            return Metered(launches=[], gap=str(gap), unread=self.mailbox.write_bytes(gap.cubin))
        except NotEmulated as gap:
            return Metered(launches=[], gap=str(gap))
        return Metered(launches=launches)

    def costliest_requests(self, binding: Binding, card: Card) -> list[WarpRequest]:
        from gemmladder.emulators.cuda.timing.lanes import LaneSampler  # it loads the interpreter

        sampler = LaneSampler()
        with emulator.dry_run(card) as meter, contextlib.suppress(NotEmulated):
            meter.is_on = False
            device.attach(sampler)
            self.invoke(binding, self.as_operands(_zeros_for(binding)))
        return [
            WarpRequest(**request.site._asdict(), **request._asdict())
            for request in sampler.costliest()
        ]

    def take_listing(self, size: int) -> None:
        sass.supplied[self._unread] = self.mailbox.read_bytes(size).decode()

    def as_operands(self, arrays: Arrays) -> Operands:
        """Put the arrays on the device without a copy."""
        return {name: emulator.cupy_array(values) for name, values in arrays.items()}

    def observed(self) -> Observed:
        tally = device.observer(Tally)
        return Observed(
            launches=device.launches,
            library_calls=list(device.library_calls),
            warnings=list(self.warnings),
            tally=tally.as_data() if tally else None,
        )


def _zeros_for(binding: Binding) -> dict[str, np.ndarray]:
    """Zeros take no memory until they are written."""
    return {
        tensor.name: np.zeros(tensor.array_shape, dtype_named(tensor.dtype))
        for tensor in binding.call.tensors
    }
