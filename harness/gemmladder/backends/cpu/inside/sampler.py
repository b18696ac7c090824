"""A sampling profiler: a timer signal records which instruction is running.

Compiled code often holds a vector loop that never runs, so reading the assembly is not enough.
"""

import ctypes
import os
import platform
import signal
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

INTERVAL = 0.001
CAPACITY = 2**16
PAGE = 4096

# The 8-byte words to follow from a handler's `ucontext_t` to the program counter.
_PATH_TO_PC = {
    ("linux", "x86_64"): (21,),
    ("linux", "aarch64"): (55,),
    ("darwin", "x86_64"): (6, 18),
    ("darwin", "arm64"): (6, 34),
}


class _SymbolInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), ("base", ctypes.c_void_p), ("rest", ctypes.c_void_p * 2))


def sample(run: Callable[[], object], seconds: float) -> dict[str, Any]:
    """Samples by address, with the library of each and the pages of code around them."""
    path = _PATH_TO_PC.get((sys.platform, platform.machine()))
    addresses = Counter(_record(run, seconds, path) if path else [])
    pages = {address // PAGE + step for address in addresses for step in (-1, 0, 1)}
    samples = [(address, count, library_at(address)[0]) for address, count in addresses.items()]
    return {
        "samples": samples,
        "pages": {page * PAGE: code.hex() for page in pages if (code := _read_page(page * PAGE))},
    }


def _record(run: Callable[[], object], seconds: float, path: tuple[int, ...]) -> list[int]:
    log = np.zeros(1 + CAPACITY, np.uint64)  # the count, then the addresses
    engine = _compile_handler(log.ctypes.data, path)
    _install(engine.get_function_address("handler"))
    deadline = time.monotonic() + seconds
    signal.setitimer(signal.ITIMER_PROF, INTERVAL, INTERVAL)
    try:
        while time.monotonic() < deadline:
            run()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, signal.SIG_IGN)
    return log[1 : 1 + min(int(log[0]), CAPACITY)].tolist()


def _compile_handler(log_address: int, path: tuple[int, ...]) -> Any:
    """Python's own handlers run only once the kernel has returned, so this one is native."""
    from llvmlite import binding, ir

    word = ir.IntType(64)
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [ir.IntType(32), word, word])
    handler = ir.Function(module, signature, "handler")
    builder = ir.IRBuilder(handler.append_basic_block())

    def slot(address: ir.Value, index: ir.Value) -> ir.Value:
        return builder.gep(builder.inttoptr(address, word.as_pointer()), [index])

    value = handler.args[2]
    for index in path:
        value = builder.load(slot(value, word(index)))
    count = builder.atomic_rmw("add", slot(word(log_address), word(0)), word(1), "monotonic")
    builder.store(value, slot(word(log_address + 8), builder.urem(count, word(CAPACITY))))
    builder.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
    engine.finalize_object()
    return engine


def _install(handler: int) -> None:
    # `struct sigaction`, with SA_SIGINFO | SA_RESTART.
    if sys.platform == "darwin":
        action = struct.pack("Q4xi", handler, 0x40 | 0x2)
    else:
        action = struct.pack("Q128xi12x", handler, 0x4 | 0x10000000)
    ctypes.CDLL(None).sigaction(signal.SIGPROF, action, None)


def library_at(address: int) -> tuple[str, int]:
    """Return the library's name and its base. The name is empty for code compiled at run time."""
    info = _SymbolInfo()
    found = ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    return (Path(os.fsdecode(info.file)).name, info.base) if found else ("", 0)


def _read_page(address: int) -> bytes:
    """Through a pipe, so that an unreadable page is an error and not a crash."""
    reader, writer = os.pipe()
    try:
        return os.read(reader, os.write(writer, (ctypes.c_char * PAGE).from_address(address)))
    except (OSError, OverflowError):
        return b""
    finally:
        os.close(reader)
        os.close(writer)
