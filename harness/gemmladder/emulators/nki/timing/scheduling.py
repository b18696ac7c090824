"""Runs a graph against the clock. A free engine takes the earliest instruction that is ready."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from .constants import THROTTLE_WINDOW_US, THROTTLE_WORK, Engine

NO_ENGINE = len(Engine)
_UNITS = 2 * NO_ENGINE  # each of two cores has its own engines
_TENSOR = int(Engine.Tensor)
PSUM_PORT, SBUF_PORT = 1, 2  # bits, for the ways into memory that two engines share


class Edges(NamedTuple):
    """Node n is needed by `followers[first[n] : first[n + 1]]`, and itself needs `waiting[n]`."""

    first: np.ndarray
    followers: np.ndarray
    waiting: np.ndarray

    @staticmethod
    def of(needs: list[list[int]]) -> "Edges":
        waiting = np.fromiter(map(len, needs), np.int64, len(needs))
        needed = np.fromiter(chain.from_iterable(needs), np.int64, waiting.sum())
        followers = np.repeat(np.arange(len(needs)), waiting)[np.argsort(needed, kind="stable")]
        return Edges(np.cumsum([0, *np.bincount(needed, minlength=len(needs))]), followers, waiting)


class Delays(NamedTuple):
    """How long each engine's results take to reach itself, and to reach another."""

    own: list[float]
    other: list[float]


class Nodes(NamedTuple):
    """What each node needs of the chip."""

    engine: np.ndarray
    core: np.ndarray
    ports: np.ndarray
    duration: np.ndarray  # at full clock


class Schedule(NamedTuple):
    start: np.ndarray
    duration: np.ndarray
    cause: np.ndarray  # the node that it waited for longest, or -1


Compiled = Callable[..., None]


def schedule(
    edges: Edges, nodes: Nodes, delays: Delays, throttles: bool, compiled: Compiled | None = None
) -> Schedule:
    """A refit schedules thousands of graphs, so it passes `run_events` as Numba `compiled` it."""
    units = np.where(nodes.engine == NO_ENGINE, -1, nodes.engine + nodes.core * NO_ENGINE)
    own, other = np.array(delays)[:, nodes.engine]
    results = Schedule(np.zeros(len(units)), nodes.duration, np.full(len(units), -1))
    arrays = [*edges, units, nodes.ports, own, other, *results]
    given = [array.copy() if compiled else array.tolist() for array in arrays]
    (compiled or run_events)(throttles, *given)
    return Schedule(*map(np.asarray, given[-len(results) :]))


def run_events(
    throttles: bool, first: Any, followers: Any, waiting: Any, units: Any, ports: Any, own: Any,
    other: Any, starts: Any, durations: Any, causes: Any,
) -> None:  # fmt: skip
    """Until a node starts, `starts` holds when its operands will have arrived."""
    count = len(units)
    queues = [[0][:0] for _ in range(_UNITS)]  # empty, and to Numba's eye of integers
    is_idle = [True] * _UNITS
    # For each core: when each of its shared ports is next free, and the state of its throttle.
    psum_free = [0.0, 0.0]
    sbuf_free = [0.0, 0.0]
    window_end = [THROTTLE_WINDOW_US, THROTTLE_WINDOW_US]
    window_work = [0.0, 0.0]
    clock = [0.5, 0.5]
    # An event is a node that becomes ready or, numbered after them all, an engine that is free.
    events = [(0.0, node) for node in range(count) if not waiting[node]]
    while events:
        now, node = heappop(events)
        unit = node - count if node >= count else units[node]
        if node >= count:
            is_idle[unit] = len(queues[unit]) == 0
            if is_idle[unit]:
                continue
            node = heappop(queues[unit])
            core = unit // NO_ENGINE
            if throttles and unit % NO_ENGINE == _TENSOR:
                while now >= window_end[core]:
                    done = min(window_work[core], clock[core] * THROTTLE_WINDOW_US)
                    clock[core] = 1.0 if done >= THROTTLE_WORK * THROTTLE_WINDOW_US else 0.5
                    window_work[core] -= done
                    window_end[core] += THROTTLE_WINDOW_US
                work = durations[node]
                window_work[core] += work
                # One that outlasts a whole window earns the full clock for the rest of itself.
                durations[node] = min(work / clock[core], work + THROTTLE_WINDOW_US / 2)
            if ports[node] & PSUM_PORT:
                now = max(now, psum_free[core])
            if ports[node] & SBUF_PORT:
                now = max(now, sbuf_free[core])
                sbuf_free[core] = now + durations[node]
            if ports[node] & PSUM_PORT:
                psum_free[core] = now + durations[node]
            heappush(events, (now + durations[node], count + unit))
        elif unit >= 0:
            heappush(queues[unit], node)
            if is_idle[unit]:
                is_idle[unit] = False
                heappush(events, (now, count + unit))
            continue
        starts[node] = now
        end = now + durations[node]
        for follower in followers[first[node] : first[node + 1]]:
            arrival = end + (own[node] if units[follower] == unit else other[node])
            if arrival >= starts[follower]:
                starts[follower] = arrival
                causes[follower] = node
            waiting[follower] -= 1
            if not waiting[follower]:
                heappush(events, (starts[follower], follower))
