"""Hands a Triton kernel's launcher PyTorch tensors, which are views of the worker's CuPy arrays."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.testing
from triton.runtime import KernelInterface

from gemmladder.calls import Tensor, dtype_named
from gemmladder.emulators.diagnostics import KernelError, Site
from gemmladder.worker.loading import NoSuchFunction
from gemmladder.worker.tensors import members_of

# Triton's notice of a future default would be shown with every failure, as the kernel's output.
warnings.filterwarnings("ignore", "TRITON_DEFAULT_FP_FUSION")
# Like Triton's tutorials, many files end in a benchmark that would run, for minutes, on import.
triton.testing.Mark.run = lambda *args, **kwargs: None


def require_cuda() -> None:
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"PyTorch {torch.__version__} cannot use this GPU: install a CUDA build of it, or pass "
            "--emulate"
        )


def launcher_of(kernel: Any) -> Callable[..., object]:
    """Return a function with a true signature. An `autograd.Function` is called through `apply`."""
    if isinstance(kernel, KernelInterface):
        raise NoSuchFunction(
            "that is the Triton kernel itself, and gemmladder calls the function that launches it"
        )
    owner = getattr(kernel, "__self__", kernel)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        return _applying(owner)
    if isinstance(kernel, torch.nn.Module):
        return kernel.forward
    is_gpu_modes = getattr(kernel, "__name__", "") == "custom_kernel"
    if is_gpu_modes and len(inspect.signature(kernel).parameters) == 1:
        return lambda *data: kernel(data)  # GPU MODE's problems pass one tuple
    return kernel


def _applying(function: Any) -> Callable[..., object]:
    parameters = list(inspect.signature(function.forward).parameters.values())
    takes_context = function.setup_context is torch.autograd.Function.setup_context
    signature = inspect.Signature(parameters[1:] if takes_context else parameters)

    def apply(*positional: Any, **keywords: Any) -> object:
        bound = signature.bind(*positional, **keywords)
        bound.apply_defaults()
        return function.apply(*bound.args)

    vars(apply).update(__signature__=signature, __wrapped__=function.forward)
    return apply


def tensor_over(array: Any) -> torch.Tensor:
    """It goes by its bytes, since the two libraries share no name for bfloat16."""
    dtype = getattr(torch, array.dtype.name, None)
    if dtype is None:
        raise TypeError(f"PyTorch has no {array.dtype.name}")
    return torch.as_tensor(array.view(np.uint8), device="cuda").view(dtype)


def require_as_declared(returned: object, outputs: Sequence[Tensor], launcher: Any) -> None:
    """Refuse results whose values might pass, but which a caller could not use as they are."""
    members: list[Any] = members_of(returned)
    for member, output in zip(members, outputs, strict=False):
        is_tensor = isinstance(member, torch.Tensor)
        is_on_host = isinstance(member, np.ndarray) or (is_tensor and not member.is_cuda)
        if is_on_host and output.shape:  # a single number may be read back
            fix = "Leave it on the GPU, as the inputs are."
            raise KernelError(
                f"it returned {output.name} on the CPU", fix, _site(launcher), "wrong"
            )
        if not (is_tensor and output.is_float and member.is_floating_point()):
            continue
        # A narrower one is judged by its values, since a course's tolerance may allow it.
        if member.element_size() > dtype_named(output.dtype).itemsize:
            message = f"it returned {output.name} in {member.dtype}, not {output.dtype}"
            raise KernelError(message, f"Allocate it as {output.dtype}.", _site(launcher), "wrong")


def _site(function: Any) -> Site:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Site(code.co_filename, code.co_firstlineno) if code else Site("", 0)


def arrays_of(returned: object, from_device: Callable[[torch.Tensor], object]) -> list[object]:
    """Return what a launcher returned, with arrays in place of its tensors."""

    def array_of(member: Any) -> object:
        if not isinstance(member, torch.Tensor):
            return member
        return from_device(member) if member.is_cuda else on_host(member)

    return [array_of(member) for member in members_of(returned)]


def on_host(tensor: torch.Tensor) -> np.ndarray:
    data = tensor.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
    return data.view(dtype_named(str(tensor.dtype).removeprefix("torch."))).reshape(tensor.shape)
