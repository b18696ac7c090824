"""What the harness can ask of every worker. Each backend adds requests in a protocol of its own.

A request names one of these methods, so both ends are checked against one signature. Its arguments
are pickled. The worker runs foreign code, so its reply is JSON, which the harness validates against
the method's return type.
"""

from abc import ABC, abstractmethod
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field

from gemmladder.calls import Binding
from gemmladder.worker.loading import Origin

Seconds = Annotated[float, Field(allow_inf_nan=False)]
Place = tuple[str, int, str]  # a file, a line in it, and "line" or "branch"


class Parameter(NamedTuple):
    name: str
    kind: int  # as `inspect` numbers them
    default: str | None  # the name of its type


class Signature(BaseModel):
    """A Python kernel's parameters, and where it is defined."""

    parameters: list[Parameter]
    file: str | None
    line: int | None
    returns: bool = True  # false if its code returns nothing but None


class Value(NamedTuple):
    """Something that a kernel returned."""

    type: str  # an array's dtype, or else the name of its class
    shape: tuple[int, ...] | None = None  # None unless it is an array or a number
    is_exact: bool = True  # false if the output's dtype is integral and could not hold it

    def __str__(self) -> str:
        return self.type if self.shape is None else f"{self.type} of shape {self.shape}"


class Reply(BaseModel):
    """What came of one call. Its tensors are in the mailbox."""

    returned: list[Value]  # the members of a tuple, or else the one value
    strays: dict[str, tuple[int, int]] = {}  # elements written before and after each tensor
    warnings: list[str] = []
    instructions: int = 0  # that it traced
    may_use_tf32: bool = True  # False where an emulator saw that no launch rounds to TF32


class Requests(ABC):
    @abstractmethod
    def load(
        self, loader: str, origin: Origin, size: int, source: dict[str, Any]
    ) -> Signature | None:
        """Load the kernel. The mailbox holds `size` bytes for its language's loader."""

    @abstractmethod
    def call(self, binding: Binding, guard: int, threads: int) -> Reply:
        """Call it on the inputs in the mailbox, with `guard` bytes watched around each tensor.

        The mailbox then holds all of the call's tensors, as the kernel left them.
        """
