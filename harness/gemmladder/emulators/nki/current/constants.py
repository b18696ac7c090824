"""The API's dtypes, memories and enumerations."""

import enum
import inspect
from typing import Any

import numpy as np

from .. import dtypes
from ..sites import not_emulated
from .errors import fail

# A dtype is its name.
DTYPES = {dtype.name: dtype for dtype in dtypes.FLOATS + dtypes.INTEGERS}
DTYPES["tfloat32"] = DTYPES.pop(dtypes.TFLOAT32.name)
TRN3_DTYPES = (
    "float8_e4m3fn", "float8_e4m3fn_x4", "float8_e5m2_x4", "float4_e2m1fn_x4", "float8_e8m0fnu",
)  # fmt: skip
NAMES = {dtype: name for name, dtype in DTYPES.items()}  # NumPy is slow to work a name out


def as_dtype(dtype: Any) -> np.dtype:
    if isinstance(dtype, str) and dtype in DTYPES:
        return DTYPES[dtype]
    is_numpy = isinstance(dtype, np.dtype | type)
    name = np.dtype(dtype).name if is_numpy else str(dtype).removeprefix("torch.")
    if name == "int64":
        not_emulated("tensors and scalars of int64")
    if name in TRN3_DTYPES:
        fail(f"{name} is not supported on this target", "Before Trn3, use float8_e4m3 or e5m2.")
    if name not in DTYPES:
        fail(f"NeuronCores have no dtype {name}", "Use one such as nl.float32 or nl.int32.")
    return DTYPES[name]


class MemoryRegion(enum.Enum):
    sbuf = "sbuf"
    psum = "psum"
    private_hbm = "private_hbm"
    shared_hbm = "shared_hbm"


SBUF, PSUM, PRIVATE_HBM, SHARED_HBM = MemoryRegion
ON_CHIP, HBM = (SBUF, PSUM), (SHARED_HBM, PRIVATE_HBM)


class engine(enum.Enum):
    unknown = 0
    tensor = 1
    scalar = 2
    gpsimd = 3
    dma = 4
    vector = 5
    sync = 6


class reduce_cmd(enum.Enum):
    idle = 0
    reset = 1
    reduce = 2
    reset_reduce = 3
    load_reduce = 4


class dge_mode(enum.Enum):
    unknown = 0
    swdge = 1
    hwdge = 2
    none = 3


class oob_mode(enum.Enum):
    error = 0
    skip = 1


class matmul_perf_mode(enum.Enum):
    none = "none"
    double_row = "double_row"


class dma_engine(enum.Enum):
    dma = 1
    gpsimd_dma = 2


class nc_version(enum.IntEnum):
    gen2 = 2
    gen3 = 3
    gen4 = 4


class NKIObject:
    """The base of a class whose instances a kernel uses.

    AWS's language guide makes each a dataclass, with or without the decorator, in which a field
    that has no default and is not given is None.
    """

    def __init__(self, *values: Any, **attributes: Any) -> None:
        fields = list(inspect.get_annotations(type(self)))
        if len(values) > len(fields):
            name = type(self).__name__
            raise TypeError(f"{name} has {len(fields)} fields, but was given {len(values)} values")
        vars(self).update(zip(fields, values, strict=False), **attributes)
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __init_subclass__(cls) -> None:
        """To the real compiler a dataclass's `size = None` is a field, with no annotation."""
        if not inspect.get_annotations(cls):
            cls.__annotations__ = {
                name: object
                for name, value in vars(cls).items()
                if value is None and not name.startswith("_")
            }
        for name in inspect.get_annotations(cls):
            if not hasattr(cls, name):
                setattr(cls, name, None)
