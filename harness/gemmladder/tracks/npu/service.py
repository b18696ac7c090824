"""What a worker can do with an NKI kernel. Arrays cross the mailbox as float32."""

import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gemmladder.emulators.diagnostics import Diagnostic
from gemmladder.emulators.nki import stand_in, transport
from gemmladder.emulators.nki.chips import CHIPS
from gemmladder.emulators.nki.session import session
from gemmladder.emulators.nki.trace import Program
from gemmladder.problems.conv2d.cases import ConvShape, dtype_named
from gemmladder.runner.loading import load_function
from gemmladder.runner.mailbox import Mailbox

PERCENTILES = (1, 50, 99)


class Service:
    def __init__(self, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self.kernel: Callable[..., Any]
        self.backend, self.pools = "", False
        self.warnings: list[Diagnostic] = []

    def load(
        self, path: str, function: str, parameters: dict[str, Any], backend: str, chip: str
    ) -> bool:
        """Does the kernel take a `pool_size`?"""
        if backend == "emulator":
            stand_in.install()
            session.chip, session.on_warning = CHIPS[chip], self.warnings.append
        self.backend, self.kernel = backend, load_function(Path(path), function, parameters)
        try:
            named = inspect.signature(self.kernel).parameters
        except (TypeError, ValueError):
            named = {}  # type: ignore[assignment]
        self.pools = "pool_size" in named or function == "fused_conv2d_maxpool"
        return self.pools

    def launch(self, shape: list[int], dtype: str, compile_only: bool) -> dict[str, Any]:
        """One call on the operands in the mailbox, which then gets the output."""
        conv = ConvShape(*shape)
        kind = dtype_named(dtype)
        operands = [np.zeros(size, kind if compile_only else np.float32) for size in conv.operands]
        if not compile_only:
            self.mailbox.read(0, *operands)
            operands = [operand.astype(kind, copy=False) for operand in operands]
        session.compile_only, session.instructions = compile_only, 0
        output = self._call(operands, {"pool_size": conv.pool} if self.pools else {})
        is_array = isinstance(output, np.ndarray)
        if is_array and not compile_only and output.shape == conv.output:
            self.mailbox.write(0, output.astype(np.float32, copy=False))
        return {
            "type": str(output.dtype) if is_array else type(output).__name__,
            "shape": output.shape if is_array else None,
            "instructions": session.instructions,
            "warnings": [f"{w.site}: {w.message}. {w.fix}".strip() for w in self.warnings],
        }

    def trace(self, arguments: list[list[Any]]) -> int:
        """Put the traces of one call in the mailbox. How many bytes are they?"""
        programs: list[Program] = []
        session.compile_only, session.on_compile = True, programs.append
        try:
            _call_on_zeros(self.kernel, arguments)
        finally:
            session.on_compile = lambda program: None
        data = transport.to_bytes(programs)
        self.mailbox.write(0, np.frombuffer(data, np.uint8))
        return len(data)

    def benchmark(
        self, arguments: list[list[Any]], neff: str, disable_dge: bool
    ) -> dict[str, float]:
        """As the courses do it, with the real SDK."""
        from neuronxcc import nki

        flags = {"additional_compile_opt": "--disable-dge"} if disable_dge else {}
        home, path = Path.cwd(), Path(neff)
        os.chdir(path.parent)  # the SDK takes a name, and saves to the current folder
        try:
            timed = nki.benchmark(warmup=5, iters=20, save_neff_name=path.name, **flags)(
                self.kernel
            )
            _call_on_zeros(timed, arguments)
        finally:
            os.chdir(home)
        latency = timed.benchmark_result.nc_latency
        return {f"p{n}": float(latency.get_latency_percentile(n)) for n in PERCENTILES}

    def _call(self, operands: list[np.ndarray], options: dict[str, int]) -> Any:
        if self.backend == "simulator":
            from neuronxcc import nki

            return nki.simulate_kernel(self.kernel, *operands, **options)
        if self.backend == "torch":
            import torch
            from torch_xla.core import xla_model

            dtype, device = operands[0].dtype, xla_model.xla_device()
            tensors = (torch.from_numpy(operand.astype(np.float32)) for operand in operands)
            moved = [tensor.to(getattr(torch, dtype.name)).to(device) for tensor in tensors]
            output = self.kernel(*moved, **options).cpu()  # fetching it runs the kernel
            return (
                output.float().numpy().astype(dtype_named(str(output.dtype).removeprefix("torch.")))
            )
        return self.kernel(*operands, **options)


def _call_on_zeros(kernel: Callable[..., Any], arguments: list[list[Any]]) -> None:
    values = [
        (keyword, np.zeros(shape, dtype_named(value)) if shape else value)
        for keyword, shape, value in arguments
    ]
    kernel(*(value for name, value in values if not name), **{n: v for n, v in values if n})
