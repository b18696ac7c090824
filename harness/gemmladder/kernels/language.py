"""What the engine needs to know about a kernel's code, whatever it is written in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gemmladder.calls import Binding, Call
from gemmladder.errors import HarnessError
from gemmladder.kernels.signature import bind
from gemmladder.operations.numbers import Numbers
from gemmladder.results.outcomes import Failure
from gemmladder.results.records import Parameters
from gemmladder.worker.loading import Origin
from gemmladder.worker.protocol import Signature


class Loading(NamedTuple):
    """The worker calls `loader(payload, **source)`, which returns the kernel as a callable."""

    loader: str
    source: dict[str, Any]
    payload: bytes = b""


class Language(ABC):
    """An instance is one file, or one function, in that language."""

    name: str
    path: Path
    origin: Origin
    family = "python"  # for advice

    @abstractmethod
    def loading(self, function: str, parameters: Parameters) -> Loading: ...

    @abstractmethod
    def digest(self) -> str:
        """Of everything that it is made from, as that is now."""

    @abstractmethod
    def imports(self) -> Collection[str]:
        """The libraries that it uses, which choose its track."""

    @abstractmethod
    def identifiers(self) -> Collection[str]:
        """Every name that it or its helpers mention."""

    def identifiers_from(self, function: str) -> Collection[str]:
        """The same, leaving out what only functions that this one never calls mention."""
        return self.identifiers()

    @abstractmethod
    def numbers(self) -> Numbers: ...

    @abstractmethod
    def functions(self) -> Collection[str]: ...

    @abstractmethod
    def constant(self, name: str) -> Any:
        """What it declares under this name, or None."""

    @abstractmethod
    def idea(self) -> str:
        """Its author's opening words."""

    def bind(self, function: str, call: Call, signature: Signature | None) -> Binding:
        """Fit the call to the function. `signature` is that of the callable that was loaded."""
        return bind(function, call, signature, must_return=False)

    def kernels(
        self, example: Callable[[str], Call], function: str | None
    ) -> "list[tuple[Language, str]]":
        """Return each function that takes the `example` call in its dtype, or the named one.

        A language in which the track, or the operation, names the function returns none.
        """
        return []

    def function_for(self, operation: str) -> str:
        """Return the function that computes an operation, where none was named."""
        return operation

    def title(self, function: str) -> str:
        """The name of the kernel that is this function."""
        return self.name

    def listing(self, function: str) -> dict[str, str]:
        """Its own source by file name, for the report."""
        return {}

    def build(self) -> str:
        """The compiler and its flags, if there are any."""
        return ""

    def notes(self) -> Sequence[str]:
        """What a check should say of its file, whatever the verdict."""
        return ()

    def build_note(self) -> str:
        """Where its flags came from, if that may be a surprise."""
        return ""

    def files_built(self) -> dict[str, str]:
        """The digest of each file that its compiler has read outside the worker, as it was then."""
        return {}

    def with_flags(self, flags: str) -> "Language":
        raise HarnessError("--flags is for C, C++ and CUDA files")

    def for_chip(self, arch: str, is_emulated: bool) -> "Language":
        """As it is built for that GPU, if it is built outside the worker."""
        return self

    def device_code(self, function: str) -> bytes:
        """What the emulator needs of such a build, besides what `loading` gives."""
        return b""

    def explain(self, failure: Failure) -> Failure:
        """Put the advice for a failure that has no line in the language's own terms."""
        return failure

    def sweep(self) -> dict[str, list]:
        """The values to try for each of its constants."""
        return {}

    def is_unwritten(self, function: str) -> bool:
        return False
