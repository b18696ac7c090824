"""Makes `import nki` and `import neuronxcc.nki` find the emulator, in this process only."""

import difflib
import logging
import sys
from collections.abc import Callable
from importlib import util
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import torch_device
from .classic import annotations, compiler, functions, isa, kernels, language
from .current import modules as current
from .current.errors import unknown_name
from .sites import not_emulated

# Documented in SDK 2.26.1, and not emulated.
MISSING = {
    "neuronxcc.nki": ["FrameworkKernel"],
    "neuronxcc.nki.language": [
        "all_reduce", "atomic_rmw", "dropout", "gather_flattened", "gemm_grid",
        "gemm_stationary_grid", "rand", "random_seed",
    ],
    "neuronxcc.nki.isa": [
        "builtin_custom_op", "dropout", "local_gather",
        "nc_stream_shuffle", "range_select", "select_reduce",
        "sequence_bounds", "tensor_copy_dynamic_dst", "tensor_copy_dynamic_src",
    ],
    **current.MISSING,
}  # fmt: skip
_PRIVATE = (
    "neuronxcc.nki.kernels",
    "neuronxcc.nki._",
    "neuronxcc.starfish",
    "nki._",
    "nki.compiler.",
    "nki.framework",
)


def install() -> None:
    """A second call does nothing, so modules that a script has imported stay in place."""
    if any(isinstance(finder, _RestOfTheSdk) for finder in sys.meta_path):
        return
    _publish("neuronxcc", {})
    _publish("neuronxcc.nki", _exports(kernels))
    _publish("neuronxcc.nki.language", {**_exports(language), **functions.FUNCTIONS})
    _publish("neuronxcc.nki.isa", _exports(isa))
    _publish(
        "neuronxcc.nki.isa.constants",
        {n: getattr(isa, n) for n in isa.__all__ if n.endswith(("_mode", "engine", "_cmd"))},
    )
    _publish("neuronxcc.nki.compiler", _exports(compiler))
    _publish("neuronxcc.nki.typing", _exports(annotations))
    for name, contents in current.modules().items():
        _publish(name, contents)
    # Under the tutorials' PyTorch scripts, the "device" is the CPU.
    _publish("torch_xla", {"device": _cpu, "sync": _nothing})
    _publish("torch_xla.core", {})
    waits = dict.fromkeys(("mark_step", "wait_device_ops"), _nothing)
    _publish("torch_xla.core.xla_model", {"xla_device": _cpu, **waits})
    sys.meta_path.insert(0, _RestOfTheSdk())
    # The courses' harnesses use this level, which the SDK adds to `logging`.
    logging.OFF = logging.CRITICAL + 10  # type: ignore[attr-defined]


def _cpu(*args: Any) -> str:
    return "cpu"


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _RestOfTheSdk(Loader):
    """`torch_neuronx` is made only when it is imported, since it changes PyTorch."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name.startswith(_PRIVATE):
            not_emulated(f"the module {name}")
        return ModuleSpec(name, self) if name == "torch_neuronx" else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(nki_jit=kernels.trace, synchronize=_nothing)
        if util.find_spec("torch"):
            torch_device.register()


def _exports(module: Any) -> dict[str, Any]:
    return {name: getattr(module, name) for name in module.__all__}


def _publish(name: str, contents: dict[str, Any]) -> None:
    gaps = {gap: _gap(f"{name}.{gap}") for gap in MISSING.get(name, [])}

    def unknown(attribute: str) -> Any:
        if name.partition(".")[0] == "nki":
            raise unknown_name(name, attribute, contents)
        close = difflib.get_close_matches(attribute, contents, n=1)
        hint = f". Did you mean {close[0]}?" if close else ""
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}{hint}")

    module = sys.modules[name] = ModuleType(name)
    vars(module).update(contents, **gaps, __getattr__=unknown, __path__=[])
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, module)


def _gap(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: not_emulated(name)
