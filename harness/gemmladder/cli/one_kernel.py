"""`check`, `bench` and `profile`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gemmladder import defaults
from gemmladder.cli.command import Command
from gemmladder.engine.requests import Request
from gemmladder.errors import HarnessError
from gemmladder.files import write_atomically
from gemmladder.kernels.kernel import code_at
from gemmladder.report.comparison import Results
from gemmladder.results.records import KernelRecord


@dataclass(kw_only=True)
class KernelCommand(Command):
    files: Sequence[Path]
    function: str | None
    reference: str | None
    shapes: Sequence[str] | None
    dtype: str | None = None
    inputs: Sequence[str] | None = None
    out: Path = defaults.OUT
    html: Path | None = None
    budget: float = defaults.BENCH_BUDGET

    def check(self) -> int:
        with self._page_for_errors():
            return self._finish(self._request("Checking").check())

    def bench(self) -> int:
        request = self._request("Timing")
        is_profiled = self.inputs and request.on.mixes_dtypes and len(self.files) == 1
        return self._finish([request.profile()] if is_profiled else request.bench())

    def profile(self) -> int:
        with self._page_for_errors():
            return self._finish([self._request("Profiling").profile()])

    @contextmanager
    def _page_for_errors(self) -> Iterator[None]:
        """A run that ends with no verdict must not leave an earlier one on the page."""
        if self.html and Path(self.html).suffix.lower() not in (".html", ".htm"):
            raise HarnessError(f"--html would replace {self.html}: name a file that ends in .html")
        try:
            yield
        except HarnessError as error:
            if self.html and Path(self.html).is_file():
                from gemmladder.report.pictures import as_error_page

                write_atomically(Path(self.html), as_error_page(str(error)))
            raise

    def _request(self, doing: str) -> Request:
        codes = [code_at(Path(file), self.compiler_flags) for file in self.files]
        self.display.hint_at_wait(f"{doing} {', '.join(map(str, self.files))} ...")
        request = Request(
            codes=codes,
            options=self.options,
            track=self.track,
            function=self.function,
            reference=self.reference,
            terms=self.terms,
            shapes=self.shapes or (),
            inputs=self.inputs or (),
            dtype=self.dtype,
            threads=self.threads,
            budget=self.budget,
            out=Path(self.out),
        )
        for name in sorted(request.unused):
            flag = "--" + name.replace("_", "-")
            self.display.warn(f"{flag} has no effect on the {request.on.name} track")
        return request

    def _finish(self, records: list[KernelRecord]) -> int:
        self.display.results(results := Results(records))
        if self.html:
            from gemmladder.report.pictures import as_page

            write_atomically(Path(self.html), as_page(records))
            self.display.say(f"Wrote {self.html}.", "dim")
        self.display.document(results.as_json())
        return int(any(record.failure for record in records))
