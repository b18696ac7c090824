"""The courses' limits on latency, and the verdict on a time that may only be modelled."""

from typing import Literal

Verdict = Literal["passed", "failed", "too close to call"]

# Microseconds at the course shape: CS521's on Trn1, and those of CS149 in 2025 on Trn2.
LIMITS_US: dict[str, dict[str, float]] = {
    "trn1": {"float32": 4482, "float16": 1120.5},
    "trn2": {"float32": 4596, "float16": 1002},
}


def verdict(latency_us: float, limit_us: float, error: float | None) -> Verdict:
    """`error` is how far the latency may be from the truth, as a share of the truth."""
    if error and abs(latency_us / limit_us - 1) <= error:
        return "too close to call"
    return "passed" if latency_us <= limit_us else "failed"
