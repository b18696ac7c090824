"""What a worker can do with a CPU kernel."""

import ctypes
import gc
import mmap
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import ThreadpoolController

from gemmladder.backends.cpu.inside import replay, sampler, source_lines
from gemmladder.backends.cpu.inside.scout import Scout
from gemmladder.backends.cpu.protocol import CpuRequests, Replay, Samples
from gemmladder.calls import Binding, Tensor, dtype_named
from gemmladder.worker import loading, service
from gemmladder.worker.mailbox import Mailbox
from gemmladder.worker.native import LIBRARY, HostKernel, NativeKernel
from gemmladder.worker.protocol import Place

if TYPE_CHECKING:
    from gemmladder.backends.cpu.inside.numba_lines import NumbaLines

MOAT = 2**26  # unmapped bytes beyond each guard zone, where a wild write crashes


class Service(service.Service, CpuRequests):
    def __init__(self, mailbox: Mailbox) -> None:
        super().__init__(mailbox)
        self._pools = ThreadpoolController()
        self._most_pool_threads = max((p["num_threads"] for p in self._pools.info()), default=1)
        self._module_count = 0
        self._ones: dict[str, np.ndarray] = {}  # by dtype
        self._numba_lines: NumbaLines | None = None

    def allocate(self, size: int, guard: int) -> np.ndarray:
        return _moated(size) if guard else super().allocate(size, guard)

    def time(self, binding: Binding, calls: int, threads: int) -> list[float]:
        self.use_threads(threads)
        tensors = self.tensors(binding.call)
        kernel = self.kernel
        positional, keywords = binding.values(tensors.arrays)
        seconds = []
        gc.disable()
        for call in range(calls):
            tensors.read_inputs(self.mailbox, call, calls)
            start = perf_counter()
            returned = kernel(*positional, **keywords)
            seconds.append(perf_counter() - start)
            tensors.keep(returned, binding.returned)
            tensors.write_outputs(self.mailbox, call, calls)
            del returned  # or the next call would be timed as it frees this
        gc.enable()
        return seconds

    def replay(self, binding: Binding) -> Replay | None:
        tensors = self.tensors(binding.call)
        positional, keywords = binding.values(tensors.arrays)

        def run(kernel: Any, order: int) -> None:
            tensors.read_inputs(self.mailbox)
            tensors.keep(kernel(*positional, **keywords), binding.returned)
            tensors.write_outputs(self.mailbox, order, 2)

        found = replay.replay(self.kernel, Path(self.origin.folder), run)
        return Replay(**found) if found else None

    def fallback(self) -> tuple[str, int] | None:
        match loading.namespace.get("FALLBACK"):
            case str(level), int(size):
                return level, size
        return None  # the name is free for other uses

    def sample(self, binding: Binding, seconds: float) -> Samples:
        self.use_threads(1)
        tensors = self.tensors(binding.call)
        tensors.read_inputs(self.mailbox)
        positional, keywords = binding.values(tensors.arrays)
        changes_inputs = any(tensor.role == "inout" for tensor in binding.call.tensors)

        def run() -> None:
            if changes_inputs:
                tensors.read_inputs(self.mailbox)
            self.kernel(*positional, **keywords)

        return Samples(**sampler.sample(run, seconds))

    def keep_numba_lines(self) -> None:
        from gemmladder.backends.cpu.inside.numba_lines import NumbaLines  # it imports Numba

        self._numba_lines = NumbaLines(lambda file: self.origin.holds(file))

    def lines_at(self, addresses: list[int]) -> dict[int, tuple[str, int]]:
        stacks: source_lines.Stacks = {}
        if self._numba_lines:
            stacks = self._numba_lines.stacks(addresses)
        elif isinstance(self.kernel, HostKernel):
            own = [address for address in addresses if sampler.library_at(address)[0] == LIBRARY]
            if own:
                _, base = sampler.library_at(own[0])
                stacks = source_lines.in_shared_library(self.kernel.image, base, own)
        lines = {}
        for address, stack in stacks.items():
            for file, line in reversed(stack):  # so the innermost of the user's lines is kept
                if self.origin.holds(file):
                    lines[address] = self.origin.resolve(file), line
        return lines

    def become_scout(self) -> None:
        self._scout = Scout(lambda file: self.origin.holds(file))

    def follow(
        self, binding: Binding, has_values: bool, threads: int, skims: bool, seconds: float
    ) -> list[Place] | None:
        has_ended = self._scout.follow(self._scouted(binding, has_values), threads, skims, seconds)
        return [*self._scout.missed()] if has_ended else None

    def look_ahead(self, binding: Binding, threads: int, seconds: float) -> list[Place]:
        return self._scout.missed_after(self._scouted(binding, False), threads, seconds)

    def _scouted(self, binding: Binding, has_values: bool) -> Callable[[], object]:
        """Without values in the mailbox, the inputs are all ones."""
        if has_values:
            tensors = self.tensors(binding.call)
            tensors.read_inputs(self.mailbox)
            arrays = tensors.arrays
        else:
            arrays = {tensor.name: self._blank(tensor) for tensor in binding.call.tensors}
        positional, keywords = binding.values(arrays)
        return lambda: self.kernel(*positional, **keywords)

    def _blank(self, tensor: Tensor) -> np.ndarray:
        """Inputs share their ones, and zeros take no memory until they are written."""
        dtype = dtype_named(tensor.dtype)
        if tensor.role != "in":
            return np.zeros(tensor.array_shape, dtype)
        if len(self._ones.get(tensor.dtype, ())) < tensor.size:
            self._ones[tensor.dtype] = np.ones(2 * tensor.size, dtype)
        return self._ones[tensor.dtype][: tensor.size].reshape(tensor.array_shape)

    def use_threads(self, threads: int) -> None:
        if numba := sys.modules.get("numba"):
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        if torch := sys.modules.get("torch"):  # its MKL is linked in, out of threadpoolctl's sight
            torch.set_num_threads(threads)
        self._limit_pools(threads)
        if isinstance(self.kernel, NativeKernel):
            self.kernel.use_threads(threads)

    def _limit_pools(self, threads: int) -> None:
        if self._module_count != len(sys.modules):  # an import may have brought another pool
            self._module_count, self._pools = len(sys.modules), ThreadpoolController()
        self._pools.limit(limits=min(threads, self._most_pool_threads))


def _moated(size: int) -> np.ndarray:
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    region = mmap.mmap(-1, inner + 2 * MOAT, flags=mmap.MAP_PRIVATE)
    buffer = np.frombuffer(region, np.uint8, size, offset=MOAT)
    for start in (buffer.ctypes.data - MOAT, buffer.ctypes.data + inner):
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(MOAT), 0)
    return buffer
