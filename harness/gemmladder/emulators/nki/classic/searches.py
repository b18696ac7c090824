"""The Vector engine's searches, which find and remove the eight largest of each partition."""

import math
from typing import Any

import numpy as np

from ..sites import not_emulated
from ..trace import Access
from . import emit, operands
from .allocation import as_dtype
from .builder import api, fail
from .tensors import Tensor

FOUND = 8
MOST_SEARCHED = 16384  # elements in a partition


@api
def max8(*, src: Tensor, mask: Any = None, dtype: Any = None) -> Tensor:
    searched = _searched("max8", src, mask)
    shape = (searched.shape[0], FOUND)
    return _pick("max8", "largest_eight", [searched], shape, src.dtype if dtype is None else dtype)


@api
def nc_find_index8(*, data: Tensor, vals: Tensor, mask: Any = None, dtype: Any = None) -> Tensor:
    call = "nc_find_index8"
    searched = _searched(call, data, mask)
    kind = as_dtype(np.uint32 if dtype is None else dtype)
    if kind not in (np.uint16, np.uint32):
        fail(f"{call} gives uint16 or uint32, not {kind}", "Leave out dtype, and cast afterwards.")
    sources = [searched, _wanted(call, vals, searched)]
    shape = (searched.shape[0], FOUND)
    return _pick(call, "find", sources, shape, kind, missing=np.iinfo(kind).max, backwards=False)


@api
def nc_match_replace8(
    *, data: Tensor, vals: Tensor, imm: float, dst_idx: Any = None, mask: Any = None,
    dtype: Any = None,
) -> Tensor:  # fmt: skip
    call = "nc_match_replace8"
    if dst_idx is not None:
        not_emulated(f"{call} with dst_idx")
    searched = _searched(call, data, mask)
    sources = [searched, _wanted(call, vals, searched)]
    kind = data.dtype if dtype is None else dtype
    return _pick(call, "replace", sources, searched.shape, kind, by=float(imm))


def _searched(call: str, data: Tensor, mask: Any) -> Access:
    given = operands.tile(data, "data", call)
    given = given.masked(operands.condition(mask, given.shape))
    if given.mask and given.mask.axes - {0}:
        not_emulated(f"{call} with a mask along a free axis")
    size = math.prod(given.shape[1:])
    if not FOUND <= size <= MOST_SEARCHED:
        fail(
            f"{call} searches {FOUND} to {MOST_SEARCHED} elements in each partition, not {size}",
            "Pad the tile, or search it in pieces.",
        )
    return given


def _wanted(call: str, vals: Tensor, searched: Access) -> Access:
    given = operands.tile(vals, "vals", call)
    operands.require_same_partitions(call, searched.shape, given.shape)
    if math.prod(given.shape[1:]) != FOUND:
        fail(
            f"{call} takes {FOUND} values for each partition, but vals is {given.shape}",
            "Pass it the result of max8.",
        )
    return given


def _pick(
    call: str, how: str, sources: list[Access], shape: tuple[int, ...], dtype: Any, **settings: Any
) -> Tensor:
    active = operands.carried_over(sources[0].mask, {0: 0}, shape)
    return emit.produce(call, "pick", sources, shape, dtype, active, pick=how, settings=settings)
