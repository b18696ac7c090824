"""`nki.compiler`: settings for the real compiler. None changes what a kernel computes."""

import enum
from typing import Any

from .constants import NKIObject

__all__ = [
    "AddressRotation", "Allocation", "AllocationMode", "CompileConfig", "OptLevel",
    "SchedulingHeuristic", "SpecializationConfig",
]  # fmt: skip


class AddressRotation(enum.Enum):
    AUTO = "auto"
    ENABLE = "enable"
    DISABLE = "disable"


class Allocation(enum.Enum):
    LINEAR = "linear"
    COLORING = "coloring"


class _AnyMember:
    """An enumeration whose members are not all known, so that any name in capitals is one."""

    def __getattr__(self, name: str) -> str:
        if not name.isupper():
            raise AttributeError(name)
        return name


AllocationMode = _AnyMember()
OptLevel = _AnyMember()
SchedulingHeuristic = _AnyMember()


class CompileConfig(NKIObject):
    def __getattr__(self, option: str) -> Any:
        """An option that was not set is left to the compiler."""
        if option.startswith("_"):
            raise AttributeError(option)
        return None


class SpecializationConfig(NKIObject):
    pass
