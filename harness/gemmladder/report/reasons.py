"""Why a level is no faster than the one before, as far as the two levels' profiles show.

Nothing here knows what a level is meant to do, so it holds for anybody's kernels.
"""

import math
from collections.abc import Iterator, Sequence

from gemmladder.backends.cpu.hot_loop import BLAS, INTERPRETER
from gemmladder.report.noise import is_small
from gemmladder.report.sentences import Step, steps_among
from gemmladder.report.view import Cell, View
from gemmladder.report.words import listed
from gemmladder.results.figures import HotLoop, Layer, Sampling
from gemmladder.results.outcomes import Estimated
from gemmladder.units import duration, plural

NEAR_LIMIT = 0.75  # the share of a peak, or of the time, from which a unit is taken as the limit
RELIEVED = 0.85  # a cost has been cut if less than this share of it is left
NOTICEABLE = 0.03  # of a level's time
ONE_CORE = 1.2  # with room for the coarseness of the system's counts of CPU time
SURE = 3  # standard errors, by which two sampled shares must differ
_IDLE = "idle multiprocessors"
# The GPU model's bounds, as things that time is lost to.
_COSTS = {
    "issue": "instructions other than FMAs",
    "FMA": "FMAs",
    "FP64": "float64 arithmetic",
    "tensor cores": "the tensor cores' arithmetic",
    "shared memory": "shared memory",
    "L1": "the L1 cache",
    "L2": "the L2 cache",
    "DRAM": "DRAM",
    "latency": "waits for loads and barriers",
    "atomics": "atomics",
    "the last wave": _IDLE,
    "too few blocks": _IDLE,
    "launching": "launching",
}


def reasons(view: View, studies: Sequence[View]) -> Iterator[str]:
    """Yield a paragraph for each level of `view` that gains at none of its sizes."""
    by_levels: dict[tuple[str, str], list[Step]] = {}
    for cells in view.panels.values():
        for step in steps_among([cell for cell in cells if cell.timed]):
            if _is_to_the_next_level(view, step) and not view.original_of(step.new):
                by_levels.setdefault((step.old.kernel.name, step.new.kernel.name), []).append(step)
    for steps in by_levels.values():
        if any(step.change.verdict == "faster" for step in steps):
            continue
        # A gain that was only too unsteady to rely on has been called so, and needs no reason.
        if not any(step.change.is_unsure and step.change.speedup > 1 for step in steps):
            yield _gain_elsewhere(view, steps[0], studies) or _paragraph(view, steps)


def _is_to_the_next_level(view: View, step: Step) -> bool:
    """Whether no level between the two has a time elsewhere, and only lacks one here."""
    names = list(view.by_kernel)
    between = names[names.index(step.old.kernel.name) + 1 : names.index(step.new.kernel.name)]
    cells = [cell for name in between for cell in view.by_kernel[name]]
    return not any(cell.timed and cell.dtype == step.new.dtype for cell in cells)


def _gain_elsewhere(view: View, step: Step, studies: Sequence[View]) -> str | None:
    for other in studies:
        is_alike = (other.subject, other.conditions) == (view.subject, view.conditions)
        if not is_alike or other.plan.study not in ("scaling", "cublas"):
            continue
        for cells in other.panels.values():
            old, new = (_same_level(cell, cells) for cell in step)
            if old and new and Step(old, new).change.verdict == "faster":
                return (
                    f"{view.name(new)} beats {view.name(old)} at no size here, but it does in a "
                    f"later study, at {other.size_text(new)}."
                )
    return None


def _same_level(level: Cell, cells: Sequence[Cell]) -> Cell | None:
    return next((cell for cell in cells if cell.timed and cell.kernel == level.kernel), None)


def _paragraph(view: View, steps: list[Step]) -> str:
    """The evidence is that of the largest size that has any."""
    old = view.name(steps[0].old)
    new = view.name(steps[0].new)
    is_slower = all(step.change.verdict == "slower" for step in steps)
    sizes = listed((step.new.size for step in steps), "and" if is_slower else "or")
    verdict = "slower" if is_slower else "not clearly faster"
    opening = f"{new} is {verdict} than {old} {f'at {sizes}' if view.sizes[1:] else 'here'}."
    if _short(old) != _short(new):
        old = _short(old)
        new = _short(new)
    for step in reversed(steps):
        if evidence := " ".join(_evidence(step, steps, old, new)):
            where = view.size_text(step.new)
            if view.track.mixes_dtypes:
                where += f" in {step.new.dtype}"
            return f"{opening} At {where}, {evidence}"
    return f"{opening} This report found no cause. `gemmladder profile` says more about each."


def _short(name: str) -> str:
    """A level's number alone, once its whole name has been given."""
    first = name.split()[0]
    return first if first.removeprefix("O").isdigit() else name


def _evidence(step: Step, at_each_size: list[Step], old: str, new: str) -> Iterator[str]:
    """The first sentence follows a comma."""
    before, after = step
    if (before.dtype, after.dtype) in (("float16", "float32"), ("bfloat16", "float32")):
        yield f"{new} takes {after.dtype} operands, where {old} takes {before.dtype}."
    elif before.estimated and after.estimated:
        yield from _on_a_gpu(before.estimated, after.estimated, old, new)
    elif before.layer and after.layer:
        yield from _on_an_npu(step, old, new)
    elif reason := _in_the_samples(step, old, new) or _near_the_peak(step, old, new):
        yield reason
    elif reason := _same_loops(step, old, new):
        yield reason
        yield from _around_the_loops(step, at_each_size, old)


def _on_a_gpu(before: Estimated, after: Estimated, old: str, new: str) -> Iterator[str]:
    """Name the largest cost, and what became of it. Then name the cost that changed most."""
    was = _losses(before)
    now = _losses(after)
    largest = max(was, key=was.__getitem__)
    then, later = (_working_time(one, largest) for one in (before, after))
    if then and later:  # a unit's own time does not depend on what else it overlaps with
        yield (
            f"{old} loses most time to {largest}, which works for {duration(then)} of its "
            f"{duration(before.seconds)}, and for {duration(later)} in {new} (modelled)."
        )
    else:
        then = was[largest]
        later = now[largest]
        yield (
            f"{old} loses most time to {largest}: {duration(then)} of its "
            f"{duration(before.seconds)}, against {duration(later)} in {new} (modelled)."
        )
    is_relieved = later < RELIEVED * then
    if RELIEVED * later > then:
        yield f"So {new} makes that worse."
    elif not is_relieved:
        yield f"So {new} does not lift that limit."
    changes = {name: now[name] - was[name] for name in was if name != largest}
    grown = max(changes, key=changes.__getitem__)
    cut = min(changes, key=changes.__getitem__)
    is_set_back = is_relieved or after.seconds * RELIEVED > before.seconds
    if is_set_back and changes[grown] > NOTICEABLE * before.seconds:
        yield f"{new} loses {duration(changes[grown])} more than {old} to {grown}."
    elif not is_relieved and -changes[cut] > NOTICEABLE * before.seconds:
        share = was[cut] / before.seconds
        yield f"It loses less to {cut}, but that was only {share:.0%} of {old}'s time."


def _losses(timed: Estimated) -> dict[str, float]:
    """Return the seconds that would be saved if each cost alone were taken away."""
    losses = dict.fromkeys(_COSTS.values(), 0.0)
    for bound in timed.bounds:
        if bound.name in _COSTS:
            losses[_COSTS[bound.name]] = max(0, timed.seconds - bound.seconds_without)
    return losses


def _working_time(timed: Estimated, cost: str) -> float | None:
    """Return for how long a level of the memory hierarchy works, if the cost is one."""
    for bound in timed.bounds:
        is_memory = bound.name in ("shared memory", "L1", "L2", "DRAM")
        if is_memory and _COSTS[bound.name] == cost and bound.busy:
            return bound.busy * timed.seconds
    return None


def _on_an_npu(step: Step, old: str, new: str) -> Iterator[str]:
    before, after = (cell.layer for cell in step)
    assert before and after
    engine = _busiest(after)
    then, later = (_engine_time(layer, engine) for layer in (before, after))
    if step.change.verdict == "slower" and RELIEVED * later > then:
        yield (
            f"the {engine} engine is the busiest in {new}. It works for {duration(later)} there, "
            f"and for only {duration(then)} in {old} ({after.source})."
        )
        return
    engine = _busiest(before)
    share = before.utilisation.get(engine, 0)
    then, later = (_engine_time(layer, engine) for layer in (before, after))
    if share >= NEAR_LIMIT and later >= RELIEVED * then:
        yield (
            f"the {engine} engine is busy for {share:.0%} of {old}'s time. It works for "
            f"{duration(then)} there and for {duration(later)} in {new} ({after.source}), so "
            f"{new} does not lift that limit."
        )


def _busiest(layer: Layer) -> str:
    return max(layer.utilisation, key=layer.utilisation.__getitem__, default="")


def _engine_time(layer: Layer, engine: str) -> float:
    return layer.utilisation.get(engine, 0) * layer.duration_us / 1e6


def _samplings(step: Step) -> tuple[Sampling, Sampling] | None:
    before, after = (cell.measured and cell.measured.sampling for cell in step)
    return (before, after) if before and after else None


def _in_the_samples(step: Step, old: str, new: str) -> str | None:
    if not (samplings := _samplings(step)):
        return None
    before, after = samplings
    for place in (INTERPRETER, BLAS):
        if after.time_by_place.get(place, 0) >= NEAR_LIMIT:
            if before.time_by_place.get(place, 0) >= NEAR_LIMIT:
                return f"both spend most of their time in {place} (sampled)."
            return f"{new} spends most of its time in {place}, and {old} does not (sampled)."
    if not (before.hot_loop and after.hot_loop):
        return None
    return (
        _worse_loop(before.hot_loop, after.hot_loop, old, new)
        or _less_time_in_the_loop(before, after, old, new)
        or _idle_arithmetic(step, old, new)
    )


def _worse_loop(before: HotLoop, after: HotLoop, old: str, new: str) -> str | None:
    if after.precision == "float64" and before.precision != "float64":
        fault = f"computes in float64, where {old}'s keeps to {before.precision}"
    elif after.lanes < before.lanes:
        width = "has no SIMD" if after.lanes == 1 else f"takes {after.lanes} values at a time"
        fault = f"{width}, where {old}'s takes {before.lanes} values at a time"
    elif after.gathers and not before.gathers:
        fault = f"gathers and scatters its values one at a time, where {old}'s moves whole vectors"
        if before.lanes == 1:
            fault = f"gathers and scatters its values, so it moves them one at a time as {old} does"
    elif after.spills and not before.spills:
        fault = f"moves {plural(after.spills, 'vector')} to or from the stack, and {old}'s none"
    else:
        return None
    return f"the inner loop of {new} {fault} (counted in the machine code)."


def _less_time_in_the_loop(before: Sampling, after: Sampling, old: str, new: str) -> str | None:
    assert before.hot_loop and after.hot_loop
    was = before.hot_loop.share
    now = after.hot_loop.share
    pooled = (was * before.samples + now * after.samples) / (before.samples + after.samples)
    error = math.sqrt(pooled * (1 - pooled) * (1 / before.samples + 1 / after.samples))
    if was - now <= SURE * error:
        return None
    return (
        f"{new} spends only about {now:.0%} of its time in its inner loop, where {old} spends "
        f"{was:.0%} (sampled). The rest goes on the code around that loop."
    )


def _products(loop: HotLoop) -> int:
    return loop.fmas + loop.multiplies


def _arithmetic(loop: HotLoop) -> int:
    return _products(loop) + loop.adds


def _loads_and_stores(loop: HotLoop) -> str:
    return f"{plural(loop.loads, 'load')} and {plural(loop.stores, 'store')}"


def _moves_for_each_product(loop: HotLoop) -> float:
    return (loop.loads + loop.stores) / _products(loop)


def _idle_arithmetic(step: Step, old: str, new: str) -> str | None:
    """The level saves arithmetic and nothing else, and the arithmetic units had time to spare."""
    samplings = _samplings(step)
    timed = step.old.measured
    assert samplings and timed
    before, after = (sampling.hot_loop for sampling in samplings)
    assert before and after
    if not is_small(step.change.speedup):
        return None  # this explains a tie, and not a loss
    if step.old.kernel.operation_hash or not (timed.peak_share and timed.cores_used):
        return None  # only a GEMM's flops say how many instructions ran
    for_the_same_work = _arithmetic(before) * _products(after) / _products(before)
    saves_arithmetic = _arithmetic(after) < RELIEVED * for_the_same_work
    saves_moves = _moves_for_each_product(after) < RELIEVED * _moves_for_each_product(before)
    if before.lanes != after.lanes or saves_moves or not saves_arithmetic:
        return None
    # As if each multiplication and addition took the place of one of the peak's FMAs.
    widest = samplings[0].host_vector_bits / 32
    load = timed.peak_share * widest / before.lanes * _arithmetic(before) / _products(before)
    load *= step.old.threads / min(step.old.threads, max(1, timed.cores_used))
    if load >= NEAR_LIMIT:
        return None
    return (
        f"the inner loop of {new} has {plural(_arithmetic(after), 'arithmetic instruction')} "
        f"where {old}'s takes {for_the_same_work:.3g} for the same work, but it saves none of the "
        f"loads and stores, of which it makes {after.loads + after.stores} (counted in the machine "
        f"code). At its measured speed, {old} kept the arithmetic units busy for about "
        f"{load:.0%} of the time at most. So arithmetic was not its limit, and saving some gains "
        "little."
    )


def _near_the_peak(step: Step, old: str, new: str) -> str | None:
    timed = step.old.measured
    if not timed or step.change.verdict == "slower":
        return None
    if timed.bandwidth_share and NEAR_LIMIT <= timed.bandwidth_share <= 1 / NEAR_LIMIT:
        return (
            f"{old} already moves its operands at {timed.bandwidth_share:.0%} of the memory "
            f"bandwidth ({timed.source}), which leaves {new} little to gain."
        )
    if timed.peak_share and NEAR_LIMIT <= timed.peak_share <= 1:
        left = "little to gain"
        if step.new.does_fewer_flops:
            left += " but the multiplications that it saves"
        return (
            f"{old} already runs at {timed.peak_share:.0%} of the FMA peak ({timed.source}), "
            f"which leaves {new} {left}."
        )
    return None


def _same_loops(step: Step, old: str, new: str) -> str | None:
    """The levels differ only around a loop in which both spend most of their time."""
    if not (samplings := _samplings(step)):
        return None
    before, after = (sampling.hot_loop for sampling in samplings)
    if not (before and after and min(before.share, after.share) > 0.5):
        return None
    if _work_for_each_product(before) != _work_for_each_product(after):
        return None
    width = "with no SIMD" if after.lanes == 1 else f"on {after.lanes} values at a time"
    return (
        f"{old} and {new} spend most of their time in inner loops that do the same work, {width}: "
        f"{_loads_and_stores(after)} for {plural(_products(after), 'multiplication')} (counted in "
        "the machine code)."
    )


def _around_the_loops(step: Step, at_each_size: list[Step], old: str) -> Iterator[str]:
    """With one inner loop, a level could still gain from more cores or from the caches."""
    cores = [cell.measured and cell.measured.cores_used for cell in step]
    if step.new.threads > 1 and all(used and used < ONE_CORE for used in cores):
        yield "Neither keeps more than one core busy."
    smaller = [other.old.gflops for other in at_each_size if other.old.size < step.old.size]
    if smaller and step.old.gflops >= max(smaller):
        yield (
            f"{old} does as many GFLOP/s here as at any smaller size, so there is no sign of cache "
            "misses that another order of the loops could save."
        )


def _work_for_each_product(loop: HotLoop) -> tuple[float, ...]:
    counts = (loop.fmas, loop.adds, loop.loads, loop.stores, loop.gathers)
    return loop.lanes, *(count / _products(loop) for count in counts)
