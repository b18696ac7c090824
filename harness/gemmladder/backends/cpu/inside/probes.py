"""Measures the two ceilings of the roofline: the FMA peak and the memory bandwidth."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic
from threadpoolctl import threadpool_limits

from gemmladder.backends.cpu.protocol import ProbeRequests, probes_folder
from gemmladder.worker import service

# A fork server imports this module, before any worker's NUMBA_CACHE_DIR is known.
numba.config.CACHE_DIR = str(probes_folder())

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Enough independent chains to hide the FMA's latency on every port, and few enough for registers.
CHAINS = 12 if _TRIPLE.startswith("x86") else 24
STEPS = 400_000  # about a millisecond
BURSTS = 8
BLAS_SIZE = 384  # near BLAS's best speed, and yet short enough to fall between interruptions
STREAM_BYTES = 2**29  # past the last-level cache


@intrinsic
def _fma_chains(typing_context: Any, factor: Any) -> tuple[Any, Callable[..., ir.Value]]:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        vector = ir.VectorType(ir.FloatType(), LANES)
        kind = ir.FunctionType(vector, [vector] * 3)
        fma = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        x = builder.insert_element(vector([0.5] * LANES), args[0], ir.IntType(32)(0))
        # Lanes and chains all differ and all reach the result, or LLVM would drop some.
        starts = (vector([float(i * LANES + j) for j in range(LANES)]) for i in range(CHAINS))
        chains = [cgutils.alloca_once_value(builder, start) for start in starts]
        with cgutils.for_range(builder, ir.IntType(64)(STEPS)):
            for chain in chains:
                builder.store(builder.call(fma, [builder.load(chain), x, x]), chain)
        total = x
        for chain in chains:
            total = builder.fadd(total, builder.load(chain))
        result = args[0]
        for lane in range(LANES):
            result = builder.fadd(result, builder.extract_element(total, ir.IntType(32)(lane)))
        return result

    return numba.float32(numba.float32), generate


@numba.njit(parallel=True, cache=True)
def _burn(factors: np.ndarray, results: np.ndarray) -> None:
    for thread in numba.prange(len(factors)):
        results[thread] = _fma_chains(factors[thread])


@numba.njit(parallel=True, cache=True, fastmath=True)
def _stream(rows: np.ndarray, results: np.ndarray) -> None:
    for thread in numba.prange(len(rows)):
        total = np.float32(0)
        for i in range(rows.shape[2]):  # several streams at once keep more requests in flight
            total += rows[thread, 0, i] + rows[thread, 1, i] + rows[thread, 2, i]
        results[thread] = total


def _best_seconds(probe: Callable[..., None], operand: np.ndarray) -> float:
    numba.set_num_threads(len(operand))
    results, times = np.empty(len(operand), np.float32), []
    for _ in range(BURSTS):
        start = perf_counter()
        probe(operand, results)
        times.append(perf_counter() - start)
    return min(times)


class Service(service.Service, ProbeRequests):
    def peak_gflops(self, threads: int) -> float:
        seconds = _best_seconds(_burn, np.full(threads, 0.5, np.float32))
        return 2 * LANES * CHAINS * STEPS * threads / seconds / 1e9

    def bandwidth_gb_s(self, threads: int) -> float:
        rows = np.ones((threads, 3, STREAM_BYTES // (12 * threads)), np.float32)
        return rows.nbytes / _best_seconds(_stream, rows) / 1e9

    def blas_share(self) -> float:
        a, b, c = np.ones((3, BLAS_SIZE, BLAS_SIZE), np.float32)
        times = []
        with threadpool_limits(1, user_api="blas"):
            for _ in range(3 * BURSTS):
                start = perf_counter()
                np.matmul(a, b, out=c)
                times.append(perf_counter() - start)
        return 2 * BLAS_SIZE**3 / min(times) / 1e9 / self.peak_gflops(1)

    def vector_bits(self) -> int:
        return 32 * LANES

    def threading_layer(self) -> str:
        self.peak_gflops(1)
        return numba.threading_layer()
