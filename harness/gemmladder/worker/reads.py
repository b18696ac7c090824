"""Which of the user's files a kernel has read, so that a stored result dies with an edit to any."""

import contextlib
import hashlib
import os
import re
import site
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from gemmladder.emulators.cuda.cache import cache_home
from gemmladder.files import shown_path

SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp", ".inc")
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/System", "/Library")


def log_reads(log: Path) -> None:
    """In the worker. Each name is written at once, since the kernel may crash next."""
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        is_read = event == "open" and not isinstance(arguments[0], int)
        if is_read and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            if sys._getframe(1).f_globals.get("__name__") == "tokenize":  # a line, for a message
                return
            with contextlib.suppress(OSError):  # the kernel may have closed it
                os.write(descriptor, os.path.abspath(os.fsencode(arguments[0])) + b"\0")  # noqa: PTH100

    sys.addaudithook(on_event)


def users_files(names: Iterable[bytes]) -> list[Path]:
    """Leave out the system's files and the libraries', and take bytecode for its source."""
    libraries = [
        sys.prefix,
        sys.base_prefix,
        site.getuserbase(),
        cache_home(),
        cache_home().with_name("matplotlib"),  # its list of fonts, which a picture reads
        Path(__file__).parents[1],
    ]
    ignored = tuple(f"{folder}/" for folder in (*_SYSTEM, *libraries))
    texts = {os.fsdecode(name) for name in names}
    return [
        Path(source_from_cache(text) if "/__pycache__/" in text and text.endswith(".pyc") else text)
        for text in texts
        if not text.startswith(ignored)
    ]


def digests(kernel: Path, names: Iterable[bytes], since: float) -> dict[str, str]:
    """Of the user's files among these, and their headers. One edited `since` can match nothing."""
    pending = users_files(names)
    pending += [kernel] * kernel.is_absolute()  # wherever it is installed
    found: dict[str, str] = {}
    while pending:
        path = pending.pop().resolve()
        if path.is_file() and (name := shown_path(path)) not in found:
            found[name] = "edited" if path.stat().st_mtime > since else digest_of(path)
            pending += headers(path)
    return dict(sorted(found.items()))


def are_unchanged(files: Mapping[str, str]) -> bool:
    return all(digest_of(Path(name)) == digest for name, digest in files.items())


def headers(path: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """Those that it includes, which the compiler opens itself. An -I flag may name `folders`."""
    if path.suffix not in SOURCE_SUFFIXES:
        return []
    nearby = [path.parent, *path.parent.glob("[!.]*/"), path.parent.parent / "include", *folders]
    found = (
        (folder / name.decode()).resolve()
        for quote, name in re.findall(rb'#\s*include\s*([<"])([\w./-]+)', path.read_bytes())
        for folder in (nearby if quote == b'"' else folders)
    )
    return sorted(set(filter(os.path.isfile, found)))


def digest_of(path: Path) -> str:
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    except OSError:
        return "unreadable"
