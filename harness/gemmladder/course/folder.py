"""The folder that holds a class's grades, and what it remembers from one run to the next."""

import fcntl
import hashlib
import itertools
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Literal

from pydantic import ValidationError

from gemmladder.course.grades import FORMAT_VERSION, Grade
from gemmladder.course.wheel import zipped
from gemmladder.errors import HarnessError
from gemmladder.files import make_folder, write_atomically
from gemmladder.results.figures import Model


class Export(Model):
    """What the files for the LMS have said of one student."""

    scores: list[float] = []  # each that the LMS may still hold, the oldest first
    runs: list[int] = []  # for each of those, the number of the first run that exported it
    latest: float | None = None  # since the roster was last replaced
    changed_at: str = ""  # when that last changed


class Memory(Model):
    format_version: Literal[1] = 1
    assignment: str = ""  # a preset, or a file
    title: str = ""
    given: list[str] = []  # every path that has been graded into the folder, with a file's size
    column: str = ""
    judged: dict[str, list[str]] = {}  # for each override, the fingerprints that it was about
    inherited_rules: dict[str, str] = {}  # the rules_key of each grade that is too old to have one
    exports: dict[str, Export] = {}  # by the LMS's id
    withdrawn: list[str] = []  # submissions that a later export of Gradescope's has replaced
    dated: dict[str, dict[str, str]] = {}  # as `hold_back_stale_work` keeps it
    typed: list[tuple[str, str, str]] = []  # the overrides that came from grades.csv


class GradeFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.table = path / "grades.csv"
        self.overrides = path / "overrides.csv"
        self.page = path / "class.html"
        self.feedback = path / "feedback.zip"
        self.work = path / "work"  # what the class page links to
        self.private = path / ".gemmladder"
        self.roster = self.private / "roster.csv"
        self.table_history = self.private / "rows.json"
        self.starter = self.private / "starter.zip"
        self.copies = self.private / "copies.json"
        self.warnings: list[str] = []
        self._memory = self.private / "memory.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        make_folder(self.path)
        make_folder(self.private)
        with (self.private / "lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise HarnessError(f"another `gemmladder grade` is using {self.path}") from error
            yield

    def stored(self, name: str) -> Grade | None:
        path = self.path / f"{name}.json"
        try:
            document = json.loads(path.read_bytes())
            version = document.get("format_version") if isinstance(document, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise HarnessError(f"{path} has format_version {version}: upgrade gemmladder")
            grade = Grade.model_validate(document)
        except (OSError, ValueError):
            return None
        return grade if grade.submission == name else None

    def everything_stored(self) -> tuple[list[Grade], list[Path]]:
        """The grades, and the files that should be grades but are not."""
        found = {path: self.stored(path.stem) for path in sorted(self.path.glob("*.json"))}
        unreadable = [path for path, grade in found.items() if not grade]
        return [grade for grade in found.values() if grade], unreadable

    def store(self, grade: Grade) -> None:
        if (earlier := self.stored(grade.submission)) == grade:
            return
        text = self.path / f"{grade.submission}.txt"
        if earlier and not self.as_written(text).exists():  # the first release kept no copy
            write_atomically(self.as_written(text), earlier.feedback_file())
        self.rewrite(text, grade.feedback_file())
        content = grade.model_dump_json(indent=1).encode()
        write_atomically(self.path / f"{grade.submission}.json", content)

    def rewrite(self, path: Path, content: bytes) -> None:
        """Replaces a file that people read, and may have typed into."""
        written = self.as_written(path)
        ours = [content, written.read_bytes()] if written.exists() else [content]
        if path.is_file() and path.read_bytes() not in ours:
            self.warnings.append(f"{path} was edited, and is kept as {self.keep(path)}.")
        update(path, content)
        update(written, content)

    def keep(self, path: Path) -> Path:
        names = (self.path / "edited" / f"{path.stem}-{n}{path.suffix}" for n in itertools.count(1))
        copy = next(name for name in names if not name.exists())
        write_atomically(copy, path.read_bytes())
        return copy

    def as_written(self, path: Path) -> Path:
        return self.private / "written" / path.name

    def store_sources(self, fingerprint: str, files: Mapping[str, bytes]) -> None:
        """By their content, so that a grade's own are there wherever a run was stopped."""
        if files:
            update(self._sources(fingerprint), zipped(files))

    def sources(self, grade: Grade) -> dict[str, bytes]:
        return _unzipped(self._sources(grade.receipt.fingerprint))

    def _sources(self, fingerprint: str) -> Path:
        return self.private / "sources" / "by-fingerprint" / f"{fingerprint}.zip"

    def file_sources_by_fingerprint(self, grade: Grade) -> None:
        """Version 0.1.0 kept them under the submission's name."""
        named = self.private / "sources" / f"{grade.submission}.zip"
        if named.is_file() and grade.receipt.fingerprint:
            update(self._sources(grade.receipt.fingerprint), named.read_bytes())
            named.unlink()

    def store_document(self, name: str, content: bytes) -> str:
        """Returns its path within the folder. Markdown and TeX are kept as text, for a browser."""
        path = PurePosixPath(name)
        suffix = path.suffix.lower()
        if suffix in (".md", ".tex"):
            suffix += ".txt"
        stem = re.sub(r"[^\w-]", "_", path.stem)[:40]
        kept = (
            self.work / "documents" / f"{stem}-{hashlib.sha256(content).hexdigest()[:12]}{suffix}"
        )
        if not kept.exists():
            write_atomically(kept, content)
        return kept.relative_to(self.path).as_posix()

    def starter_sources(self) -> dict[str, bytes]:
        return _unzipped(self.starter)

    def recall(self) -> Memory:
        if not self._memory.exists():
            return Memory()
        try:
            return Memory.model_validate_json(self._memory.read_bytes())
        except ValidationError as error:
            raise HarnessError(f"{self._memory} is damaged, or from a newer gemmladder") from error

    def remember(self, memory: Memory) -> None:
        update(self._memory, memory.model_dump_json(indent=1).encode())


def _unzipped(path: Path) -> dict[str, bytes]:
    if not path.is_file():
        return {}
    with zipfile.ZipFile(path) as archive:
        return {member: archive.read(member) for member in archive.namelist()}


def update(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)
