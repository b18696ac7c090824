"""The settings that hold for a whole command."""

import secrets
from dataclasses import dataclass, field

from gemmladder import defaults


@dataclass(frozen=True)
class Options:
    seed: int = field(default_factory=lambda: secrets.randbelow(2**31))
    timeout: float = defaults.TIMEOUT
    memory_gib: float = defaults.MEMORY_GIB
