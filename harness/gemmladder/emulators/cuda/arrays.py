"""`cupy.ndarray` and the functions that launchers use on it.

Copies and fills are plain moves of data. Any other function is NumPy's, standing in for one of
CuPy's own kernels, and the session notes that the library did that work.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .memory import Allocation, View
from .session import session

__all__ = [
    "array", "asanyarray", "asarray", "ascontiguousarray", "asfortranarray", "asnumpy", "copy",
    "copyto", "empty", "empty_like", "full", "full_like", "ndarray", "ones", "ones_like", "pad",
    "zeros", "zeros_like",
]  # fmt: skip


class MemoryPointer(NamedTuple):
    ptr: int


class ndarray:
    __array_ufunc__ = None

    def __init__(self, shape: Any, dtype: Any = float, order: str = "C") -> None:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        self._memory = Allocation(size)
        self._values: np.ndarray = np.ndarray(shape, dtype, self._memory.bytes, order=order)  # type: ignore[arg-type]
        session.note("allocate", number=self._memory.number, size=size)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "dtype", "size", "ndim", "itemsize", "nbytes", "strides", "flags"):
            return getattr(self._values, name)
        if name in ("T", "real"):
            return self._derived(getattr(self._values, name), name)
        if name in ("reshape", "ravel", "transpose", "view", "squeeze", "swapaxes"):
            return lambda *args, **kwargs: self._rearranged(name, *args, **kwargs)
        if name.startswith("_"):
            raise AttributeError(name)
        method = library(getattr(np.ndarray, name), name)
        return lambda *args, **kwargs: method(self, *args, **kwargs)

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(self._memory.pointer + self._view.offset)

    def get(self, *args: Any, **kwargs: Any) -> np.ndarray:
        return self._values.copy()

    def set(self, values: np.ndarray) -> None:
        copyto(self, values)

    def fill(self, value: Any) -> None:
        copyto(self, value)

    def copy(self, order: str = "C") -> "ndarray":
        return array(self, order=order)

    def flatten(self) -> "ndarray":
        return self.copy().ravel()

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> "ndarray":
        return array(self, dtype, copy, order)

    def __getitem__(self, key: Any) -> "ndarray":
        return self._derived(self._values[_key(key)], "indexing by arrays")

    def __setitem__(self, key: Any, value: Any) -> None:
        if (part := self[key])._memory is self._memory:
            copyto(part, value)
        else:
            library(np.ndarray.__setitem__, "indexing by arrays")(self, _key(key), value)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __array__(self, *args: Any, **kwargs: Any) -> np.ndarray:
        raise TypeError("CuPy never converts to a NumPy array implicitly: use .get()")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return library(function, function.__name__)(*args, **kwargs)

    @property
    def _view(self) -> View:
        values = self._values
        offset = values.ctypes.data - self._memory.bytes.ctypes.data if values.size else 0
        return View(self._memory.number, offset, values.shape, values.strides, values.dtype.str)

    def _rearranged(self, name: str, *args: Any, **kwargs: Any) -> "ndarray":
        values = getattr(self._values, name)(*args, **kwargs)
        if values.size and not np.may_share_memory(values, self._values):
            return self.copy()._rearranged(name, *args, **kwargs)
        return self._derived(values, name)

    def _derived(self, values: np.ndarray, how: str) -> "ndarray":
        if values.size and not np.may_share_memory(values, self._values):
            return library(lambda: values, how)()
        view = object.__new__(ndarray)
        view._memory, view._values = self._memory, values
        return view


def _key(key: Any) -> tuple[Any, ...]:
    """With an ellipsis, so that even one element is a view."""
    parts = _on_host(key if isinstance(key, tuple) else (key,))
    return parts if any(part is ... for part in parts) else (*parts, ...)


def _on_host(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_on_host, value))
    return value._values if isinstance(value, ndarray) else value


def library(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        session.library_calls[name] = None
        result = function(*_on_host(args), **{key: _on_host(v) for key, v in kwargs.items()})
        changed = kwargs.get("out", args[0] if args else None)
        if isinstance(changed, ndarray) and result is changed._values:
            return changed
        return array(result) if isinstance(result, np.ndarray | np.generic) else result

    return call


for _name in "add sub mul truediv floordiv mod pow matmul and or xor".split():  # noqa: SIM905
    for _method in (f"__{_name}__", f"__r{_name}__", f"__i{_name}__"):
        setattr(ndarray, _method, library(getattr(np.ndarray, _method), _name))
for _name in "neg abs invert lt le gt ge eq ne".split():  # noqa: SIM905
    setattr(ndarray, f"__{_name}__", library(getattr(np.ndarray, f"__{_name}__"), _name))
for _convert in (bool, int, float):
    setattr(ndarray, f"__{_convert.__name__}__", lambda self, to=_convert: to(self._values))


def copyto(dst: ndarray, src: Any, casting: str = "unsafe") -> None:
    dst._values[...] = _on_host(src)
    if isinstance(src, ndarray):
        session.note("copy", target=dst._view, source=src._view)
    elif session.journal is not None:
        values = np.asarray(src, dst.dtype)
        session.note("upload", target=dst._view, shape=values.shape, data=values.tobytes().hex())


def array(obj: Any, dtype: Any = None, copy: bool = True, order: str = "K") -> ndarray:
    values = np.asarray(_on_host(obj))
    if order in "KA":
        order = "F" if values.flags.f_contiguous and not values.flags.c_contiguous else "C"
    dtype = values.dtype if dtype is None else dtype
    is_ready = values.dtype == dtype and values.flags[order]  # type: ignore[index]
    if isinstance(obj, ndarray) and is_ready and not copy:
        return obj
    result = ndarray(values.shape, dtype, order)
    copyto(result, obj if isinstance(obj, ndarray) else values)
    return result


def asarray(a: Any, dtype: Any = None, order: str | None = None) -> ndarray:
    if isinstance(a, ndarray) and order is None and (dtype is None or a.dtype == dtype):
        return a
    return array(a, dtype, False, order or "K")


def ascontiguousarray(a: ndarray, dtype: Any = None) -> ndarray:
    return asarray(a, dtype, "C")


def asfortranarray(a: ndarray, dtype: Any = None) -> ndarray:
    return asarray(a, dtype, "F")


def asnumpy(a: Any) -> np.ndarray:
    return np.array(_on_host(a))


def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> ndarray:
    result = ndarray(shape, np.asarray(fill_value).dtype if dtype is None else dtype, order)
    result.fill(fill_value)
    return result


def zeros(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return full(shape, 0, dtype, order)


def ones(shape: Any, dtype: Any = float, order: str = "C") -> ndarray:
    return full(shape, 1, dtype, order)


def _like(create: Any) -> Callable[..., ndarray]:
    def call(a: ndarray, *value: Any, dtype: Any = None, shape: Any = None) -> ndarray:
        *value, dtype = value if len(value) > (create is full) else (*value, dtype)  # type: ignore[assignment]
        return create(shape or a.shape, *value, dtype=a.dtype if dtype is None else dtype)

    return call


def pad(array: ndarray, pad_width: Any, mode: str = "constant", **options: Any) -> ndarray:
    if mode != "constant" or np.ndim(options.get("constant_values", 0)):
        return library(np.pad, "pad")(array, pad_width, mode, **options)
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    shape = tuple(map(int, array.shape + widths.sum(axis=1)))
    result = full(shape, options.get("constant_values", 0), array.dtype)
    ends = zip(widths[:, 0], array.shape, strict=True)
    result[tuple(slice(first, first + size) for first, size in ends)] = array
    return result


empty, asanyarray, copy = ndarray, asarray, array
empty_like, zeros_like = _like(empty), _like(zeros)
ones_like, full_like = _like(ones), _like(full)
