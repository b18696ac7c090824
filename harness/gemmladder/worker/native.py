"""Loads a library that the harness has built, and calls its entry point.

`kernels/native/entry.py` generates the entry, and describes its arguments.
"""

import ctypes
import operator
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gemmladder.calls import dtype_named
from gemmladder.emulators.diagnostics import NotEmulated

LIBRARY = "gemmladder_kernel.so"
THREADS = "gemmladder_threads"  # an int in each library


class Slot(NamedTuple):
    """How one of an entry's arguments is packed."""

    dtype: str | None  # of a number. None for an array, or for no result
    is_on_host: bool = False  # a CUDA function takes this array in the host's memory
    is_end: bool = False  # it takes the address past the array's end


class _Unloadable(NotEmulated):
    """The machine keeps a library from running, which is not the kernel's fault."""

    def __init__(self, message: str) -> None:
        BaseException.__init__(self, message)


class NativeKernel:
    """Takes NumPy or CuPy arrays and Python numbers, in the order of the function's parameters."""

    def __init__(self, entry: Callable[[Any], object], slots: Sequence[Sequence[Any]]) -> None:
        self._entry = entry
        result, *self._slots = (Slot(*slot) for slot in slots)
        self._result = np.zeros((), dtype_named(result.dtype)) if result.dtype else None
        self._is_staged = any(slot.is_on_host for slot in self._slots)
        self._values: Sequence[Any] = ()
        self._numbers: list[np.ndarray] = []  # which `_addresses` point to
        self._addresses: Any = None

    def __call__(self, *values: Any) -> np.ndarray | None:
        if self._is_staged:
            return self._call_on_host_copies(values)
        return self._call(values)

    def use_threads(self, threads: int) -> None:
        """For a kernel on the CPU."""

    def _call(self, values: Sequence[Any]) -> np.ndarray | None:
        # Timed calls pass the same objects, and packing them would take longer than a small kernel.
        if len(values) != len(self._values) or not all(map(operator.is_, values, self._values)):
            self._pack(values)
        self._entry(self._addresses)
        return None if self._result is None else self._result.copy()

    def _call_on_host_copies(self, values: Sequence[Any]) -> np.ndarray | None:
        pairs = zip(self._slots, values, strict=False)
        staged = {id(value): value for slot, value in pairs if slot.is_on_host and not slot.dtype}
        copies = {key: array.get() for key, array in staged.items()}
        before = {key: copy.tobytes() for key, copy in copies.items()}
        result = self._call([copies.get(id(value), value) for value in values])
        for key, array in staged.items():
            if copies[key].tobytes() != before[key]:
                array.set(copies[key])
        return result

    def _pack(self, values: Sequence[Any]) -> None:
        self._values = values
        self._numbers = []
        addresses = [None if self._result is None else self._result.ctypes.data]
        for slot, value in zip(self._slots, values, strict=False):
            if slot.dtype:
                value = np.array(value, dtype_named(slot.dtype))
                self._numbers.append(value)
            start = value.ctypes.data if isinstance(value, np.ndarray) else value.data.ptr
            addresses.append(start + value.nbytes if slot.is_end else start)
        self._addresses = (ctypes.c_void_p * (len(addresses) + 1))(*addresses)


class HostKernel(NativeKernel):
    def __init__(self, image: bytes, entry: str, slots: Sequence[Sequence[Any]]) -> None:
        self.image = image  # the library's file, in which a profile looks up lines
        self._library = _opened(image)
        super().__init__(self._library[entry], slots)

    def use_threads(self, threads: int) -> None:
        ctypes.c_int.in_dll(self._library, THREADS).value = threads
        if hasattr(self._library, "omp_set_num_threads"):
            self._library.omp_set_num_threads(threads)


def load(payload: bytes, entry: str, slots: list[Any]) -> NativeKernel:
    """A function in C or C++."""
    return HostKernel(payload, entry, slots)


def load_emulated(payload: bytes, slots: list[Any], **source: Any) -> NativeKernel:
    """A function of a CUDA program, which is linked to the stand-in runtime."""
    from gemmladder.emulators.cuda.frontends.cudart import program

    return NativeKernel(program.load(payload, **source), slots)


def load_on_device(payload: bytes, entry: str, slots: list[Any]) -> NativeKernel:
    """A function of a CUDA program, with the real runtime. This has never run on a GPU."""
    if b"cublas" in payload:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path, ctypes.RTLD_GLOBAL)
    library = _opened(payload)
    library.gemmladder_start.restype = ctypes.c_char_p
    if reason := library.gemmladder_start():  # or every launch would fail, and be blamed on it
        advice = "Install an nvcc that suits the driver, or pass --emulate"
        raise _Unloadable(f"nvcc's runtime cannot use the GPU: {reason.decode()}. {advice}")
    return NativeKernel(library[entry], slots)


def _opened(library: bytes) -> ctypes.CDLL:
    """This fails if the temporary folder is full or may hold no code, or a library is missing."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            (path := Path(scratch, LIBRARY)).write_bytes(library)
            return ctypes.CDLL(str(path))
    except OSError as error:
        advice = "Name another temporary folder in TMPDIR, or a library's in LD_LIBRARY_PATH"
        raise _Unloadable(f"the kernel is built, but cannot be loaded: {error}. {advice}") from None
