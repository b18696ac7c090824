"""Writing a file so that it is either whole or absent."""

import os
import re
import secrets
from pathlib import Path

from gemmladder.errors import HarnessError


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise HarnessError(f"cannot create the folder {folder}: {error.strerror}") from error
    if not os.access(folder, os.W_OK):
        raise HarnessError(f"cannot write to the folder {folder}")


def write_atomically(path: Path, content: bytes) -> None:
    make_folder(path.parent)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise HarnessError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def file_stem(text: str) -> str:
    """`text`, as part of a file name."""
    return re.sub(r"[^\w-]+", "_", text)[:40]
