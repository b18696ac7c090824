"""What a worker can do with a GPU kernel, whichever `cupy` it finds."""

import pickle
from typing import Any

from gemmladder.backends.cuda.protocol import GpuRequests
from gemmladder.calls import Binding, Tensor, dtype_named
from gemmladder.emulators.cuda.ptx import device_code
from gemmladder.worker import service
from gemmladder.worker.mailbox import Mailbox
from gemmladder.worker.tensors import Arrays, members_of

Operands = dict[str, Any]  # arrays on the device, by tensor name


class GpuService(service.Service, GpuRequests):
    def __init__(self, mailbox: Mailbox) -> None:
        import cupy

        super().__init__(mailbox)
        self.cupy = cupy
        self._layout: list[Tensor] = []
        self._operands: Operands = {}
        self._torch: Any = None  # the adapter, if the kernel takes PyTorch tensors
        self._tensors_over: dict[str, tuple[Any, Any]] = {}  # each operand, and its tensor

    def use_torch(self, uses_torch: bool) -> None:
        self._torch = None
        if uses_torch:
            from gemmladder.backends.cuda import torch_arrays

            torch_arrays.require_cuda()
            self._torch = torch_arrays

    def adapted(self, kernel: Any) -> Any:
        return self._torch.launcher_of(kernel) if self._torch else kernel

    def take_device_code(self, size: int) -> None:
        device_code.supplied.update(pickle.loads(self.mailbox.read_bytes(size)))

    def run(self, binding: Binding, arrays: Arrays) -> object:
        operands = self.upload(binding, arrays)
        returned = self.invoke(binding, operands)
        for name, operand in operands.items():
            arrays[name][...] = operand.get()
        return self.on_host(returned)

    def invoke(self, binding: Binding, operands: Operands) -> object:
        positional, keywords = self.arguments(binding, operands)
        returned = self.kernel(*positional, **keywords)
        self.cupy.cuda.Device().synchronize()
        if self._torch:
            self._torch.require_as_declared(returned, binding.returned, self.kernel)
        return self.as_arrays(returned)

    def arguments(self, binding: Binding, operands: Operands) -> tuple[list[Any], dict[str, Any]]:
        if not self._torch:
            return binding.values(operands)
        for name, operand in operands.items():
            if self._tensors_over.get(name, (None,))[0] is not operand:
                self._tensors_over[name] = operand, self._torch.tensor_over(operand)
        return binding.values({name: self._tensors_over[name][1] for name in operands})

    def as_arrays(self, returned: object) -> object:
        return self._torch.arrays_of(returned, self.array_of) if self._torch else returned

    def array_of(self, tensor: Any) -> object:
        """Return a CuPy or NumPy array with the values of a tensor that is on the device."""
        return self._torch.on_host(tensor)

    def on_host(self, returned: object) -> list[object]:
        members: list[Any] = members_of(returned)
        return [one.get() if isinstance(one, self.cupy.ndarray) else one for one in members]

    def upload(self, binding: Binding, arrays: Arrays) -> Operands:
        operands = self.operands(binding.call.tensors)
        for name, operand in operands.items():
            operand.set(arrays[name])
        self.cupy.cuda.Device().synchronize()  # the kernel may use a stream that waits for no other
        return operands

    def operands(self, tensors: list[Tensor]) -> Operands:
        """Calls at one shape share their arrays, which exposes a cache keyed on identity."""
        if tensors != self._layout:
            self._layout = []
            self._operands = {}  # the old ones are freed first
            self._tensors_over = {}
            for tensor in tensors:
                dtype = dtype_named(tensor.dtype)
                self._operands[tensor.name] = self.cupy.empty(tensor.array_shape, dtype)
            self._layout = tensors
        return self._operands
