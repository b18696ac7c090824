"""Lists and ratios as a sentence has them."""

from collections.abc import Iterable

from gemmladder.units import figure


def listed(items: Iterable[object], conjunction: str = "and") -> str:
    """Join the items, each once, as in "a, b and c"."""
    words = list(dict.fromkeys(map(str, items)))
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}"


def times(factor: float) -> str:
    return f"{figure(factor)}×"
