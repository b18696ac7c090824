"""What the CUDA emulator adds to a check: coverage, a second chip, and its warnings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gemmladder.backends.cuda.profiler import Unmodelled
from gemmladder.backends.cuda.protocol import EmulatorRequests
from gemmladder.backends.inspector import Inspector
from gemmladder.backends.session import Point
from gemmladder.emulators.cuda.chips import ARCHITECTURES, DEFAULT_ARCH, OLDEST_ARCH
from gemmladder.errors import KernelFailed, Skip
from gemmladder.operations.cases import Case
from gemmladder.worker.protocol import Place

if TYPE_CHECKING:
    from gemmladder.backends.cuda.sessions import EmulatedSession


class CudaInspector(Inspector):
    session: "EmulatedSession"

    def coverage(self) -> list[Place]:
        return self.session.request(EmulatorRequests.coverage)

    def audit(self, run: Callable[[Sequence[Case]], None]) -> None:
        session = self.session
        if "ARCH" not in session.kernel.info.declares and not session.is_triton:
            self._try_another_chip(run)
        observed = session.observed()
        session.notes |= dict.fromkeys(observed.warnings)
        if observed.library_calls or not observed.launches:
            work = ", ".join(observed.library_calls) or "a copy from the host"
            note = f"Some of its work is done by {session.library}, not by a kernel of its own"
            session.notes[f"{note}: {work}."] = None
        if session.is_triton:
            self._try_launching_large()

    def _try_launching_large(self) -> None:
        """No shape that can be run here takes a grid near its limit of 65,535 on y and z.

        So the call that `bench` would make is launched without being run.
        """
        session = self.session
        shape = session.operation.usual_shape(session.kernel.info.declares, "device")
        shape, dtype = session.operation.pinned(shape, session.scope.dtypes[0])
        with suppress(Unmodelled, Skip):
            session.profiler.launches(Point(session.kernel, shape, 1, dtype))

    def _try_another_chip(self, run: Callable[[Sequence[Case]], None]) -> None:
        """Turing has no cp.async, so code for it and for later chips can differ."""
        session = self.session
        own = session.arch
        other = DEFAULT_ARCH if own == OLDEST_ARCH else OLDEST_ARCH
        try:
            session.use(other)
            run(session.operation.quick(session.scope, None, session.scope.dtypes[0]))
        except KernelFailed as failed:
            if failed.failure.kind not in ("compile", "launch"):
                failed.failure.details.append(f"It passed as {own}, and failed as {other}.")
                raise KernelFailed(failed.failure) from None
            card = ARCHITECTURES[other].card
            session.notes[f"It cannot run on {other} ({card}): {failed.failure.message}."] = None
        session.use(own)
