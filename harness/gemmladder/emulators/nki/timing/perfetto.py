"""A schedule in the Trace Event format, which ui.perfetto.dev opens."""

import json
from functools import cache

import numpy as np

from ...diagnostics import Site
from .constants import Engine
from .estimate import Estimate
from .scheduling import NO_ENGINE

MAX_EVENTS = 500_000  # about 100 MB. Of a longer run, the start is kept


def trace_events(estimate: Estimate, title: str) -> bytes:
    def named(kind: str, thread: int, name: str) -> str:
        return json.dumps(
            {"ph": "M", "name": kind, "pid": 1, "tid": thread, "args": {"name": name}}
        )

    @cache
    def label(name: str, site: Site) -> str:
        place = {"file": site.file, "line": site.line, "source": site.source}
        return json.dumps({"name": f"{name} ({site})", "args": place})[1:]

    events = [named("process_name", 0, f"{title} (modelled)")]
    events += [named("thread_name", engine + 1, engine.name) for engine in Engine]
    nodes = np.flatnonzero(estimate.engine != NO_ENGINE)
    nodes = nodes[np.argsort(estimate.start[nodes], kind="stable")][:MAX_EVENTS]
    # Whole nanoseconds, so that rounding cannot make neighbours overlap.
    starts = np.rint(1e3 * (estimate.start[nodes] + estimate.constants.launch_us))
    lengths = np.maximum(np.floor(1e3 * estimate.duration[nodes]) - 1, 0)
    for node, start, length in zip(nodes.tolist(), starts.tolist(), lengths.tolist(), strict=True):
        events.append(
            f'{{"ph":"X","pid":1,"tid":{estimate.engine[node] + 1},"ts":{start / 1e3},'
            f'"dur":{length / 1e3},{label(*estimate.work.describe(node))}'
        )
    return ('{"displayTimeUnit":"ns","traceEvents":[\n' + ",\n".join(events) + "\n]}\n").encode()
