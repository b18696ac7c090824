"""Runs a trace on NumPy arrays, watching for the faults that the compiler lets through."""

import contextlib
import io
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..diagnostics import KernelError, Site, UndefinedOutput
from . import arithmetic, dtypes
from .accumulators import Accumulators
from .dependencies import Watcher, watchers
from .expressions import Var, axis_values
from .garbage import collection_paused
from .memory import Locator, Place
from .placement import Occupancy
from .sharing import Conflict, Sharing, differ
from .trace import Access, Allocate, Branch, Buffer, Instruction, Loop, Node, Program, Source

Action = Callable[[], None]
# For a loop and a core, its length in each iteration of the loops around it.
Trips = dict[tuple[Var, int], dict[tuple[int, ...], int]]
MAX_TRIPS = 2**20  # of a loop on a register, before it is taken never to end
_DEFINE_IT = {
    "classic": "Check the loops' ranges and the masks, and start a sum from nl.zeros.",
    "current": "Check the loops' ranges and the slices. nl.ndarray does not clear a tile, and the "
    "first nc_matmul of a sum must not have accumulate=True.",
}


def execute(program: Program, strict: bool = True) -> dict[Buffer, np.ndarray]:
    """Each output, in its own dtype and shape. Unless `strict`, undefined ones only warn."""
    machine = _Machine(program)
    try:
        machine.run()
    except KernelError as error:  # a race may well be what caused it
        machine.sharing.on_barrier()
        if machine.sharing.conflicts:
            raise _race(machine.sharing.conflicts[0]) from error
        raise
    _judge_conflicts(machine)
    _judge_grid(machine)
    results = {}
    for output in program.outputs:
        try:
            machine.require_defined(output)
        except UndefinedOutput as error:
            if strict:
                raise
            program.warn(*error.diagnostic)
        with np.errstate(all="ignore"):
            values = machine.memory(output).astype(dtypes.on_host(output.dtype), copy=False)
        results[output] = values.reshape(output.shape)
    return results


def _judge_conflicts(first: "_Machine") -> None:
    """A conflict between the cores is a fault if the outputs depend on it, and else a warning."""
    conflicts = first.sharing.conflicts
    # Each tensor's conflicts are also tried alone, since reversing two can undo the effect of one.
    tensors = dict.fromkeys(one.buffer for one in conflicts)
    trials = [[one for one in conflicts if one.buffer is tensor] for tensor in tensors]
    if len(trials) > 1:
        trials.append(conflicts)
    for trial in trials:
        if _changes_outputs(first, _Machine(first.program, trial)):
            raise _race(trial[0])
    for conflict in conflicts:
        message, fix, site = conflict.diagnostic
        first.program.warn(f"{message}. On these inputs no output depends on it", fix, site)


def _judge_grid(first: "_Machine") -> None:
    """A classic grid runs an instance at a time, so one over the cores is also run backwards."""
    program = first.program
    loops = (var for one in program.instructions() for var in one.loops)
    cores = next((var for var in loops if var.kind == "cores"), None)
    if cores and _changes_outputs(first, _Machine(program, swaps_cores=True)):
        raise KernelError(
            "a race between the cores: an output depends on which instance of the grid runs first",
            "Have each instance write only its own part, chosen by nl.program_id.",
            cores.site,
            "race",
        )


def _changes_outputs(first: "_Machine", second: "_Machine") -> bool:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # device_print has had its say
            second.run()
    except KernelError:
        return True
    return any(differ(first.memory(one), second.memory(one)).any() for one in first.program.outputs)


def _race(conflict: Conflict) -> KernelError:
    return KernelError(*conflict.diagnostic, "race")


def trip_counts(program: Program) -> Trips:
    """How long each loop on a register ran, with the kernel's inputs undefined."""
    machine = _Machine(replace(program, contents=program.constants()))
    machine.run()
    return machine.trips


class _Machine:
    """Turns each node into a closure once, since a loop may run it a great many times."""

    def __init__(
        self, program: Program, to_reverse: Sequence[Conflict] = (), swaps_cores: bool = False
    ) -> None:
        self.program = program
        self.swaps_cores = swaps_cores
        self.values: dict[Var, int] = {}
        self.watchers = watchers(program)
        self.occupancy = [Occupancy() for _ in range(program.cores)]
        self.sharing = Sharing(program, self.memory, to_reverse)
        self.trips: Trips = defaultdict(dict)
        self.iteration: dict[Var, int] = {}  # of each loop that is running, counted from 0
        self.accumulators: dict[object, Accumulators] = defaultdict(Accumulators)
        self.storage: dict[Buffer, np.ndarray] = {
            buffer: values.astype(dtypes.held_as(buffer.dtype), order="C").ravel()
            for buffer, values in program.contents.items()
        }
        self.readers = Counter(
            read.buffer for one in program.instructions() for read in one.instruction.reads
        )

    def run(self) -> None:
        # Tiles are too small for BLAS's threads, which on a busy machine are ruinously slow.
        with np.errstate(all="ignore"), threadpool_limits(1, "blas"):
            with collection_paused():
                kernel = self.block(self.program.body, ())
            kernel()
        self.sharing.on_barrier()

    def block(self, body: list[Node], loops: tuple[Var, ...]) -> Action:
        actions: list[Action] = []
        last: _Step | None = None
        for node in body:
            if not isinstance(node, Instruction):
                actions.append(self._node(node, loops))
                last = None
                continue
            step = _Step(node, self, [w for w in self.watchers if w.var in loops])
            if last and step.only_adds_product_of(last):
                actions[-1] = _multiply_and_add(last, step)
            else:
                actions.append(step.run)
            last = step

        def run() -> None:
            for action in actions:
                action()

        return run

    def require_defined(self, output: Buffer) -> None:
        values = self.memory(output).reshape(output.shape)
        if np.isnan(values).any() and (origins := dtypes.origins(values)).any():
            first = tuple(map(int, np.argwhere(origins)[0]))
            number = origins[first]
            known = number < dtypes.ORIGINS and number <= len(self.program.buffers)
            origin = self.program.buffers[number - 1] if known else output
            cause = (
                "no store reaches them"
                if origin is output and known
                else f"they come from a part of {origin if known else 'a tile'} that was masked "
                "off or never written"
            )
            raise UndefinedOutput(
                f"{np.count_nonzero(origins):,} of the {values.size:,} elements of output {output} "
                f"are undefined, the first at {list(first)}: {cause}",
                f"On the device they would hold garbage. {_DEFINE_IT[self.program.api]}",
                origin.site,
            )

    def memory(self, buffer: Buffer) -> np.ndarray:
        """Filled only when first needed, since most tiles are at once overwritten."""
        if owner := buffer.alias_of:
            return dtypes.reinterpret(self.memory(owner), owner.dtype, buffer.dtype, owner.number)
        if buffer not in self.storage:
            size, held = math.prod(buffer.shape), dtypes.held_as(buffer.dtype)
            self.storage[buffer] = np.full(size, dtypes.undefined(buffer.number), held)
        return self.storage[buffer]

    def write(self, place: Place, values: np.ndarray) -> None:
        buffer = place.locator.access.buffer
        storage = self.memory(buffer)
        place.write(storage, values)
        if owner := buffer.alias_of:  # only the elements whose bytes were written may change
            written = np.zeros(len(storage), bool)
            place.write(written, np.asarray(True))
            changed = written.repeat(buffer.dtype.itemsize).reshape(-1, owner.dtype.itemsize)
            new = dtypes.reinterpret(storage, buffer.dtype, owner.dtype, owner.number)
            np.copyto(self.memory(owner), new, where=changed.any(axis=1))

    def locate(self, locator: Locator, site: Site) -> Place:
        place, access = locator.at(self.values), locator.access
        if indirect := access.indirect:
            indices = (
                Locator(indirect.indices).at(self.values).read(self.memory(indirect.indices.buffer))
            )
            outside = place.displace(indices)
            if outside.size and not indirect.skips:
                _refuse_index(outside[0], access.buffer, site)
        return place

    def _node(self, node: Allocate | Loop | Branch, loops: tuple[Var, ...]) -> Action:
        if isinstance(node, Allocate):
            return lambda: self._allocate(node.buffer)
        if isinstance(node, Loop):
            return self._while(node, loops) if node.while_nonzero else self._loop(node, loops)
        body = self.block(node.body, loops)
        return lambda: body() if node.condition.evaluate(self.values) else None

    def _allocate(self, buffer: Buffer) -> None:
        self.storage.pop(buffer, None)
        if buffer.placement:
            self.occupancy[buffer.core].on_allocate(buffer)

    def _loop(self, loop: Loop, loops: tuple[Var, ...]) -> Action:
        body = self.block(loop.body, (*loops, loop.var))
        watching = [watcher for watcher in self.watchers if watcher.var is loop.var]
        values = loop.var.values
        if self.swaps_cores and loop.var.kind == "cores":
            values = values[::-1]

        def run() -> None:
            for watcher in watching:
                watcher.enter_loop()
            for iteration, value in enumerate(values):
                self.iteration[loop.var] = iteration
                self.values[loop.var] = value
                for watcher in watching:
                    watcher.next_iteration()
                body()

        return run

    def _while(self, loop: Loop, loops: tuple[Var, ...]) -> Action:
        body, register = self.block(loop.body, (*loops, loop.var)), loop.while_nonzero
        assert register

        def run() -> None:
            trips = 0
            while value := self.memory(register)[0]:
                if np.isnan(value):
                    raise UndefinedOutput(
                        "the register that ends this loop is undefined",
                        "Load it from a tile that has been written.",
                        loop.var.site,
                    )
                self.iteration[loop.var] = trips
                if (trips := trips + 1) > MAX_TRIPS:
                    raise KernelError(
                        f"this loop has not ended after {MAX_TRIPS:,} iterations",
                        "Its body must bring the register to 0, and return it.",
                        loop.var.site,
                    )
                body()
            around = tuple(self.iteration[var] for var in loops)
            self.trips[loop.var, register.core][around] = trips

        return run


def _refuse_index(index: float, buffer: Buffer, site: Site) -> None:
    if np.isnan(index):
        fix = "Write the tile or the register that holds it first."
        raise UndefinedOutput(f"a run-time index into {buffer} is undefined", fix, site)
    raise KernelError(
        f"the run-time index {index:.0f} is out of bounds for {buffer}, of shape {buffer.shape}",
        "To drop such transfers, pass oob_mode=nisa.oob_mode.skip.",
        site,
        "out-of-bounds",
    )


def _multiply_and_add(product: "_Step", addition: "_Step") -> Action:
    """Most of a kernel's time goes on `total += matmul`, so that takes the shortest way."""
    machine, banks = product.machine, addition.target
    assert banks
    shape = banks.access.shape

    def run() -> None:
        place = banks.at(machine.values)
        total = place.view(machine.memory(banks.access.buffer)) if place.active is None else None
        if total is None:
            product.run()
            addition.run()
        else:
            sources, active = product.operands()
            total += arithmetic.compute(product.instruction, sources, active).reshape(shape)

    return run


class _Step:
    """One instruction, ready to run."""

    def __init__(
        self, instruction: Instruction, machine: _Machine, watching: list[Watcher]
    ) -> None:
        self.instruction, self.machine = instruction, machine
        self.sources = [
            Locator(source) if isinstance(source, Access) else source
            for source in instruction.sources
        ]
        self.watching: dict[Buffer, list[Watcher]] = defaultdict(list)
        for watcher in watching:
            self.watching[watcher.buffer].append(watcher)
        self.target = Locator(instruction.target) if instruction.target else None
        if self.target:
            target = self.target.access
            buffer = target.buffer
            moves = instruction.op in ("map", "transpose") and not instruction.steps
            same = moves and [read.buffer.dtype for read in instruction.reads] == [buffer.dtype]
            self.rounds = not same
            self.replaces = self.target.is_whole_buffer and not (
                buffer.placement or buffer.alias_of
            )
            self.adds_in_place = (
                target.accumulates
                and instruction.sources[0] is target
                and [step.function for step in instruction.steps] == ["add"]
                and buffer.dtype == dtypes.FLOAT32
                and not instruction.options.get("from_identity")
            )

    def only_adds_product_of(self, other: "_Step") -> bool:
        """Is `other` a product that this adds to a total, with nothing else to see or watch?"""
        made, target = other.instruction.target, self.instruction.target
        if other.instruction.op != "matmul" or not (made and target and self.adds_in_place):
            return False
        return (
            self.instruction.sources[1] == made
            and made.shape == target.shape
            and other.replaces
            and self.machine.readers[made.buffer] == 1
            and not (target.buffer.placement or self.watching[target.buffer])
        )

    def operands(self) -> tuple[list[Any], list[np.ndarray | None]]:
        """The values of its sources, and the lanes of each that are active."""
        fetched = [self._fetch(source) for source in self.sources]
        return [values for values, _ in fetched], [active for _, active in fetched]

    def run(self) -> None:
        machine, instruction = self.machine, self.instruction
        if instruction.op == "barrier":
            machine.sharing.on_barrier(instruction.target.buffer if instruction.target else None)
            return
        if self.target is None:
            self._print()
            return
        place = machine.locate(self.target, instruction.site)
        if place.is_idle:
            return
        if machine.sharing.watches(self.target.access.buffer):
            machine.sharing.before_write(place)
            self._compute_into(place)
            machine.sharing.after_write(place, instruction)
        else:
            self._compute_into(place)

    def _compute_into(self, place: Place) -> None:
        machine, instruction, target = self.machine, self.instruction, place.locator.access
        sources, active = self.operands()
        self._before_write(place)
        if self.adds_in_place and place.active is None:
            view = place.view(machine.memory(target.buffer))
            if view is not None:
                view += self._shaped(sources[1])
                return
        result = self._result(place, sources, active)
        if instruction.options.get("skips"):
            self._write_what_arrived(place, result, active)
        elif self.replaces and result.shape == target.shape:
            is_new = instruction.op == "matmul" or not any(
                np.may_share_memory(result, source) for source in sources
            )
            machine.storage[target.buffer] = result.ravel() if is_new else result.flatten()
        elif self.replaces:  # a constant, or a broadcast
            held = dtypes.held_as(target.buffer.dtype)
            machine.storage[target.buffer] = np.full(target.shape, result, held).ravel()
        else:
            machine.write(place, result)

    def _result(self, place: Place, sources: list[Any], active: list[Any]) -> np.ndarray:
        instruction, options, target = (
            self.instruction,
            self.instruction.options,
            place.locator.access,
        )
        if instruction.op == "map":
            if options.get("from_identity"):
                sources[0] = self._started(sources[0], instruction.steps[0].function)
            sources = list(map(self._shaped, sources))
        if options.get("in_float32"):
            sources = [source.astype(np.float32, copy=False) for source in sources]
        result = np.asarray(arithmetic.compute(instruction, sources, active))
        if instruction.op != "map":
            result = result.reshape(target.shape)
        if options.get("adds_to_target"):
            total = place.read(self.machine.memory(target.buffer))
            result += self._started(total, "add") if options.get("from_identity") else total
        if engine := options.get("accumulators"):
            result = self.machine.accumulators[instruction.core, engine].after(instruction, result)
        return dtypes.round_to(result, target.buffer.dtype) if self.rounds else result

    def _started(self, total: np.ndarray, function: str) -> np.ndarray:
        """With the function's identity in each element that has never been written."""
        assert self.target
        if not np.isnan(total).any():
            return total
        unset = dtypes.origins(total) == min(self.target.access.buffer.number, dtypes.ORIGINS)
        return np.where(unset, np.float32(arithmetic.IDENTITIES[function]), total)

    def _write_what_arrived(self, place: Place, result: np.ndarray, active: list[Any]) -> None:
        """Where a DMA skips an index that is out of bounds, its target keeps what it had."""
        for source, lanes in zip(self.instruction.reads, active, strict=True):
            if lanes is not None:
                arrived = np.broadcast_to(lanes, source.shape)
                arrived = arrived.transpose(
                    self.instruction.options.get("axes", range(arrived.ndim))
                )
                place.active = self._shaped(arrived) & (
                    True if place.active is None else place.active
                )
        self.machine.write(place, result)

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        """The hardware pairs operands by their order in a partition, whatever their shapes."""
        assert self.target
        shape = self.target.access.shape
        return values.reshape(shape) if values.size == math.prod(shape) else values

    def _fetch(self, source: Locator | Source) -> tuple[Any, np.ndarray | None]:
        machine, site = self.machine, self.instruction.site
        if isinstance(source, Locator):
            place, buffer = machine.locate(source, site), source.access.buffer
            if machine.sharing.watches(buffer):
                return machine.sharing.read(place, self.instruction), place.active
            if not source.access.accumulates:
                for watcher in self.watching[buffer]:
                    watcher.on_read(place, site)
            if buffer.placement and not place.is_idle:
                machine.occupancy[buffer.core].on_read(buffer, place.start, site)
            return place.read(machine.memory(buffer)), place.active
        assert self.target and not isinstance(source, Access)
        held = dtypes.held_as(self.target.access.buffer.dtype)
        if isinstance(source, float):
            return np.asarray(source, held), None
        positions = axis_values(self.target.access.shape)
        return np.asarray(source.evaluate({**machine.values, **positions}), held), None

    def _before_write(self, place: Place) -> None:
        buffer, site = place.locator.access.buffer, self.instruction.site
        for watcher in self.watching[buffer]:
            watcher.on_write(place, site)
        # Clearing a whole tensor of blocks is done for each in turn, when it is first used.
        one_block = place.locator.after < buffer.block_size
        occupancy = self.machine.occupancy[buffer.core]
        if buffer.placement and one_block and occupancy.on_write(buffer, place.start, site):
            blocks = self.machine.memory(buffer).reshape(-1, buffer.block_size)
            blocks[place.start // buffer.block_size] = dtypes.undefined(buffer.number)

    def _print(self) -> None:
        (source,) = self.sources
        assert isinstance(source, Locator)
        place = source.at(self.machine.values)
        if not place.is_idle:
            values = place.read(self.machine.memory(source.access.buffer))
            shown = values if place.active is None else np.where(place.active, values, np.nan)
            print(self.instruction.options["prefix"], shown, sep="\n")
