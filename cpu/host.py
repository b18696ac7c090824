"""What the host offers: its caches, memory that a thread keeps between calls, and a lock."""

import ctypes
import mmap
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numba import carray, types
from numba.extending import intrinsic, register_jitable
from packing import ceil_div, uncounted

HUGE_PAGE = 2**21
_USE_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)


def _cache_bytes(level: int, usual: int) -> int:
    if sys.platform == "darwin":
        name = ("hw.l1dcachesize", "hw.l2cachesize", "hw.l3cachesize")[level - 1]
        size = subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True).stdout
        return int(size or 0) or usual
    for index in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        try:
            found, kind, text = ((index / name).read_text() for name in ("level", "type", "size"))
            if int(found) == level and kind.strip() != "Instruction":
                return int(text.strip().removesuffix("K")) * 1024 or usual
        except (OSError, ValueError):
            continue
    return usual


L1, L2, L3 = (_cache_bytes(*cache) for cache in ((1, 2**15), (2, 2**19), (3, 2**23)))

# Without reference counts a function cannot return a new view. These have no owner to count.
makes_view = register_jitable(_nrt=True)

_libc, _WORD = ctypes.CDLL(None), ctypes.c_ssize_t


def _c_function(name: str, result: Any, arguments: int) -> Any:
    return ctypes.CFUNCTYPE(result, *[_WORD] * arguments)((name, _libc))


_allocate, _advise = _c_function("aligned_alloc", _WORD, 2), _c_function("madvise", ctypes.c_int, 3)
_get = _c_function("pthread_getspecific", _WORD, 1)
_set = _c_function("pthread_setspecific", ctypes.c_int, 2)
_try_lock = _c_function("pthread_mutex_trylock", ctypes.c_int, 1)
_unlock = _c_function("pthread_mutex_unlock", ctypes.c_int, 1)

_key, _mutex = ctypes.c_ulong(), ctypes.create_string_buffer(128)
_libc.pthread_key_create(ctypes.byref(_key), _libc.free)  # a thread's memory ends with it
_libc.pthread_mutex_init(_mutex, None)
_KEY, _MUTEX = _key.value, ctypes.addressof(_mutex)


@intrinsic
def _floats_at(typing_context: Any, address: Any) -> Any:
    pointer = types.CPointer(types.float32)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(pointer))

    return pointer(types.intp), generate


@uncounted
def own_floats(count: int) -> int:
    """The address of this thread's memory. Always ask for the same count."""
    address = _get(_KEY)
    if not address:
        size = ceil_div(4 * count, HUGE_PAGE) * HUGE_PAGE
        address = _allocate(HUGE_PAGE, size)
        # Small pages lie scattered, so a tile that fits in L2 would still collide there.
        _advise(address, size, _USE_HUGE_PAGES)
        _set(_KEY, address)
    return address


@makes_view
def array_at(address: int, shape: tuple[int, ...]) -> np.ndarray:
    return carray(_floats_at(address), shape)


@uncounted
def claim_threads() -> bool:
    """One call at a time gets Numba's threads, whose simplest pool aborts if two share it."""
    return _try_lock(_MUTEX) == 0


@uncounted
def release_threads() -> None:
    _unlock(_MUTEX)
