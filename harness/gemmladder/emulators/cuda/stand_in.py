"""Makes `import cupy` find the emulator, in this process only."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from ..diagnostics import NotEmulated
from . import arrays, runtime
from .origins import caller

_ON_HOST = ("dtype", "finfo", "iinfo", "result_type", "can_cast", "issubdtype")
_KERNELS = ("RawKernel", "RawModule")


def install() -> None:
    _publish("cupy", {name: getattr(arrays, name) for name in arrays.__all__}, _top_level)
    _publish("cupy.cuda", {name: getattr(runtime, name) for name in runtime.__all__})
    _publish("cupy.cuda.runtime", {name: getattr(runtime, name) for name in runtime.RUNTIME})
    for part in ("random", "testing", "linalg"):
        _publish(f"cupy.{part}", {}, lambda name, part=part: _from(getattr(np, part), name))  # type: ignore[misc]
    sys.meta_path.insert(0, _RestOfCupy())


def _top_level(name: str) -> Any:
    if name in _KERNELS:
        from . import kernels  # loads the interpreter, which a script of arrays alone can spare

        return getattr(kernels, name)
    return _from(np, name)


def _from(module: ModuleType, name: str) -> Any:
    value = getattr(module, name, None)
    if value is None and name != "newaxis":
        return None
    if not callable(value) or isinstance(value, type) or name in _ON_HOST:
        return value
    if module is np.random:
        return arrays.library(_with_dtype(value), name)
    return arrays.library(value, name)


def _with_dtype(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if dtype is None else np.asarray(result, dtype)

    return call


class _RestOfCupy:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        if name.partition(".")[0] in ("cupy", "cupyx", "cupy_backends"):
            raise NotEmulated(f"the module {name}", caller())


def _publish(name: str, contents: dict[str, Any], more: Callable[[str], Any] | None = None) -> None:
    def missing(attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        if (found := more and more(attribute)) is None and attribute != "newaxis":
            raise NotEmulated(f"{name}.{attribute}", caller())
        return found

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents, __getattr__=missing, __path__=[], __version__="emulated")
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)
