"""Format 1: a record as flat JSON, with nulls for other outcomes' fields. Fields may be added."""

from typing import Any

from gemmladder.results import outcomes
from gemmladder.results.records import Check, KernelRecord, Plan, Profile, Record, Timing

VERSION = 1
Stored = Check | Timing | Plan

_NULLS: dict[type, str] = {
    Timing: "source seconds quartiles gflops peer ratio ratio_interval noisy disturbed "
    "peak_gflops peak_share gb_s bandwidth_share bandwidth_gb_s intensity error_ulps "
    "extrapolated_from layer counters gpu interval tie bounds roofline run same_code_as "
    "sampling",
    Profile: "host_vector_bits hot_loop thread_speedup roofline counters",
}
_BY_SOURCE: dict[str, type[outcomes.Outcome]] = {
    "measured": outcomes.Measured,
    "extrapolated": outcomes.Extrapolated,
    "modelled": outcomes.Modelled,
    "counted": outcomes.Counted,
}
# The first release named no operation, since each track had one.
_FIRST_OPERATIONS = {"cpu": "gemm", "gpu": "gemm", "npu": "conv2d"}


class NewerFormat(ValueError):
    pass


def as_json(record: Record) -> dict[str, Any]:
    kind = type(record).__name__.lower()
    document = {"format_version": VERSION, "record": kind, **record.model_dump(mode="json")}
    if not isinstance(record, KernelRecord):
        return document
    outcome, figures = record.outcome, record.outcome.model_dump(mode="json")
    document |= {"status": outcome.status, "failure": None}
    if isinstance(outcome, outcomes.Traced):
        return {**document, "record": "layer", **figures.pop("layer"), **figures}
    if isinstance(outcome, outcomes.Skipped):
        document["notes"] = [outcome.reason, *record.notes]
    document |= dict.fromkeys(_NULLS.get(type(record), "").split())
    if isinstance(record, Timing):
        document["samples"] = []
    if isinstance(record, Profile):
        document |= {"time_by_place": {}, "timing": record.timing and as_json(record.timing)}
    return document | figures


def from_json(document: Any) -> Stored:
    """A damaged document raises `ValueError`."""
    version = document.get("format_version") if isinstance(document, dict) else None
    if not isinstance(version, int) or version < 1:
        raise ValueError("it has no format version")
    if version > VERSION:
        raise NewerFormat(f"has format version {version}, so it needs a newer gemmladder")
    try:
        _fill_in(document)
        if document["record"] == "plan":
            return Plan.model_validate(document)
        outcome = _outcome(document)
        notes: dict[str, Any] = {"notes": []} if isinstance(outcome, outcomes.Skipped) else {}
        kinds: dict[str, type[Check | Timing]] = {"check": Check, "timing": Timing}
        return kinds[document["record"]].model_validate({**document, **notes, "outcome": outcome})
    except KeyError as error:
        raise ValueError(f"{error} is missing or unknown") from error
    except (TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"a field has the wrong type: {error}") from error


def _outcome(document: dict[str, Any]) -> outcomes.Outcome:
    if document["status"] == "failed" or document.get("failure"):
        return outcomes.Failed.model_validate(document)
    if document["status"] == "skipped":
        reason, unwritten = " ".join(document.get("notes", [])), outcomes.NotWritten()
        return unwritten if reason == unwritten.reason else outcomes.Skipped(reason=reason)
    if document["status"] != "passed":
        raise KeyError(document["status"])
    if document["record"] == "check":
        return outcomes.Passed()
    if document["source"] == "measured" and document.get("layer"):
        return outcomes.Benchmarked.model_validate(document)
    if document.get("gpu"):
        return outcomes.Estimated.model_validate(document)
    return _BY_SOURCE[document["source"]].model_validate(document)


def _fill_in(document: dict[str, Any]) -> None:
    """The fields that the first release did not write."""
    for holder in document.get("points", [document]):
        is_product = "m" in holder.get("shape", ())
        operation = _FIRST_OPERATIONS.get(document["track"], "gemm")
        holder["kernel"].setdefault(
            "operation", "matmul" if is_product and operation != "gemm" else operation
        )
        if "study" in document:
            sized_by = "in_channels" if document["study"] == "channels" else "height"
            document.setdefault("axis", "m" if is_product else sized_by)
        elif is_product:
            m, n, k = map(document["shape"].__getitem__, "mnk")
            document.setdefault("intensity", m * n * k / (2 * (m * k + k * n + m * n)))
            (document.get("counters") or {}).setdefault("work", m * n * k)
