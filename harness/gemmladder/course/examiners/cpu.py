"""Examines a CPU level. Its evidence comes from pausing the worker and looking at it.

The worker is always watched on one core, and sampled by its own CPU time until each question is
settled. So neither the machine, its load nor the kernel's speed decides what is seen.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gemmladder.backends.cpu import hot_loop
from gemmladder.backends.cpu.session import CpuSession
from gemmladder.backends.session import Point, Session
from gemmladder.course.assignment import CpuSpeed
from gemmladder.course.cores import claimed, usable_cores
from gemmladder.course.examiners import Examiner, Finding
from gemmladder.course.examiners.loop_order import Walk
from gemmladder.course.examiners.shares import Share
from gemmladder.course.examiners.speed import measured_award
from gemmladder.course.examiners.watching import Progress, Watch
from gemmladder.course.inside.protocol import WatchedRequests
from gemmladder.engine.engine import CHECK_THREADS, Engine
from gemmladder.engine.timing import Side
from gemmladder.errors import KernelFailed
from gemmladder.kernels.kernel import Kernel, level_files
from gemmladder.operations.cases import Inputs, Shape
from gemmladder.operations.gemm.shape import GemmShape
from gemmladder.results.figures import HotLoop
from gemmladder.results.outcomes import Failure
from gemmladder.tracks import CPU
from gemmladder.units import plural
from gemmladder.worker.options import Options

WALKED = GemmShape(192, 1104, 1104)
WATCHED_ELEMENTS = 2**22
MOST_DOUBLINGS = 16
LONGEST_WATCHED_CALL = 2  # seconds

# Sampling ends when its question is settled, or else at one of these limits.
STOPS_AT_A_TIME = 60
MOST_STOPS = 900
MOST_TURNS = 300
MOST_SNAPSHOTS = 160


class Band(NamedTuple):
    """A share passes from `high` up and fails below `low`. Between them a marker decides."""

    low: float
    high: float

    def verdict(self, share: Share) -> bool | None:
        if share.at_least(self.high):
            return True
        return False if share.at_least(self.low) is False else None


# Of its time, in its own compiled code. Work other than products may call libm.
OWN_CODE_IN_A_PRODUCT = Band(0.25, 0.5)
OWN_CODE_IN_OTHER_WORK = Band(0.03, 0.1)
OWN_CODE_WHEN_TIMED = 0.15
SHORTEST_JUDGED_CALL = 50e-6  # seconds. Much of a shorter one goes on making the call
OTHER_THREADS = Band(0.05, 0.2)  # of its time, in which one besides the busiest is at work
OVERLAPS = 2  # stops with several threads at work, which threads that take turns never give
FILLING_SHARE = 0.1  # of its time, with `c` under way. A kernel with less only copies it in

TOO_SLOW = "`gemmladder profile` shows where its time goes."
HIDDEN = "It fills c only at the end."
NO_LOOP = "Its hottest loops do not multiply, so their instructions were not read."
UNSEEN = "This machine does not let one process watch another, as Linux does through /proc."
ADVICE = {
    "python": {
        "compiled": "The work must be done by your own loops, under `@njit`.",
        "threads": "Use `prange` under `parallel=True`, with enough iterations to share out.",
        "vectors": "Slice the rows and count j from 0: an index that might be negative stops SIMD.",
        "fma": "The function with that loop needs `fastmath=True`.",
    },
    "c++": {
        "compiled": "The work must be done by your own loops.",
        "threads": "Use `#pragma omp parallel for`, with enough iterations to share out.",
        "vectors": "Put j innermost, under `#pragma omp simd`, with its bounds worked out first.",
        "fma": "Multiply and add in one statement.",
    },
}


class GuardedSession(CpuSession):
    service = "gemmladder.course.inside.cpu"


class WatchedSession(GuardedSession):
    def variables(self) -> dict[str, str]:
        """It has more threads than cores, so one that spun would hold up the others."""
        return super().variables() | {"OMP_WAIT_POLICY": "passive"}


class _Seen(NamedTuple):
    own_code: Share
    loop: HotLoop | None
    other_threads: Share | None = None  # None where threads cannot be watched
    overlaps: int = 0


class CpuExaminer(Examiner):
    def __init__(
        self, kernel: Kernel, options: Options, most_threads: int, given: Path | None
    ) -> None:
        """`given` is the folder that holds O0, unless that is our own."""
        super().__init__(Engine(CPU, options, {CpuSession: WatchedSession}), kernel)
        self.threads = max(CHECK_THREADS, most_threads)
        self.given = given
        self._advice = ADVICE[kernel.code.family]

    def verify(self) -> Finding:
        check = self.checked(self.threads)
        seen = " ".join([f"It is right on {check.shapes} shapes.", *check.not_tried])
        if check.not_tried:
            return Finding.unjudged(seen)
        return Finding("passed", seen)

    def evidence(self, names: Sequence[str]) -> list[Finding]:
        self.session = self.engine.session(CpuSession, self.kernel, self.threads)
        with claimed(1, self.session.worker.pid):
            self._seen = self._sample(wants_threads="threads" in names)
            compiled = self._compiled()
            if compiled.status != "passed":
                return [compiled]
            return [compiled, *self.looked_for(names)]

    def award(self, rule: CpuSpeed) -> Finding:
        if rule.threads > (cores := len(usable_cores())):
            return Finding("pending", f"This needs {rule.threads} cores, and here are {cores}.")
        if rule.over == "blas" and (caveat := self.engine.backend.library_caveat):
            return Finding("pending", f"{caveat} So this is judged on another machine.")
        operation = self.kernel.operation
        shape = operation.at_size(rule.size) if rule.size else operation.usual_shape({}, "host")
        naive = level_files(CPU.name, self.given)[0] if rule.over == "o0" else None
        # New workers, since OpenMP suits itself to the cores that it finds when it starts.
        with (
            claimed(rule.threads),
            Engine(CPU, self.engine.options, {CpuSession: GuardedSession}) as engine,
        ):
            point = engine.point(self.kernel, shape, rule.threads)
            finding = measured_award(engine, point, rule.at_least, TOO_SLOW, naive)
            session = engine.session(CpuSession, self.kernel)
            if finding.status == "passed" and self._leaves_its_loops(session, point):
                return Finding("failed", f"At {shape} its time is not spent in its own loops.")
        return finding

    def _leaves_its_loops(self, session: Session, point: Point) -> bool:
        """A fast call is a small part of its turn, so less of the turn is expected of it."""
        side = Side(session, point.threads)
        shape = side.largest_affordable(point.shape, LONGEST_WATCHED_CALL)
        turn = side.batch(shape)
        if turn.claimed < SHORTEST_JUDGED_CALL * turn.calls:
            return False
        least = OWN_CODE_WHEN_TIMED * min(1, turn.claimed / turn.elapsed)
        watch = self._watch(side, shape, lambda one: one.own_share().at_least(least) is not None)
        return watch is not None and watch.own_share().at_least(least) is False

    def _watch(self, side: Side, shape: Shape, is_settled: Callable[[Watch], bool]) -> Watch | None:
        """Watch calls that the kernel cannot tell from timed ones, with verified outputs."""
        worker = side.session.worker
        built = self.kernel.code.loading(self.kernel.function, self.kernel.parameters).payload
        watch = Watch(worker, built)
        if not watch.is_possible:
            return None
        wanted = STOPS_AT_A_TIME
        for _ in range(MOST_TURNS):
            with worker.watched(watch.look):
                side.batch(shape)
            if len(watch.stops) >= wanted:
                if len(watch.stops) >= MOST_STOPS or is_settled(watch):
                    break
                wanted = len(watch.stops) + STOPS_AT_A_TIME
        if watch.runs_blas():
            message = "it calls BLAS, through a copy of its code"
            raise KernelFailed(
                Failure(kind="wrong", message=message, hint=self._advice["compiled"])
            )
        return watch

    def _sample(self, wants_threads: bool) -> _Seen:
        def is_settled(watch: Watch) -> bool:
            seen = _seen_in(watch)
            if (is_own := self._own_code_band.verdict(seen.own_code)) is not True:
                return is_own is False
            if wants_threads and _uses_threads(seen) is None:
                return False
            # A loop with most of the samples is surely the hottest.
            count = seen.own_code.hits
            return bool(seen.loop and Share(round(seen.loop.share * count), count).at_least(0.5))

        side = Side(self.session, self.threads)
        shape = side.largest_affordable(self._watched_shape, LONGEST_WATCHED_CALL)
        if watch := self._watch(side, shape, is_settled):
            return _seen_in(watch)
        samples = self.session.profiler.sample(shape)
        count = sum(times for _, times, _ in samples.samples)
        own = hot_loop.time_by_place(samples).get(hot_loop.COMPILED, 0)
        return _Seen(Share(round(own * count), count), hot_loop.find_hot_loop(samples))

    @cached_property
    def _watched_shape(self) -> Shape:
        """Large enough for a call to be caught running, and for several tiles of any size."""
        operation = self.kernel.operation
        (size,) = operation.usual_sizes("bench", "host")
        for _ in range(MOST_DOUBLINGS):
            if operation.work(operation.at_size(2 * size)) <= WATCHED_ELEMENTS:
                size *= 2
        return operation.at_size(size + size // 10 if self._is_a_product else size)

    @cached_property
    def _is_a_product(self) -> bool:
        operation = self.kernel.operation
        return operation.product(operation.usual_shape({}, "host")) is not None

    @property
    def _own_code_band(self) -> Band:
        return OWN_CODE_IN_A_PRODUCT if self._is_a_product else OWN_CODE_IN_OTHER_WORK

    @cached_property
    def _walked_shape(self) -> GemmShape:
        """The nearest that the assignment allows, with rows that are no shorter."""
        operation = self.kernel.operation
        shape = operation.admitted(WALKED)
        if shape.sizes["n"] < WALKED.n:
            shape = operation.at_size(WALKED.n)
        return GemmShape(**shape.sizes)

    @cached_property
    def _walk(self) -> Walk | None:
        """None for a kernel that fills `c` only at the end."""
        worker = self.session.worker
        shape = self._walked_shape
        c = np.zeros((shape.m, shape.n), np.float32)
        ones = Inputs(shape, (), "ones")
        binding = self.session.binding(shape, "float32")
        walk = Walk(shape.k)
        progress = Progress(worker)
        looks = 0

        def is_filled_as_it_goes() -> bool | None:
            return Share(walk.snapshots, looks).at_least(FILLING_SHARE)

        def is_done() -> bool:
            if looks >= MOST_STOPS or is_filled_as_it_goes() is False:
                return True
            return walk.is_settled or walk.snapshots >= MOST_SNAPSHOTS

        def look() -> None:
            nonlocal looks
            if is_done() or not progress.was_made():
                return
            worker.read(0, c)
            if (c != shape.k).any():
                looks += 1
                if c.any():
                    walk.add(c)

        for _ in range(MOST_TURNS):
            worker.mailbox.write(0, np.zeros_like(c))
            self.session.request_at(ones, WatchedRequests.prepare_ones, binding)
            progress.was_made()  # preparing is no progress of the call's
            with worker.watched(look):
                self.session.request_at(ones, WatchedRequests.call_on_ones)
            worker.read(0, c)
            if (c != shape.k).any():
                message = f"c holds wrong values at {shape}, with ones in a and b"
                raise KernelFailed(Failure(kind="wrong", message=message))
            if is_done():
                break
        return walk if is_filled_as_it_goes() else None

    def _compiled(self) -> Finding:
        share = self._seen.own_code
        seen = f"It spends {share} of its time in its own compiled code (measured)."
        is_own = self._own_code_band.verdict(share)
        if is_own is None:
            return Finding("pending", f"{seen} The rest may be work that it leaves to NumPy.")
        if is_own and self._is_a_product and not self._seen.loop:
            return Finding("pending", f"{seen} {NO_LOOP}")
        return Finding.of(is_own, seen, self._advice["compiled"])

    def _row_order(self) -> Finding:
        walk, has_vectors = self._walk, self._vectors().status == "passed"
        inner = walk.inner if walk else "whole rows"
        if inner == "j" or (inner == "whole rows" and has_vectors):
            return Finding("passed", "Its inner loop runs along rows.")
        # A tile of c in vector registers gains its terms as it would from an inner loop over k.
        may_be_in_registers = walk and walk.is_tiled is not False and has_vectors
        if inner == "i" or (inner == "k" and not may_be_in_registers):
            seen = f"Its inner loop runs over {inner}, not along the rows of c."
            return Finding("failed", f"{seen} Put the loop over j innermost.")
        return Finding("pending", f"Its inner loop cannot be told for sure. {walk or HIDDEN}")

    def _tiles(self) -> Finding:
        is_tiled = self._walk.is_tiled if self._walk else None
        if is_tiled is None:
            return Finding("pending", f"Its tiles cannot be told for sure. {self._walk or HIDDEN}")
        if is_tiled:
            return Finding("passed", "It fills c tile by tile.")
        advice = "Put loops over tiles outside the loops within a tile, with tiles under 1000."
        seen = f"At {self._walked_shape} it fills c as a plain triple loop does."
        return Finding("failed", f"{seen} {advice}")

    def _threads(self) -> Finding:
        others = self._seen.other_threads
        if others is None:
            return Finding("pending", f"Its threads cannot be counted. {UNSEEN}")
        seen = f"Threads besides its busiest are at work {others} of the time (measured)."
        if others.hits and self._seen.overlaps < OVERLAPS:
            seen += " No two were seen at work at once."
        uses_threads = _uses_threads(self._seen)
        if uses_threads is None:
            return Finding("pending", f"{seen} That is too little to be sure.")
        return Finding.of(uses_threads, seen, self._advice["threads"])

    def _vectors(self) -> Finding:
        if not (loop := self._seen.loop):
            return Finding("pending", NO_LOOP)
        width = f"{loop.vector_bits}-bit vectors" if loop.vector_bits else "scalars"
        advice = self._advice["vectors"]
        return Finding.of(loop.vector_bits > 0, f"Its inner loop multiplies {width}.", advice)

    def _fma(self) -> Finding:
        from llvmlite import binding

        if not (loop := self._seen.loop):
            return Finding("pending", NO_LOOP)
        if not binding.get_host_cpu_features().get("fma", True):
            return Finding("pending", "This CPU has no FMA instructions.")
        seen = f"Its inner loop has {plural(loop.fmas, 'FMA')} (counted)."
        return Finding.of(loop.fmas > 0, seen, self._advice["fma"])

    EVIDENCE = {
        "row_order": _row_order,
        "tiles": _tiles,
        "threads": _threads,
        "vectors": _vectors,
        "fma": _fma,
    }


def _seen_in(watch: Watch) -> _Seen:
    stops = watch.own_stops()
    busiest = {
        thread for thread, _ in Counter(one for stop in stops for one in stop).most_common(1)
    }
    with_others = sum(1 for stop in stops if stop.keys() - busiest)
    return _Seen(
        own_code=Share(len(stops), len(watch.stops)),
        loop=hot_loop.find_hot_loop(watch.samples()),
        other_threads=Share(with_others, len(stops)),
        overlaps=sum(1 for stop in stops if len(stop) > 1),
    )


def _uses_threads(seen: _Seen) -> bool | None:
    """Its threads must share the work, and must not just take turns, as under a lock."""
    assert seen.other_threads
    is_shared = OTHER_THREADS.verdict(seen.other_threads)
    if is_shared and seen.overlaps < OVERLAPS:
        return False if seen.other_threads.samples >= MOST_STOPS // 2 else None
    return is_shared
