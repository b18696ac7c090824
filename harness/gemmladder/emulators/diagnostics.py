"""What an emulator has to say about a kernel, and where in its source."""

import linecache
from pathlib import Path
from typing import NamedTuple


class Site(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{Path(self.file).name}, line {self.line}"

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()


class Diagnostic(NamedTuple):
    message: str
    fix: str
    site: Site

    def __str__(self) -> str:
        lines = (f"{self.site}: {self.message}", f"      {self.site.source}", f"  {self.fix}")
        return "\n".join(line for line in lines if line.strip())


class KernelError(Exception):
    """A fault in the kernel."""

    kind = "compile"

    def __init__(self, message: str, fix: str, site: Site, kind: str | None = None) -> None:
        self.kind = kind or self.kind
        self.diagnostic = Diagnostic(message, fix, site)
        super().__init__(str(self.diagnostic))


class UndefinedOutput(KernelError):
    kind = "undefined"


class CarriedDependency(KernelError):
    kind = "dependency"


class OverlappingAllocation(KernelError):
    kind = "overlap"


class NotEmulated(BaseException):
    """A gap in the emulator. It is no `Exception`, so a script cannot take it for a failure."""

    def __init__(self, what: str, site: Site) -> None:
        super().__init__(
            f"{site}: the emulator does not implement {what}. The kernel may well be valid"
        )
