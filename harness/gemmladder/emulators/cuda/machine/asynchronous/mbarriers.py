"""mbarriers. A phase completes once it has all of its arrivals and all of its bytes.

A copy's bytes are counted as late as they can be, when no thread can run without them. So a thread
that does not wait for them always finds them in flight.
"""

from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ....diagnostics import KernelError
from ...ptx import bytecode as bc
from ..interpreter import state as s
from .cluster import Block, Cluster, Request

MOST = 2**20 - 1  # arrivals or bytes in a phase
_BYTES = "expect_tx must name the bytes of all of the phase's copies: whole boxes, even at an edge."
_PARITY = (
    "A wait names the parity of the phase that it waits for: 0 for the first, then 1, and so on. "
    "Waiting for 1 passes at once on a new barrier, as a producer's first round needs."
)


@dataclass(eq=False)
class Mbarrier:
    place: str
    maker: int  # the thread
    arrivals: int  # that each phase needs
    pending: int
    phases: int = 0  # that have completed
    expected: int = 0  # bytes, as the next is
    landed: int = 0
    expected_at: int = -1  # the row
    gathered: int = 0  # the knowledge that the open phase has been given
    published: int = 0  # and that of the last to complete
    waiters: list[Request] = field(default_factory=list)
    seen: dict[tuple[Block, int], int] = field(default_factory=dict)  # phases, at a thread's last

    @property
    def is_unused(self) -> bool:
        return not self.phases and self.pending == self.arrivals


class _Copy(NamedTuple):
    barrier: Mbarrier
    size: int
    node: int
    pc: int


class Mbarriers:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._barriers: dict[int, Mbarrier] = {}  # by the host's address
        self._suspect = 0  # the row of the first stale wait after which a stage was read
        self._copies: deque[_Copy] = deque()
        self._stale_waits: dict[tuple[Block, int], int] = {}  # each warp's last, if it was

    def init(self, request: Request) -> None:
        for part in request.by_operands():
            pointer, arrivals = part.operands
            region, offset = self._cluster.locate(part, pointer, 8, 8, bc.SHARED)
            if not 0 < arrivals <= MOST:
                message = f"an mbarrier is given {arrivals:,} arrivals, and takes 1 to {MOST:,}"
                raise self._cluster.error("barrier", part.pc, message, "")
            place = f"the mbarrier at {self._cluster.names.byte(region, offset)}"
            host = self._cluster.state.regions[region, s.HOST] + offset
            old = self._barriers.get(host)
            if old and old.is_unused and old.maker != part.thread and old.arrivals != arrivals:
                message = (
                    f"two threads initialise {place}, for {old.arrivals:,} arrivals and for "
                    f"{arrivals:,}"
                )
                raise self._cluster.error("race", part.pc, message, "Give each to one thread.")
            self._barriers[host] = Mbarrier(place, part.thread, arrivals, arrivals)

    def at(self, request: Request, pointer: int) -> Mbarrier:
        cluster = self._cluster
        region, offset = cluster.locate(request, pointer, 8, 8, bc.SHARED)
        if barrier := self._barriers.get(cluster.state.regions[region, s.HOST] + offset):
            return barrier
        place = cluster.names.byte(region, offset)
        message = (
            f"{cluster.who(request)} uses an mbarrier that nothing has initialised, at {place}"
        )
        fix = "One thread runs mbarrier.init, and then the block, or the cluster, synchronises."
        raise cluster.error("barrier", request.pc, message, fix)

    def arrive(self, request: Request) -> None:
        cluster, flags = self._cluster, request.row[bc.FLAGS]
        for part in request.by_operands():
            pointer, arrivals, size, dropped = part.operands
            barrier, lanes = self.at(part, pointer), part.active.bit_count()
            if flags & bc.LANDS_COPIES:
                node = cluster.vouch(part, bc.LANDS_COPIES)
                queues = part.block.own["threads"][32 * part.warp :]
                queues[part.lanes, s.HANDED_OVER] = queues[part.lanes, s.NEWEST]
            else:
                node = cluster.published_by(part) if flags & bc.STRONG else cluster.known_to(part)
            # Lanes arrive one by one, unless that would come to the same.
            is_one_phase = arrivals * lanes <= barrier.pending
            for some in [part] if is_one_phase else part.by_lane():
                count = some.active.bit_count()
                some.answer(barrier.phases)
                if arrivals > barrier.pending:
                    raise self._overrun(some, barrier)
                barrier.pending -= arrivals * count
                barrier.arrivals -= dropped * count
                barrier.expected += size * count
                barrier.expected_at = part.pc if size else barrier.expected_at
                self._give(barrier, node)

    def wait(self, request: Request) -> None:
        for part in request.by_operands():
            pointer, parity = part.operands
            barrier = self.at(part, pointer)
            if barrier.phases % 2 != parity:
                self._pass(part, barrier)
            else:
                barrier.waiters.append(part)
                self._cluster.hold(part, partial(_awaited, barrier))

    def expect_copy(self, request: Request, barrier: Mbarrier, size: int, node: int) -> None:
        self._copies.append(_Copy(barrier, size, node, request.pc))

    def land_a_copy(self) -> bool:
        if not self._copies:
            return False
        barrier, size, node, _ = self._copies.popleft()
        barrier.landed += size
        self._give(barrier, node)
        return True

    def require_all_landed(self) -> None:
        """Once its blocks have ended, a cluster's shared memory may be given to other blocks."""
        if self._copies:
            copy = self._copies[0]
            message = (
                "missing wait on an mbarrier: the block ends while this copy, which counts on "
                f"{copy.barrier.place}, is still in flight"
            )
            fix = "It could land in another block's memory. Wait for it, or do not start it."
            raise self._cluster.error("race", copy.pc, message, fix)

    def time_out(self) -> bool:
        """Each wait comes back false, since a thread may have something else to do."""
        waiters = [request for one in self._barriers.values() for request in one.waiters]
        for request in waiters:
            request.answer(False)
            self._cluster.release(request)
        for barrier in self._barriers.values():
            barrier.waiters.clear()
        return bool(waiters)

    def deadlock(self, others: str) -> KernelError | None:
        """If an mbarrier can be blamed. `others` says where all the threads wait."""
        awaited = [one for one in self._barriers.values() if one.waiters]
        for barrier in awaited:
            if barrier.landed and not barrier.pending:
                pc = barrier.expected_at if barrier.expected else barrier.waiters[0].pc
                message = (
                    f"wrong byte count: {barrier.place} expects {barrier.expected:,} bytes, and "
                    f"its copies bring {barrier.landed:,}, so the phase never completes"
                )
                return self._cluster.error("hang", pc, message, f"{_BYTES} Now {others}.")
        if not awaited:
            return None

        def innocence(wait: tuple[Mbarrier, Request]) -> tuple[bool, int]:
            """One that has missed a phase is wrong. Failing that, the many wait for the few."""
            barrier, request = wait
            is_up_to_date = barrier.seen.get((request.block, request.thread), 0) == barrier.phases
            return is_up_to_date, request.active.bit_count()

        barrier, request = min(((b, r) for b in awaited for r in b.waiters), key=innocence)
        fix = "Does mbarrier.init count the threads that arrive, and does each of them arrive?"
        if barrier.pending == barrier.arrivals and not self._suspect:
            fix = f"{_PARITY} {fix}"
        return self._cluster.error("hang", self._suspect or request.pc, f"deadlock: {others}", fix)

    def _give(self, barrier: Mbarrier, node: int) -> None:
        barrier.gathered = self._cluster.join(barrier.gathered, node)
        if barrier.pending or barrier.expected != barrier.landed:
            return
        if late := [copy for copy in self._copies if copy.barrier is barrier]:
            brought = barrier.landed + sum(copy.size for copy in late)
            message = (
                f"wrong byte count: {barrier.place} expects {barrier.expected:,} bytes, and its "
                f"copies bring {brought:,}, so the phase completes while the copy on line "
                f"{self._cluster.sites[late[0].pc].line} is in flight"
            )
            pc = barrier.expected_at if barrier.expected else late[0].pc
            raise self._cluster.error("race", pc, message, _BYTES)
        barrier.phases, barrier.pending = barrier.phases + 1, barrier.arrivals
        barrier.published, barrier.expected, barrier.landed = barrier.gathered, 0, 0
        while barrier.waiters:
            self._pass(barrier.waiters.pop(), barrier)

    def _pass(self, request: Request, barrier: Mbarrier) -> None:
        waiter, warp = (request.block, request.thread), (request.block, request.warp)
        if barrier.seen.get(waiter, 0) == barrier.phases:
            self._stale_waits[warp] = request.pc
        else:
            self._stale_waits.pop(warp, None)
        barrier.seen[waiter] = barrier.phases
        request.answer(True)
        self._cluster.release(request, barrier.published)

    def suspect_stale_wait(self, request: Request) -> None:
        """For a warp that goes on to read a stage."""
        if not self._suspect and (pc := self._stale_waits.get((request.block, request.warp))):
            self._suspect = pc
            self._cluster.suspicion = (
                f"The wait on line {self._cluster.sites[pc].line} passed though no new phase had "
                f"completed, so it may have the wrong phase. {_PARITY}"
            )

    def _overrun(self, request: Request, barrier: Mbarrier) -> KernelError:
        message = (
            f"too many arrivals: {self._cluster.who(request)} arrives on {barrier.place}, whose "
            f"open phase lacks only {barrier.pending} of its {barrier.arrivals}"
        )
        fix = "Is mbarrier.init's count too low?"
        if barrier.expected != barrier.landed:
            message += f", and {barrier.expected - barrier.landed:,} bytes"
            fix = f"A stage is reused too early, unless its readers have released it. {fix}"
        return self._cluster.error("barrier", request.pc, message, fix)


def _awaited(barrier: Mbarrier) -> str:
    return (
        f"parity {barrier.phases % 2} of {barrier.place}, whose phase {barrier.phases} lacks "
        f"{barrier.pending} of {barrier.arrivals} arrivals"
        + f" and {barrier.expected - barrier.landed:,} bytes"
        * (barrier.expected > barrier.landed)
    )
