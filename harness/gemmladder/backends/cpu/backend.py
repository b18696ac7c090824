"""The host's own cores, with their limits measured in a worker of their own."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from threadpoolctl import threadpool_limits

from gemmladder.backends.backend import Backend, Ceilings
from gemmladder.backends.cpu.environment import (
    blas_has_matrix_unit,
    describe_environment,
    worker_variables,
)
from gemmladder.backends.cpu.protocol import ProbeRequests, probes_folder
from gemmladder.backends.cpu.session import CpuSession
from gemmladder.errors import KernelFailed, trusted
from gemmladder.results.outcomes import SLOW_PEER
from gemmladder.worker import host
from gemmladder.worker.options import Options
from gemmladder.worker.process import Limits, Worker

P = ParamSpec("P")
T = TypeVar("T")
INSIDE = Path(__file__).with_name("inside")
PROBES = "gemmladder.backends.cpu.inside.probes"
PROBING = Limits(300, 2**32)
PEAK_EVERY = 0.25  # seconds
MATRIX_UNIT = (
    "BLAS here is Accelerate, which runs on Apple's matrix unit. It can pass the cores' FMA peak, "
    "which is the limit for your kernel."
)


class _Probes(NamedTuple):
    worker: Worker
    bandwidths: dict[int, float]  # by threads


# They take seconds to start, so they last as long as this process. Idle, they are frozen.
_PROBES: dict[str, _Probes] = {}


class CpuBackend(Backend):
    explainer = timer = CpuSession

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.environment = describe_environment()
        self.library = INSIDE / "blas.py", "gemm", self.environment.libraries["blas"]
        if blas_has_matrix_unit(self.environment):
            self.library_caveat = MATRIX_UNIT
        # Our own BLAS threads would go on spinning after each reference, on the kernel's cores.
        self._one_thread = threadpool_limits(1)
        self._peaks: list[float] = []
        self._next_probe = 0.0
        self._library_share = 0.0

    def describe(self) -> dict[str, str]:
        libraries = self.environment.libraries
        peak = max(self.ask(ProbeRequests.peak_gflops, host.cores()) for _ in range(10))
        vector_bits = self.ask(ProbeRequests.vector_bits)
        return {
            "runs on": str(self.environment.machine),
            "compiler": f"Numba {libraries['numba']}, {vector_bits}-bit vectors",
            "threading layer": self.ask(ProbeRequests.threading_layer),
            "peer": f"{libraries['blas']}, through NumPy {libraries['numpy']}",
            "FMA peak": f"{peak:.0f} GFLOP/s on all cores (measured)",
        }

    def probe(self, threads: int) -> None:
        if not self._peaks or time.monotonic() >= self._next_probe:
            self._peaks.append(self.ask(ProbeRequests.peak_gflops, threads))
            self._next_probe = time.monotonic() + PEAK_EVERY

    def ceilings(self, threads: int, dtype: str) -> Ceilings:
        if threads not in self._probes.bandwidths:
            self._probes.bandwidths[threads] = self.ask(ProbeRequests.bandwidth_gb_s, threads)
        peak = max(self._peaks) / (2 if dtype == "float64" else 1)  # a vector holds half as many
        self._peaks = []
        return Ceilings(peak, self._probes.bandwidths[threads])

    def library_share(self) -> float:
        """A low share is probed again each time, in case something only held it up."""
        if self._library_share < SLOW_PEER:
            self._library_share = max(self._library_share, self.ask(ProbeRequests.blas_share))
        return self._library_share

    def forget_ceilings(self) -> None:
        self._probes.bandwidths.clear()

    def close(self) -> None:
        self._one_thread.restore_original_limits()

    def ask(
        self, probe: Callable[Concatenate[Any, P], T], /, *positional: P.args, **keywords: P.kwargs
    ) -> T:
        with suppress(KernelFailed):
            return self._probes.worker.request(PROBING, probe, *positional, **keywords)
        # The likeliest cause is a damaged cache, so a new worker compiles the probes again.
        self._probes.worker.close()
        shutil.rmtree(probes_folder(), ignore_errors=True)
        with trusted():
            return self._probes.worker.request(PROBING, probe, *positional, **keywords)

    @property
    def _probes(self) -> _Probes:
        key = self.environment.model_dump_json(exclude={"settings"})
        if key not in _PROBES or _PROBES[key].worker.closed:
            _PROBES[key] = _Probes(Worker(PROBES, worker_variables(host.cores())), {})
        return _PROBES[key]
