"""`nki` itself: launching a kernel."""

from __future__ import annotations

import copy
import functools
import inspect
import os
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ...diagnostics import Site
from ..chips import CHIPS, Chip
from ..dtypes import on_host
from ..garbage import collection_paused
from ..host_arrays import as_array, converter
from ..session import session
from ..sites import here, not_emulated
from ..trace import Buffer, Program
from .constants import SHARED_HBM, NKIObject, as_dtype
from .errors import CompileError, fail
from .interleaving import interleave, with_releases
from .tensors import NkiTensor
from .tracing import Core, Launch, is_tracing, tracing

__all__ = ["Kernel", "execute", "jit", "simulate"]

_TARGETS = {"trn1": "trn1", "inf2": "trn1", "gen2": "trn1", "trn2": "trn2", "gen3": "trn2"}
_NARROWED = {"float64": "float32", "int64": "int32", "uint64": "uint32", "bool": "uint8"}
_CONFIGS = ("compile_config", "specialization_config")


class Kernel:
    func: Any

    def __init__(self, function: Any, target: str | None = None, cores: int | None = None) -> None:
        if isinstance(function, Kernel):
            function, target, cores = function.func, function.target, cores or function.cores
        functools.update_wrapper(self, function, updated=())
        self.func, self.cores = function, cores
        self.target: str | None = target or os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE")

    def __getitem__(self, cores: Any) -> Kernel:
        count = cores[0] if isinstance(cores, tuple) and len(cores) == 1 else cores
        if count not in (1, 2):
            fail(
                f"a kernel is launched on 1 or 2 cores, not on {cores!r}",
                "There are no grids. Loop inside the kernel, and split the loop by program_id(0).",
            )
        return Kernel(self, cores=count)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return self.func(*args, **kwargs)
        chip = self._chip()
        configured = int(os.environ.get("NEURON_LOGICAL_NC_CONFIG", 1))
        program = Program(chip, here(), api="current")
        program.cores = self.cores or min(configured, chip.cores)
        launch, originals = Launch(program), dict[Buffer, np.ndarray]()
        bound = inspect.signature(self.func).bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            bound.arguments[name] = _map_leaves(
                value, functools.partial(_parameter, launch, originals, name)
            )
        returned = self._trace(launch, bound)
        results = session.run(program)
        for buffer, array in originals.items():
            if buffer in results and array.flags.writeable and not session.compile_only:
                array[...] = results[buffer].reshape(array.shape)
        convert = converter((*args, *kwargs.values()))
        return _map_leaves(
            returned, lambda x: convert(_viewed(x, results)) if isinstance(x, NkiTensor) else x
        )

    def _chip(self) -> Chip:
        if self.target and self.target not in _TARGETS:
            not_emulated(f"the target {self.target}")
        return CHIPS[_TARGETS[self.target]] if self.target else session.chip_for("current")

    @collection_paused()
    def _trace(self, launch: Launch, bound: inspect.BoundArguments) -> Any:
        program = launch.program
        with tracing(Core(launch, 0)) as first:
            # A kernel may change a list that it is given, and each core must start afresh.
            returned = self.func(*_copied(bound.args), **_copied(bound.kwargs))
        body = program.body = first.bodies[0]
        program.mirrored = program.cores > 1 and not (
            launch.cores_differ or _reads_what_it_writes(program, launch)
        )
        if program.cores > 1 and not program.mirrored:
            with tracing(Core(launch, 1)) as second:
                self.func(*bound.args, **bound.kwargs)
            body = interleave(body, second.bodies[0])
        program.body = with_releases(body)
        self._set_outputs(program, returned)
        return returned

    def _set_outputs(self, program: Program, returned: Any) -> None:
        leaves: list[Any] = []
        _map_leaves(returned, leaves.append)
        tensors = [leaf for leaf in leaves if isinstance(leaf, NkiTensor)]
        if not tensors:
            self._refuse(
                "the kernel has 0 results: Insufficient number of outputs",
                "Make its output with nl.ndarray(..., buffer=nl.shared_hbm), and return that.",
            )
        for result in tensors:
            if result.buffer is not SHARED_HBM:
                self._refuse(
                    f"an output must be in shared_hbm, but {result.storage} is in "
                    f"{result.buffer.value}",
                    "Copy it to nl.ndarray(..., buffer=nl.shared_hbm), and return that.",
                    result.storage.site,
                )
        written = program.written()
        updated = [one for one in program.parameters if one in written]
        program.outputs = list(dict.fromkeys([*(one.storage.owner for one in tensors), *updated]))

    def _refuse(self, message: str, fix: str, site: Site | None = None) -> NoReturn:
        code = inspect.unwrap(self.func).__code__
        raise CompileError(message, fix, site or Site(code.co_filename, code.co_firstlineno))


def _reads_what_it_writes(program: Program, launch: Launch) -> bool:
    """Two cores that do the same can still race, through a tensor that they share."""
    shared = [one for one in launch.shared.values() if isinstance(one, Buffer)]
    written = program.written().intersection([*program.parameters, *shared])
    reads = (read for one in program.instructions() for read in one.instruction.reads)
    return any(read.buffer.owner in written for read in reads)


def _parameter(launch: Launch, originals: dict[Buffer, np.ndarray], name: str, value: Any) -> Any:
    array = as_array(value)
    if array is None:
        return value
    if not array.size:
        fail(f"the argument `{name}` has no elements: its shape is {array.shape}")
    dtype = as_dtype(_NARROWED.get(array.dtype.name, array.dtype))
    buffer = launch.buffer(array.shape or (1,), dtype, "hbm", name)
    launch.program.contents[buffer] = array.astype(dtype, copy=False)
    launch.program.parameters.append(buffer)
    originals[buffer] = array
    return NkiTensor.of(buffer, SHARED_HBM)


def _viewed(result: NkiTensor, results: dict[Buffer, np.ndarray]) -> np.ndarray:
    whole = results[result.storage.owner].ravel().view(on_host(result.storage.dtype))
    strides = [stride * whole.itemsize for stride in result.strides]
    view = np.ndarray(
        result.shape, whole.dtype, whole.view(np.uint8), result.offset * whole.itemsize, strides
    )
    return np.ascontiguousarray(view)


def _map_leaves(value: Any, convert: Callable[[Any], Any]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_map_leaves(part, convert) for part in value)
    if type(value) is dict:
        return {key: _map_leaves(part, convert) for key, part in value.items()}
    if isinstance(value, NKIObject):
        changed = copy.copy(value)
        vars(changed).update(_map_leaves(vars(value), convert))
        return changed
    return convert(value)


def _copied(value: Any) -> Any:
    return _map_leaves(value, lambda leaf: leaf)


def jit(fn: Any = None, **options: Any) -> Any:
    for option in options:
        if option == "mode":
            message = "nki.jit ignores mode=, and goes by the types of the kernel's arguments"
            warnings.warn(message, DeprecationWarning, stacklevel=2)
        elif option not in (*_CONFIGS, "debug_kernel", "show_compiler_tb", "experimental_flags"):
            fix = {
                "lnc": "Set LNC at the callsite with bracket syntax: kernel[2](...).",
                "platform_target": "Set NEURON_PLATFORM_TARGET_OVERRIDE instead.",
            }
            fail(f"jit() got an unexpected keyword argument {option!r}", fix.get(option, ""))
    return Kernel if fn is None else Kernel(fn)


def execute(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Kernel(kernel)(*args, **kwargs)


def simulate(kernel: Any) -> Kernel:
    return Kernel(kernel)
