"""A kernel's tensor arguments, which may be NumPy arrays, PyTorch tensors or bare shapes."""

import sys
from typing import Any

import numpy as np

from ..dtypes import BFLOAT16
from .annotations import ShapeAnnotation
from .builder import not_emulated


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(value: Any) -> np.ndarray | None:
    """None for a compile-time constant. The array shares its memory with `value`."""
    if isinstance(value, ShapeAnnotation):
        return np.zeros(value.shape, value.dtype)
    if is_torch(value):
        torch, tensor = sys.modules["torch"], value.detach()
        is_bfloat16 = tensor.dtype == torch.bfloat16
        return tensor.view(torch.int16).numpy().view(BFLOAT16) if is_bfloat16 else tensor.numpy()
    if type(value).__module__.startswith("jax") and hasattr(value, "shape"):
        not_emulated("JAX arrays as arguments")
    return value if isinstance(value, np.ndarray) else None


def as_torch(array: np.ndarray) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
