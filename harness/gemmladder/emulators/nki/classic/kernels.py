"""`neuronxcc.nki` itself: the ways to launch a kernel."""

from __future__ import annotations

import functools
import inspect
import math
import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np

from ...diagnostics import KernelError, Site
from ..chips import CHIPS
from ..expressions import Var
from ..host_arrays import as_array, converter
from ..session import session
from ..sites import here, not_emulated
from ..trace import Buffer, Loop, Program
from .allocation import as_dtype, new_buffer, require_one_kind_of_allocation
from .annotations import ShapeAnnotation, is_mutable, tensor
from .benchmarking import benchmark_result
from .builder import Builder, fail, is_tracing, tracing
from .indices import integer
from .rewriting import call_nested, traceable
from .tensors import Tensor

__all__ = ["baremetal", "benchmark", "jit", "profile", "simulate_kernel", "tensor", "trace"]

_TIMED = ("benchmark", "profile")
_TWO_CORES = re.compile(r"--(lnc|logical-nc-config)[= ]2")


@dataclass(frozen=True)
class GridAxis:
    """What `nl.nc` and `nl.spmd_dim` return. Here every instance runs on one core, in turn."""

    size: int
    spans_cores: bool = False

    def __mul__(self, other: Any) -> GridAxis:
        return spmd_dim(self, other)

    __rmul__ = __mul__


def spmd_dim(*parts: Any) -> GridAxis:
    sizes = (p.size if isinstance(p, GridAxis) else integer(p, "a grid's size") for p in parts)
    spans_cores = any(isinstance(part, GridAxis) and part.spans_cores for part in parts)
    return GridAxis(math.prod(sizes), spans_cores)


def nc(*parts: Any) -> GridAxis:
    size = spmd_dim(*parts).size
    return GridAxis(size, spans_cores=size > 1)


class Kernel:
    func: Any
    options: dict[str, Any]
    grid: tuple[GridAxis, ...]

    def __init__(
        self, function: Any, mode: str, options: dict[str, Any], grid: tuple[GridAxis, ...] = ()
    ) -> None:
        if isinstance(function, Kernel):
            options, grid = {**function.options, **options}, grid or function.grid
            function = function.func
        functools.update_wrapper(self, function, updated=())
        self.func, self.mode, self.options, self.grid = function, mode, options, grid

    @property
    def is_legacy(self) -> bool:
        """`nki.trace` is from before kernels returned their outputs, and writes to arguments."""
        return self.options.get("legacy", False)

    @property
    def _sizes(self) -> list[int]:
        return [axis.size for axis in self.grid]

    def __getitem__(self, grid: Any) -> Kernel:
        axes = grid if type(grid) in (tuple, list) else (grid,)
        return Kernel(self, self.mode, {}, tuple(map(spmd_dim, axes)))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            if self.grid:
                fail(
                    f"Calling kernel with spmd grid ({self.func.__name__}{self._sizes}) inside "
                    "another kernel is not supported",
                    "Call it without a grid, in a loop, or launch it from outside.",
                )
            return call_nested(self.func, *args, **kwargs)
        program, returned = self._trace(args, kwargs)
        if self.mode in _TIMED:  # as on a device, the outputs of a timed launch mean nothing
            self.benchmark_result = benchmark_result(program, self.mode, self.options)
            results = session.blank_outputs(program)
        else:
            results = session.run(program)
        for buffer, array in program.contents.items():
            computed = not session.compile_only and self.mode not in _TIMED
            if buffer in results and array.flags.writeable and computed:
                array[...] = results[buffer]
        convert = converter((*args, *kwargs.values()))
        return _map_tensors(returned, lambda t: convert(results[t.access.buffer].reshape(t.shape)))

    def _trace(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, Any]:
        chip = CHIPS.get(self.options.get("platform_target", ""), session.chip_for("classic"))
        as_written = hasattr(inspect.unwrap(self.func), "is_left_as_written")
        program = Program(chip, here(), optimised=not as_written)
        flags = str(self.options.get("additional_compile_opt"))
        program.prebuilt_descriptors = "--disable-dge" in flags
        program.may_split = (
            bool(_TWO_CORES.search(flags)) or os.environ.get("NEURON_LOGICAL_NC_CONFIG") == "2"
        )
        signature = inspect.signature(self.func)
        bound = signature.bind(*args, **kwargs)
        with tracing(program) as builder, ExitStack() as loops:
            for name, value in bound.arguments.items():
                mutable = self.is_legacy or is_mutable(signature.parameters[name].annotation)
                bound.arguments[name] = _parameter(builder, name, value, mutable)
            for axis in self.grid:
                if axis.size < 1:
                    fail(f"a launch grid of {self._sizes} has no instances", "Use math.ceil.")
                kind: Literal["cores", "grid"] = "cores" if axis.spans_cores else "grid"
                builder.grid.append(Var(range(axis.size), kind, here()))
                loops.enter_context(builder.inside(Loop(builder.grid[-1])))
            returned = traceable(self.func)(*bound.args, **bound.kwargs)
            _map_tensors(returned, functools.partial(self._output, builder))
            self._require_outputs(builder)
        if not hasattr(inspect.unwrap(self.func), "is_allocated_automatically"):
            require_one_kind_of_allocation(program)
        return program, returned

    def _output(self, builder: Builder, result: Tensor) -> None:
        buffer = result.access.buffer
        if buffer.space != "hbm":
            self._fail_at(
                buffer,
                f"Expected the kernel's result to be in address space 'hbm', but {buffer} is in "
                f"'{buffer.space}'",
                "Store it to nl.ndarray(..., buffer=nl.shared_hbm), and return that.",
            )
        if not result.is_whole:
            not_emulated("returning a part of a tensor")
        builder.require_alive(buffer)
        builder.program.outputs.append(buffer)

    def _require_outputs(self, builder: Builder) -> None:
        outputs = builder.program.outputs
        updated = builder.mutable & builder.program.written()
        if self.is_legacy:
            outputs += updated
        for buffer in updated - set(outputs):
            message = f"Mutable kernel parameter {buffer} not returned by `return` statement"
            self._fail_at(None, message, "Add it to what the kernel returns.")
        if not outputs:
            self._fail_at(
                None,
                "the kernel returns no tensor, so its output is never written to",
                "Store to nl.ndarray(..., buffer=nl.shared_hbm), and return that.",
            )

    def _fail_at(self, buffer: Buffer | None, message: str, fix: str) -> NoReturn:
        code = inspect.unwrap(self.func).__code__
        site = buffer.site if buffer else Site(code.co_filename, code.co_firstlineno)
        raise KernelError(message, fix, site)


def _parameter(builder: Builder, name: str, value: Any, mutable: bool) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_parameter(builder, name, part, mutable) for part in value)
    is_shape = isinstance(value, ShapeAnnotation)
    array = np.zeros(value.shape, value.dtype) if is_shape else as_array(value)
    if array is None:
        return value
    buffer = new_buffer(array.shape, as_dtype(array.dtype), "hbm", name=name)
    builder.program.contents[buffer] = array
    builder.program.parameters.append(buffer)
    if mutable:
        builder.mutable.add(buffer)
    return Tensor.of(buffer)


def _map_tensors(value: Any, convert: Callable[[Tensor], Any]) -> Any:
    if type(value) in (tuple, list):
        return type(value)(_map_tensors(part, convert) for part in value)
    return convert(value) if isinstance(value, Tensor) else value


def jit(func: Any = None, mode: str = "auto", **options: Any) -> Any:
    if func is None:
        return functools.partial(jit, mode=mode, **options)
    return Kernel(func, mode, options)


def baremetal(kernel: Any = None, **options: Any) -> Any:
    return jit(kernel, "baremetal", **options)


def benchmark(kernel: Any = None, *inputs: Any, **options: Any) -> Any:
    if inputs or "n_iterations" in options:
        fail(
            "nki.benchmark takes neither the kernel's inputs nor n_iterations",
            "Write `timed = nki.benchmark(kernel, warmup=5, iters=20)` and call `timed(x)` on "
            "NumPy arrays. `timed.benchmark_result.nc_latency.get_latency_percentile(99)` is µs.",
        )
    return jit(kernel, "benchmark", **options)


def profile(func: Any = None, **options: Any) -> Any:
    return jit(func, "profile", **options)


def simulate_kernel(kernel: Any, *args: Any, **kwargs: Any) -> Any:
    return Kernel(kernel, "simulation", {})(*args, **kwargs)


trace = functools.partial(jit, legacy=True)
