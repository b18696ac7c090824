"""Numbers as people read them."""

import math


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    if value == 0:
        return "0"
    exponent = math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{value:,.{max(0, 2 - exponent)}f}"


def duration(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{figure(seconds * scale)} {unit}"
    return f"{figure(seconds)} s"


def between(low_us: float, high_us: float) -> str:
    """Both ends of a modelled time's interval, since it reaches further up than down."""
    return f"{figure(low_us)} to {figure(high_us)} µs"


def gibibytes(size: float) -> str:
    return f"{figure(size / 2**30)} GiB"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
