"""A kernel on the host's cores."""

from functools import cached_property
from typing import TYPE_CHECKING

from gemmladder.backends.cpu import head_start
from gemmladder.backends.cpu.environment import worker_variables
from gemmladder.backends.cpu.inspector import CpuInspector
from gemmladder.backends.cpu.native_inspector import NativeInspector
from gemmladder.backends.cpu.profiler import CpuProfiler
from gemmladder.backends.cpu.protocol import CpuRequests
from gemmladder.backends.inspector import Inspector
from gemmladder.backends.session import Session, Turn
from gemmladder.calls import Binding
from gemmladder.kernels.native.cpp_file import CppFile
from gemmladder.operations.cases import Inputs

if TYPE_CHECKING:
    from gemmladder.backends.cpu.backend import CpuBackend


class CpuSession(Session):
    backend: "CpuBackend"
    service = head_start.SERVICE
    pace = "host"
    guard = 2**17 + 16  # the 16 leave a tensor aligned to 16 bytes, all that NumPy promises

    @cached_property
    def inspector(self) -> Inspector:
        if isinstance(code := self.kernel.code, CppFile):
            return NativeInspector(self, code)
        return CpuInspector(self)

    @cached_property
    def profiler(self) -> CpuProfiler:
        return CpuProfiler(self)

    def variables(self) -> dict[str, str]:
        return worker_variables(self.threads)

    @property
    def may_import_numba_first(self) -> bool:
        """A file that changes the environment may be setting Numba up before it imports it."""
        code = self.kernel.code
        return code.family == "python" and {"environ", "putenv"}.isdisjoint(code.identifiers())

    def preloads(self) -> list[str]:
        uses_numba = "numba" in self.kernel.code.imports()
        return [head_start.NUMBA] if uses_numba and self.may_import_numba_first else []

    def timed_calls(self, stack: Inputs, binding: Binding, calls: int, threads: int) -> Turn:
        seconds = self.request_at(stack, CpuRequests.time, binding, calls, threads)
        return Turn(len(seconds), sum(seconds), self.worker.elapsed)
