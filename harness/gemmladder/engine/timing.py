"""The one timing loop: kernels take turns with a peer. docs/methods/timing.md explains it."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gemmladder.backends.session import Session, Turn
from gemmladder.engine.rounds import COARSE_SECONDS, Rounds, slowdown
from gemmladder.errors import KernelFailed, Skip, trusted
from gemmladder.operations.cases import Case, Inputs, Shape, Values
from gemmladder.operations.judging import judge
from gemmladder.units import gibibytes
from gemmladder.worker import host

TURN_SECONDS = 0.01  # short calls are batched into turns this long
TURN_BYTES = 2**24
TURN_CALLS = 500
MIN_ROUNDS, MAX_ROUNDS = 10, 500
CACHE_CLIFF = 4  # how much slower than expected a kernel can get when it outgrows a cache
COPIES_IN_MEMORY = 6  # the harness, two mailboxes, two workers and temporaries
FAR_SLOWER = 2  # a gap that two rounds settle


class Effort(NamedTuple):
    budget: float  # seconds of rounds
    precision: float  # stop early once the medians are known this well
    longest_call: float  # a shape on which one call would take longer is extrapolated
    least_rounds: int = 1  # even past the budget,
    patience: float = math.inf  # but not past this many seconds
    straggler_budget: float = math.inf  # after which a kernel far slower than the rest drops out
    finds_ceilings: bool = True  # the machine's peak and bandwidth, which a ratio does not need
    samples_code: bool = False  # briefly, so that a report can say why a level gains nothing


class TooSlow(Skip):
    """One kernel cannot be timed at a shape, though others may be."""


def require_memory(shape: Shape) -> None:
    """The inputs come first, since a reference must run to give the size of its output."""
    inputs = shape.given("float32").nbytes
    free = host.free_memory()
    needed = COPIES_IN_MEMORY * (inputs if COPIES_IN_MEMORY * inputs > free else shape.bytes)
    if needed > free:
        raise Skip(
            f"{shape} does not fit in memory: timing it takes {gibibytes(needed)}, "
            f"and {gibibytes(free)} is free"
        )


def kernels_that_fit(shape: Shape) -> int:
    """How many can take turns at this shape. Each further one has a worker and a mailbox."""
    return max(1, 1 + (host.free_memory() // shape.bytes - COPIES_IN_MEMORY) // 3)


class Side:
    """Every call it makes has new inputs and a verified output, or raises `KernelFailed`."""

    def __init__(self, session: Session, threads: int, dtype: str = "float32") -> None:
        self.session, self.operation = session, session.operation
        self.threads, self.dtype = threads, dtype
        # The count of calls keeps a second timing in one session from reusing any inputs.
        self.rng = np.random.default_rng([session.options.used_seed, session.calls])
        self.has_failed = False
        self.error_ulps: float | None = None
        self.slice: Shape | None = None  # what it runs in place of a shape that takes too long
        self.fallback: str | None = None

    def largest_affordable(self, shape: Shape, longest_call: float) -> Shape:
        """`shape`, or it halved until one call is expected to end within `longest_call`."""
        steps = [shape]
        while not self._seen(steps[-1]) and (smaller := self.operation.smaller(steps[-1])):
            steps.append(smaller)
        current = steps.pop()
        for larger in reversed(steps):
            growth, is_first_call = larger.flops / current.flops, not self._seen(current)
            expected = growth * (self._seen(current) or self.single(current))
            if expected > longest_call and is_first_call:  # which may have had to compile
                expected = growth * self.single(current)
            if expected > longest_call:
                break
            self._allow(expected)
            current = larger
        return current

    def prepare(self, shape: Shape, longest_call: float) -> None:
        """Choose a slice, if one call at `shape` would take too long. It can raise `TooSlow`.

        A smaller cube would fit in a faster cache. A slice leaves an operand whole, and the
        slowest one is taken to be that which holds the operand that this kernel keeps rereading.
        """
        self.fallback = self.session.profiler.fallback(shape)
        affordable = self.largest_affordable(shape, longest_call)
        expected = self._seen(affordable) * shape.flops / affordable.flops
        if expected <= longest_call:
            self._allow(expected)
        elif slices := self.operation.slices(shape, longest_call / CACHE_CLIFF / expected):
            self._allow(longest_call)
            for one in [*slices] * 2:  # a single call can be held up
                self.single(one)
            self.slice = max(slices, key=lambda one: self._seen(one) / one.flops)
        elif expected > self.session.options.timeout:
            raise TooSlow(f"one call at {shape} would take about {expected:.0f} s: raise --timeout")
        else:
            self._allow(expected)

    def _seen(self, shape: Shape) -> float:
        return self.session.call_seconds.get((shape, self.threads), 0)

    def _allow(self, expected: float) -> None:
        self.session.allow(CACHE_CLIFF * expected)

    def warm_up(self, shape: Shape, patience: float) -> float:
        """About how long a call takes."""
        seconds = math.inf
        for values in self.operation.warm_ups():
            if math.isinf(seconds) or seconds < patience:
                seconds = min(seconds, self.single(shape, values))
        return seconds

    def single(self, shape: Shape, values: Values | None = None) -> float:
        inputs = Case(shape, values or self.operation.typical, self.dtype).inputs(self.rng)
        return self._seconds_a_call(self.turn(inputs.indexed(None)))

    def batch(self, shape: Shape) -> Turn:
        """Take a turn like those of a timing, with as many calls as fill one."""
        calls = _batch(shape, self._seen(shape) or self.single(shape))
        return self.turn(self.operation.typical(shape, self.rng, calls).rounded_to(self.dtype))

    def _seconds_a_call(self, turn: Turn) -> float:
        """For forecasts, which a confined worker's waits for a busy core must not sway."""
        if self.session.options.confinement:
            return min(turn.elapsed, self.session.worker.charged) / turn.calls
        return turn.elapsed / turn.calls

    def turn(self, stack: Inputs, finds_error: bool = False) -> Turn:
        operation, bound = self.operation, self.session.kernel.error_bound
        self.has_failed = True
        outputs, turn = self.session.time(stack, self.threads)
        is_right = not operation.tolerance and operation.screen(stack, outputs, bound, self.rng)
        for call in range(0 if is_right else turn.calls):
            layer = [output[call] for output in outputs]
            if failure := judge(operation, stack.indexed(call), layer, bound).failure:
                failure.message += ", in a call made for timing"
                raise KernelFailed(self.session.locate(failure, stack))
        self.has_failed = False
        seconds = self._seconds_a_call(turn)
        self.session.call_seconds[stack.shape, self.threads] = min(
            seconds, self._seen(stack.shape) or seconds
        )
        if finds_error:
            self.error_ulps = operation.error_ulps(stack.indexed(0), [one[0] for one in outputs])
        return turn


class Trusted(Side):
    """A peer that is not under test."""

    def warm_up(self, shape: Shape, patience: float) -> float:
        stack = self.operation.typical(shape, self.rng, 1).rounded_to(self.dtype)
        return self.turn(stack).claimed

    def turn(self, stack: Inputs, finds_error: bool = False) -> Turn:
        with trusted():
            outputs, turn = self.session.time(stack, self.threads)
        if finds_error:
            self.error_ulps = self.operation.error_ulps(
                stack.indexed(0), [one[0] for one in outputs]
            )
        return turn


def measure(
    peer: Side,
    sides: Sequence[Side],
    shape: Shape,
    effort: Effort,
    between: Callable[[], None] = lambda: None,
) -> list[Rounds]:
    """Warm up, then run rounds until every side's figures are stable or the budget is spent."""
    everyone, first = [peer, *sides], sides[0]
    workers = [side.session.worker for side in everyone]
    shapes = {side: side.slice or shape for side in everyone}
    seconds = {
        side: side.warm_up(shapes[side], effort.budget / 10 / len(sides)) for side in everyone
    }
    results = {side: Rounds(scale=shape.flops / shapes[side].flops) for side in sides}
    playing, least = dict(results), max(effort.least_rounds, first.session.least_rounds)
    start, cpu_before = time.monotonic(), [worker.cpu_seconds() for worker in workers]
    busy_before, peer_seconds = host.busy_seconds() - time.process_time(), []
    for count in range(1, MAX_ROUNDS + 1):
        began, order = time.monotonic(), deque([peer, *playing])
        order.rotate(count - 1)  # none always goes first
        calls = {side: _batch(shapes[side], seconds[side]) for side in order}
        turns = _round(calls, shapes, first, finds_error=count == 1)
        between()
        peer_seconds.append(turns[peer].claimed / turns[peer].calls)
        seconds[peer] = statistics.median(peer_seconds)
        for side, rounds in playing.items():
            rounds.kernel.append(turns[side])
            rounds.peer.append(turns[peer])
            seconds[side] = statistics.median(rounds.seconds) / rounds.scale
        spent, next_round = time.monotonic() - start, time.monotonic() - began
        if straggler := _straggler(playing, effort):
            next_round -= playing.pop(straggler).kernel[-1].elapsed
        is_precise = count >= MIN_ROUNDS and all(
            rounds.noise <= effort.precision for rounds in playing.values()
        )
        limit = effort.budget if count >= least else effort.patience
        if count >= first.session.least_rounds and (is_precise or spent + next_round > limit):
            break
    used = [worker.cpu_seconds() - was for worker, was in zip(workers, cpu_before, strict=True)]
    others = host.busy_seconds() - time.process_time() - busy_before - sum(used)
    for (side, rounds), cpu_seconds in zip(results.items(), used[1:], strict=True):
        rounds.cpu_seconds, rounds.error_ulps = cpu_seconds, side.error_ulps
        rounds.peer_error_ulps = peer.error_ulps
        rounds.other_cores = others / max(COARSE_SECONDS, spent)
        rounds.peer_slowdown = slowdown(peer_seconds)
    return list(results.values())


def _round(
    calls: Mapping[Side, int], shapes: Mapping[Side, Shape], source: Side, finds_error: bool
) -> dict[Side, Turn]:
    """A turn for each side, in order. Those at one shape get the same new inputs."""
    turns = {}
    for shape in dict.fromkeys(shapes[side] for side in calls):
        own = {side: count for side, count in calls.items() if shapes[side] == shape}
        stack = source.operation.typical(shape, source.rng, max(own.values()))
        stack = stack.rounded_to(source.dtype)
        for side, count in own.items():
            turns[side] = side.turn(stack.indexed(slice(count)), finds_error)
    return turns


def _straggler(playing: Mapping[Side, Rounds], effort: Effort) -> Side | None:
    """The kernel whose further turns would cost much and decide nothing."""
    seconds = {side: statistics.median(rounds.seconds) for side, rounds in playing.items()}
    *others, slowest = sorted(playing, key=seconds.__getitem__)
    turns = playing[slowest].kernel
    is_spent = len(turns) >= 2 and sum(turn.elapsed for turn in turns) > effort.straggler_budget
    is_far = others and seconds[slowest] > FAR_SLOWER * seconds[others[-1]]
    return slowest if is_spent and is_far else None


def _batch(shape: Shape, seconds: float) -> int:
    wanted = math.ceil(TURN_SECONDS / max(seconds, 1e-9))
    return max(1, min(wanted, TURN_CALLS, TURN_BYTES // shape.bytes))
