"""Opens the user's headers that NVRTC is about to open.

NVRTC reads them where no audit hook sees it. Opening them here tells a watch, and a stored
result, that the kernel depends on them.
"""

import re
from collections.abc import Sequence
from pathlib import Path

_FOLDER = re.compile(r"(?:-I|--include-path)[= ]?(.+)")
_FIRST = re.compile(r"--?(?:pre-)?include[= ](.+)")
_DIRECTIVE = re.compile(rb'#\s*include\s*[<"]([^>"\n\0]+)')


def open_own_headers(code: str, options: Sequence[str]) -> None:
    """It also tries the places where a header is not, since one may be saved there later."""
    folders = [Path(found[1]) for found in map(_FOLDER.fullmatch, options) if found]
    names = [found[1] for found in map(_FIRST.fullmatch, options) if found]
    names += _included_by(code.encode(errors="replace"))
    pending = [folder / name for name in names for folder in (Path(), *folders)]
    tried = set()
    while pending:
        path = pending.pop().resolve()
        if path in tried:
            continue
        tried.add(path)
        try:
            names = _included_by(path.read_bytes())
        except OSError:
            continue
        pending += [folder / name for name in names for folder in (path.parent, *folders)]


def _included_by(source: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in _DIRECTIVE.findall(source)]
