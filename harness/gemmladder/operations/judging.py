"""Judges one call of a kernel, and says what is wrong with it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gemmladder.calls import Binding, Tensor, widened
from gemmladder.operations.cases import Inputs
from gemmladder.operations.operation import Comparison, Operation, Trial
from gemmladder.operations.regions import describe_region
from gemmladder.results.outcomes import Failure
from gemmladder.units import plural
from gemmladder.worker.protocol import Reply, Value


class Observation(NamedTuple):
    """All that is known of one call. The arrays are in their tensors' own dtypes."""

    binding: Binding
    before: Mapping[str, np.ndarray]  # the inputs
    after: Mapping[str, np.ndarray]  # every tensor
    reply: Reply


@np.errstate(invalid="ignore")  # an output may hold a guard zone's signalling NaN
def judge_call(operation: Operation, inputs: Inputs, seen: Observation, bound: str | None) -> Trial:
    """Judge what a kernel returned, where it wrote, and then its values."""
    outputs = [widened(seen.after[tensor.name]) for tensor in seen.binding.call.outputs]
    failure = judge_returned(seen.binding, seen.reply.returned) or _judge_memory(seen)
    if failure:
        return Trial(inputs, outputs, failure)
    trial = judge(operation, inputs, outputs, bound, seen.reply.may_use_tf32)
    if not trial.failure:
        return trial
    failure = _as_unwritten(operation, trial, seen)
    for tensor, value in zip(seen.binding.returned, seen.reply.returned, strict=False):
        if failure and value.type in ("float16", "bfloat16") and tensor.dtype == "float32":
            failure.hint = f"It returned {tensor.name} in {value.type}. Make that {tensor.dtype}."
    return trial._replace(failure=failure)


@np.errstate(invalid="ignore")
def judge(
    operation: Operation,
    inputs: Inputs,
    outputs: Sequence[np.ndarray],
    bound: str | None = None,
    may_use_tf32: bool = True,
) -> Trial:
    """Judge the values of a call's outputs. `bound` names a looser one that the kernel declares."""
    worst = 0.0
    tight_worst = 0.0
    for comparison in _comparisons(operation, inputs, outputs, bound):
        if not comparison.bound.any() and np.array_equal(comparison.got, comparison.expected):
            continue
        error = comparison.error
        if not (error <= comparison.bound).all():
            failure = _explain(operation, inputs, comparison)
            failure.details += _other_bounds(
                operation, inputs, outputs, bound, comparison, may_use_tf32
            )
            return Trial(inputs, outputs, failure, comparison)
        share = _worst_share(error, comparison.bound)
        tight = comparison.tight_bound
        worst = max(worst, share)
        tight_worst = max(tight_worst, share if tight is None else _worst_share(error, tight))
    if tight_worst > 1:
        return Trial(inputs, outputs, worst_error=worst, needs_loose_bound=True)
    return Trial(inputs, outputs, worst_error=tight_worst)


def _comparisons(
    operation: Operation, inputs: Inputs, outputs: Sequence[np.ndarray], bound: str | None
) -> Iterator[Comparison]:
    """A course's tolerance replaces the bound on floats."""
    tolerance = operation.tolerance
    for comparison in operation.compare(inputs, outputs, bound):
        if tolerance is None or comparison.is_discrete:
            yield comparison
            continue
        size = np.nan_to_num(abs(comparison.expected), posinf=0)
        allowed = tolerance.atol + tolerance.rtol * size
        if (
            inputs.hint
        ):  # it was not meant for the harness's extreme values, which need only survive
            allowed = np.maximum(allowed, comparison.bound)
            if comparison.magnitude is not None:
                allowed = allowed + max(tolerance.rtol, tolerance.atol) * comparison.magnitude
        yield comparison._replace(bound=allowed, tight_bound=None)


def _other_bounds(
    operation: Operation,
    inputs: Inputs,
    outputs: Sequence[np.ndarray],
    bound: str | None,
    mismatch: Comparison,
    may_use_tf32: bool,
) -> list[str]:
    """Say which other bound the outputs would have met."""

    def meets(name: str | None) -> bool:
        return not any(one.wrong.any() for one in operation.compare(inputs, outputs, name))

    if mismatch.is_discrete:
        return ["No tolerance applies to whole numbers."] if operation.tolerance else []
    if operation.tolerance:
        held = f"It was held to {operation.tolerance}"
        return [f"{held}, and would meet the harness's own bound." if meets(bound) else f"{held}."]
    if not mismatch.is_close or not mismatch.bound.any() or inputs.hint:
        return []
    tolerance = "--rtol and --atol set a course's own tolerance."
    may_use_tf32 &= inputs.dtype == "float32"
    if may_use_tf32 and "tf32" in operation.error_bounds and meets("tf32"):
        return [
            f"Rounding to TF32 would explain it: --error-bound tf32 allows that, and {tolerance}"
        ]
    return [f"If less precision is meant, {tolerance}"]


def judge_returned(binding: Binding, values: Sequence[Value]) -> Failure | None:
    """Did the kernel return one value of the right shape for each result that it was not given?"""
    wanted = binding.returned
    if not wanted:
        return None
    if len(values) == len(wanted) and all(map(_fits, wanted, values)):
        for tensor, value in zip(wanted, values, strict=True):
            if not value.is_exact:
                message = f"it returned values for {tensor.name} that {tensor.dtype} cannot hold"
                return Failure(kind="wrong", message=message)
        return None
    given = " and ".join(map(str, values)) or "nothing"
    shapes = " and ".join(
        f"an array of shape {tensor.shape}" if tensor.shape else "a number" for tensor in wanted
    )
    names = ", ".join(tensor.name for tensor in wanted)
    hint = f"Return the result, or take `{names}` last and fill that."
    return Failure(kind="wrong", message=f"it returned {given}, not {shapes}", hint=hint)


def _fits(tensor: Tensor, value: Value) -> bool:
    return tensor.accepts(value.shape)


def _judge_memory(seen: Observation) -> Failure | None:
    """Did the call write anywhere but its outputs?"""
    call = seen.binding.call
    for tensor in [*call.outputs, *call.inputs]:
        before, after = seen.reply.strays.get(tensor.name, (0, 0))
        if before or after:
            where = "past the end" if after else "before the start"
            strays = f"{plural(after or before, 'element')} {where} of {tensor.name}"
            message = f"it wrote outside {tensor.name}: {strays}"
            hint = "Clip the last tile to the array. Compiled code does not check its indices."
            return Failure(kind="out-of-bounds", message=message, hint=hint)
    returned = [seen.after[tensor.name] for tensor in seen.binding.returned]
    for tensor in call.inputs:
        left = seen.after[tensor.name]
        bits = f"u{left.itemsize}"
        changed = left.view(bits) != seen.before[tensor.name].view(bits)
        if tensor.role == "inout" or not changed.any():
            continue
        if any(np.array_equal(left, result) for result in returned):
            continue  # it worked in place, and returned that
        region = describe_region(changed.reshape(-1, changed.shape[-1]))
        message = f"it changed its input {tensor.name}: {region}"
        outputs = ", ".join(output.name for output in call.outputs)
        hint = f"Write only to {outputs}. A slice of an input is a view of it, not a copy."
        return Failure(kind="changed-input", message=message, hint=hint)
    return None


def _as_unwritten(operation: Operation, trial: Trial, seen: Observation) -> Failure | None:
    """Reword the failure if the wrong elements still hold what the kernel was given."""
    assert trial.failure and trial.mismatch
    name = trial.mismatch.name
    if any(tensor.name == name for tensor in seen.binding.returned):
        return trial.failure
    left = seen.after[name]
    is_untouched = (
        np.array_equal(left, seen.before[name]) if name in seen.before else not left.any()
    )
    if is_untouched and any(value.shape for value in seen.reply.returned):
        message = f"it returned an array, and left {name} unwritten"
        hint = f"Write into {name}, as in `{name}[:] = ...`"
        hint = (
            _in_place(name)
            if name in seen.before
            else f"{hint}, or leave it out of the parameters."
        )
    elif is_untouched and name in seen.before:
        message = f"it left {name} as it was"
        hint = _in_place(name)
    elif name not in seen.before and not trial.mismatch.got[trial.mismatch.wrong].any():
        message = f"elements of {name} are unwritten: they are still zero"
        hint = "Check that the loops reach the end of every axis."
        if operation.selects:
            hint += " A maximum or a minimum must not start from zero."
    else:
        return trial.failure
    return trial.failure.model_copy(update={"kind": "unwritten", "message": message, "hint": hint})


def _in_place(name: str) -> str:
    return (
        f"The reference changes {name} in place, so the kernel must too. If it is not meant to, "
        f"let it copy {name} first."
    )


def _worst_share(error: np.ndarray, bound: np.ndarray) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):  # an exact element gives 0 / 0
        return float(np.fmax.reduce(error / bound, axis=None, initial=0))


def _explain(operation: Operation, inputs: Inputs, comparison: Comparison) -> Failure:
    kind, message, hint = operation.classify(inputs, comparison)
    wrong = comparison.wrong
    place = tuple(map(int, np.argwhere(wrong)[0]))
    allowed = f"± {comparison.bound[place]:.2g}" if comparison.bound[place] else "exactly"
    count = f" ({wrong.sum():,} of {wrong.size:,})" if wrong.size > 1 else ""
    got = _number(comparison.got[place], comparison.got.dtype)
    expected = _number(comparison.expected[place], comparison.got.dtype)
    details = [
        f"{operation.describe(inputs, comparison)}{count}.",
        f"{comparison.name}{[*comparison.part, *place]} is {got}, "
        f"but should be {expected} {allowed}.",
    ]
    return Failure(kind=kind, message=message, details=details, hint=hint)


def _number(value: np.generic, dtype: np.dtype) -> str:
    """Write a value with all the digits that the output's dtype has."""
    if dtype.kind != "f":
        return str(value)
    return f"{value:.17g}" if dtype == np.float64 else f"{value:.9g}"
