"""What `nki.benchmark` and `nki.profile` report, from the timing model."""

import sys
from typing import Any, NamedTuple

from gemmladder.units import between

from ..session import session
from ..trace import Program

_FILES = ("save_neff_name", "save_trace_name", "working_directory")


class Latency(NamedTuple):
    microseconds: float

    def get_latency_percentile(self, percentile: float) -> float:
        """The model gives one time and no spread, so this is the same for every percentile."""
        return self.microseconds


class BenchmarkResult(NamedTuple):
    nc_latency: Latency
    source: str = "modelled"


def benchmark_result(program: Program, mode: str, options: dict[str, Any]) -> BenchmarkResult:
    from ..timing.estimate import Workload, estimate
    from ..timing.intervals import interval

    session.compile(program)
    schedule = estimate(Workload([program]))
    latency = round(schedule.latency_us, 1)
    trusted = interval(schedule)
    ends = between(trusted.low_us, trusted.high_us)
    files = " No NEFF or NTFF file is written." * any(map(options.get, _FILES))
    # On stderr, since one course's harness swallows what a benchmark prints.
    print(
        f"nki.{mode}: {latency} µs, modelled for {program.chip.name} ({ends}), not "
        f"measured. Every percentile gives this figure.{files}",
        file=sys.stderr,
    )
    return BenchmarkResult(Latency(latency))
