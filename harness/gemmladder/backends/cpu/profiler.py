"""Samples a CPU kernel, to say where its time goes."""

import shutil
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gemmladder.backends.cpu import hot_loop
from gemmladder.backends.cpu.findings import findings
from gemmladder.backends.cpu.protocol import CpuRequests, ProbeRequests, Samples
from gemmladder.backends.profiler import Explanation, Profiler
from gemmladder.backends.session import Point
from gemmladder.errors import KernelFailed
from gemmladder.operations.cases import Shape
from gemmladder.results.figures import LineSamples, Roofline, Sampling
from gemmladder.results.outcomes import Measured, Outcome, Sampled

if TYPE_CHECKING:
    from gemmladder.backends.cpu.session import CpuSession

SAMPLING_SECONDS = 1.0
BRIEF_SECONDS = 0.2  # enough to find the hottest loop
LONGEST_BRIEF_CALL = 0.4  # seconds, since a sampling takes at least one whole call


class CpuProfiler(Profiler):
    session: "CpuSession"

    def fallback(self, shape: Shape) -> str | None:
        if "FALLBACK" not in self.session.kernel.code.identifiers():
            return None
        declared = self.session.request(CpuRequests.fallback)
        return declared[0] if declared and min(shape.sizes.values()) < declared[1] else None

    def prepare(self) -> None:
        if _can_find_lines() and self.session.may_import_numba_first:
            with suppress(KernelFailed):  # its timing will meet the same fault, and report it
                self.session.request(CpuRequests.keep_numba_lines)

    def explain(
        self, point: Point, timed: Outcome | None, speedup: float | None, stem: Path | None
    ) -> Explanation:
        assert isinstance(timed, Measured) and timed.peak_gflops and timed.bandwidth_gb_s
        samples = self.sample(point.shape)
        sampled = Sampled(
            **dict(self._summarised(samples)),
            lines=self._by_line(samples) if _can_find_lines() else [],
            thread_speedup=speedup,
            roofline=Roofline.of(
                timed.intensity, timed.gflops, timed.peak_gflops, timed.bandwidth_gb_s
            ),
        )
        is_product = self.session.operation.unit == "FMA"
        family = point.kernel.code.family
        return Explanation(sampled, list(findings(sampled, is_product, family, timed.disturbed)))

    def brief_sampling(self, point: Point, timed: Measured, seconds: float) -> Sampling | None:
        on_one_thread = timed.seconds * max(1, timed.cores_used or point.threads)
        if timed.disturbed or on_one_thread > LONGEST_BRIEF_CALL:
            return None
        with suppress(KernelFailed):  # the timer's signal may upset it, and its time still stands
            return self._summarised(self.sample(point.shape, min(seconds, BRIEF_SECONDS)))
        return None

    def sample(self, shape: Shape, seconds: float = SAMPLING_SECONDS) -> Samples:
        """Find where one thread spends its time."""
        session = self.session
        inputs = session.operation.typical(shape, np.random.default_rng(session.options.used_seed))
        binding = session.binding(shape, inputs.dtype)
        session.send(inputs)
        session.timeout += seconds
        return session.request_at(inputs, CpuRequests.sample, binding, seconds)

    def _summarised(self, samples: Samples) -> Sampling:
        return Sampling(
            samples=samples.count,
            host_vector_bits=self.session.backend.ask(ProbeRequests.vector_bits),
            hot_loop=hot_loop.find_hot_loop(samples),
            time_by_place=hot_loop.time_by_place(samples),
        )

    def _by_line(self, samples: Samples) -> list[LineSamples]:
        addresses = [address for address, _, _ in samples.samples]
        places = self.session.request(CpuRequests.lines_at, addresses)
        counts: Counter[tuple[str, int]] = Counter()
        for address, count, _ in samples.samples:
            if address in places:
                counts[places[address]] += count
        return [
            LineSamples(file=file, line=line, samples=count)
            for (file, line), count in counts.most_common()
        ]


def _can_find_lines() -> bool:
    return sys.platform == "linux" and bool(shutil.which("addr2line") and shutil.which("nm"))
