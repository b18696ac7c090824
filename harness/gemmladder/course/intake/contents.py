"""Reads one submission's source files, however they were packed, and says what it left out."""

import hashlib
import re
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from gemmladder.course.intake import tree
from gemmladder.course.intake.choice import TOP, Files, Ladders, choose, digest, root_of
from gemmladder.course.intake.exports import Upload
from gemmladder.course.intake.time_limit import TooSlow, time_limit
from gemmladder.course.intake.tree import File, Folder, Link, Refused, is_archive, reading
from gemmladder.course.submissions import (
    COPY_MARK,
    FOLDERS,
    is_kernel,
    set_aside,
    usual_spelling,
)

MAX_SOURCE_BYTES = 2**24
MAX_UNPACKED_BYTES = 2**29
MAX_NESTING = 4
MAX_ARCHIVES = 32
MAX_NAME_BYTES = 255
MAX_DOCUMENT_BYTES = 2**27
MAX_INCLUDED_BYTES = 2**20
MOST_NAMED = 8
READING_SECONDS = 60
_CODE = (
    *(".py", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c"),
    *(".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".ipp", ".tpp", ".tcc"),
)
_SOURCES = (*_CODE, ".json", ".toml", ".txt")
_DOCUMENTS = (".pdf", ".docx", ".odt", ".md", ".tex")
# Any other file that is left out is named, since it may be code that the student counts on.
_NEVER_CODE = re.compile(
    r"(?:.*\.(?:png|jpe?g|gif|svg|csv|tsv|xlsx|log|out|html|typ|bib|aux|ya?ml|lock|cfg|ini|sh|"
    r"cmake|mk|whl|pyc|o|neff|ntff|ncu-rep|nsys-rep)|makefile|dockerfile|licen[cs]e|readme)",
    re.IGNORECASE,
)
_QUOTED_PATH = re.compile(rb"""["'<]([\w./+-]{1,255})(?=["'>])""")
_COPY_MARK = re.compile(rf"{COPY_MARK}(?=(\.\w+)+$)")


@dataclass
class Contents:
    files: dict[str, bytes]  # by their paths below the folder that holds cpu/, gpu/ or npu/
    order: dict[str, int]  # as `Receipt.order`
    fingerprint: str  # of those, and of the documents that a marker reads
    modified: float  # when its newest kernel was saved, by the student's clock
    left_out: list[str]
    documents: dict[str, bytes]  # such as the report, by their paths


class Unusable(Refused):
    """It has nothing to grade, but may have a report to mark."""

    def __init__(self, reason: str, documents: dict[str, bytes]) -> None:
        super().__init__(reason)
        self.documents = documents


def read_contents(uploads: list[Upload]) -> Contents:
    if not uploads:
        raise Unusable("The export lists it, but holds none of its files.", {})
    reader = _Reader(ExitStack())
    try:
        with reader.cleanup, time_limit(READING_SECONDS):
            return reader.contents(uploads)
    except TooSlow as error:
        raise Unusable(f"It cannot be graded: {error}.", reader.documents) from error
    except Refused as refusal:
        raise Unusable(str(refusal), reader.documents) from refusal


@dataclass
class _Reader:
    cleanup: ExitStack
    documents: dict[str, bytes] = field(default_factory=dict)
    document_digests: set[str] = field(default_factory=set)
    untaken: list[PurePosixPath] = field(default_factory=list)  # and not plainly useless
    faults: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    archives_opened: int = 0
    bytes_unpacked: int = 0

    def contents(self, uploads: list[Upload]) -> Contents:
        chosen = self.choose(self.ladders_in_uploads(uploads))
        if not chosen:
            reasons = self.faults or ["It holds no kernels, such as cpu/o1_reordered.py."]
            raise Refused(" ".join(reasons + self._about_the_untaken()))
        files = _read_sources(chosen.files)
        digests = [f"{name} {hashlib.sha256(data).hexdigest()}" for name, data in files.items()]
        digests += sorted(self.document_digests)
        fingerprint = hashlib.sha256("\n".join(digests).encode()).hexdigest()
        left_out = self.faults + self.left_out + self._about_the_untaken()
        order = {str(path): number for path, number in chosen.order.items() if number}
        return Contents(files, order, fingerprint, chosen.modified, left_out, self.documents)

    def _about_the_untaken(self) -> list[str]:
        if not self.untaken:
            return []
        names = ", ".join(str(path)[-100:] for path in self.untaken[:MOST_NAMED])
        if more := len(self.untaken[MOST_NAMED:]):
            names += f" and {more} more"
        return [f"Left out, as no known source file in or below the kernels' folder: {names}."]

    def ladders_in_uploads(self, uploads: list[Upload]) -> list[Ladders]:
        found: list[Ladders] = []
        bare: list[Upload] = []
        folders: dict[str, Upload] = {}
        for upload in sorted(uploads, key=lambda one: one.number):
            node = upload.node
            if isinstance(node, Folder):
                if node.name in folders and folders[node.name].number != upload.number:
                    self.left_out.append(f"A later upload replaces the earlier {node.name}.")
                folders[node.name] = upload
            elif isinstance(node, File) and is_archive(node):
                place = PurePosixPath(node.name)
                found += self._ladders_in_archive(node, place, upload.number, nesting=1)
            else:
                bare.append(upload)
        for upload in folders.values():
            assert isinstance(upload.node, Folder)
            found += self._ladders_in(upload.node, TOP, upload.number, nesting=0)
        return found + self._ladders_in_bare_files(bare, has_archives=bool(found))

    def _ladders_in_bare_files(self, uploads: list[Upload], has_archives: bool) -> list[Ladders]:
        """They are read as one folder, and then each has its own place among the uploads."""
        nodes: dict[PurePosixPath, File | Link] = {}
        for upload in uploads:
            assert not isinstance(upload.node, Folder)
            name = _COPY_MARK.sub("", upload.node.name) if upload.number else upload.node.name
            path = PurePosixPath(name)
            if path in nodes and is_kernel(path):  # it may also be another track's
                nodes[set_aside(usual_spelling(path), upload.number)] = nodes[path]
            elif path in nodes:
                self.left_out.append(f"A later upload replaces the earlier {name}.")
            nodes[path] = upload.node
        numbers = {upload.node: upload.number for upload in uploads}
        by_number: dict[int, Files] = defaultdict(dict)
        for ladders in self._ladders_among(nodes, TOP, 0, 0, has_archives):
            for path, file in ladders.files.items():
                by_number[numbers[file]][path] = file
        return [
            Ladders(TOP / _only_name(files), files, number, is_at_the_top=True)
            for number, files in by_number.items()
        ]

    def choose(self, found: list[Ladders]) -> Ladders | None:
        if not found:
            return None
        choice = choose(found)
        self.left_out += choice.notes
        self.untaken += filter(_is_code, choice.dropped)
        return choice.ladders

    def _ladders_in_archive(
        self, file: File, place: PurePosixPath, number: int, nesting: int
    ) -> list[Ladders]:
        self.archives_opened += 1
        if self.archives_opened > MAX_ARCHIVES:
            raise Refused(f"It holds over {MAX_ARCHIVES} archives.")
        if self.bytes_unpacked > MAX_UNPACKED_BYTES:
            raise Refused("Its archives together unpack to over 512 MiB.")
        try:
            if nesting > MAX_NESTING:
                raise Refused(f"{place} lies over {MAX_NESTING} archives deep.")
            folder = tree.open_archive(file, tree.ONE_SUBMISSION, self.cleanup)
            chosen = self.choose(self._ladders_in(folder, place, number, nesting))
        except Refused as refusal:
            self.faults.append(str(refusal))
            return []
        if not chosen:
            return []
        inner = chosen.place if chosen.place.parts else place
        return [Ladders(inner, chosen.files, number, is_packed=True, order=chosen.order)]

    def _ladders_in(
        self, folder: Folder, place: PurePosixPath, number: int, nesting: int
    ) -> list[Ladders]:
        nodes = dict(tree.walk(folder))
        if nesting:
            self.bytes_unpacked += sum(one.size for one in nodes.values() if isinstance(one, File))
        if folder.name.lower() in FOLDERS and any(is_kernel(folder.name / p) for p in nodes):
            # cpu.zip may hold cpu/ or only what is in it.
            nodes = {
                path if path.parts[0].lower() in FOLDERS else folder.name / path: node
                for path, node in nodes.items()
            }
        return self._ladders_among(nodes, place, number, nesting)

    def _ladders_among(
        self,
        nodes: dict[PurePosixPath, File | Link],
        place: PurePosixPath,
        number: int,
        nesting: int,
        has_archives: bool = False,
    ) -> list[Ladders]:
        found: list[Ladders] = []
        sources: Files = {}
        others: Files = {}
        for path, node in nodes.items():
            suffix = path.suffix.lower()
            if isinstance(node, Link):
                if suffix in _SOURCES or not suffix or suffix == ".zip":
                    self.faults.append(f"{place / path} is a link, and links are not followed.")
            elif is_archive(node):
                found += self._ladders_in_archive(node, place / path, number, nesting + 1)
            elif suffix in _DOCUMENTS:
                self._add_document(place / path, node)
            elif suffix in _SOURCES:
                self._add_source(sources, path, node)
            else:
                others[path] = node
        roots = sorted({root_of(path) for path in sources if is_kernel(path)})
        has_loose_code = any(_is_code(path) and path.parent == TOP for path in sources)
        if (found or has_archives) and has_loose_code and not roots:
            roots = [TOP]  # a header or a helper, which an archive lacks or has an older copy of
        if len(found) + len(roots) > MAX_ARCHIVES:
            raise Refused(f"It holds over {MAX_ARCHIVES} sets of kernels. Submit only one.")
        untaken = {path for path in sources if _is_code(path)}
        untaken |= {path for path in others if not _NEVER_CODE.fullmatch(path.name)}
        if roots:
            for path in _included(others, sources):
                self._add_source(sources, path, others[path])
        for root in roots:
            below = {p.relative_to(root): f for p, f in sources.items() if p.is_relative_to(root)}
            files = {path: file for path, file in below.items() if path.parts[0] != "report"}
            untaken = {path for path in untaken if not _is_accounted_for(path, root, files)}
            found.append(Ladders(place / root, files, number, is_at_the_top=root == TOP))
        self.untaken += [place / path for path in sorted(untaken)]
        return found

    def _add_document(self, path: PurePosixPath, file: File) -> None:
        hashed = digest(file)
        if hashed in self.document_digests:
            return
        self.document_digests.add(hashed)
        if file.size + sum(map(len, self.documents.values())) > MAX_DOCUMENT_BYTES:
            self.left_out.append(f"{path} is too large to keep for the marker.")
            return
        name = str(path)
        while name in self.documents:
            name = f"other/{name}"
        with reading(file.name), file.open() as stream:
            self.documents[name] = stream.read(MAX_DOCUMENT_BYTES)

    def _add_source(self, sources: Files, path: PurePosixPath, file: File) -> None:
        if any(len(part.encode()) > MAX_NAME_BYTES for part in path.parts):
            raise Refused(f"It holds a name of over {MAX_NAME_BYTES} bytes: {str(path)[:60]}…")
        usual = usual_spelling(path)
        if usual in sources:
            self.left_out.append(f"Two files are called {usual}. The newer was graded.")
            file = max(sources[usual], file, key=lambda one: one.modified)
        sources[usual] = file


def _is_code(path: PurePosixPath) -> bool:
    return path.suffix.lower() in _CODE


def _is_accounted_for(path: PurePosixPath, root: PurePosixPath, taken: Files) -> bool:
    """It is taken, or else is part of the report, whose scripts and data no kernel needs."""
    path = usual_spelling(path)
    if not path.is_relative_to(root):
        return False
    below = path.relative_to(root)
    return below in taken or below.parts[0] == "report"


def _included(others: Files, sources: Files) -> list[PurePosixPath]:
    """The text files that the code names in quotes, as `#include "tile.def"` does."""
    waiting = {
        path: file
        for path, file in others.items()
        if file.size <= MAX_INCLUDED_BYTES and not _NEVER_CODE.fullmatch(path.name)
    }
    unread = [file for path, file in sources.items() if _is_code(path)]
    included = []
    while unread and waiting:
        quoted = _QUOTED_PATH.findall(_start_of(unread.pop()))
        names = {text.decode().rpartition("/")[2] for text in quoted}
        for path in [path for path in waiting if path.name in names]:
            file = waiting.pop(path)
            if b"\0" not in _start_of(file):
                included.append(path)
                unread.append(file)
    return included


def _start_of(file: File) -> bytes:
    with reading(file.name), file.open() as stream:
        return stream.read(MAX_INCLUDED_BYTES)


def _only_name(files: Files) -> str:
    """As its student called it. Several files have none."""
    return next(iter(files.values())).name if len(files) == 1 else ""


def _read_sources(files: Files) -> dict[str, bytes]:
    contents, room = {}, MAX_SOURCE_BYTES
    for path, file in sorted(files.items()):
        with reading(str(path)), file.open() as stream:
            contents[str(path)] = stream.read(room + 1)
        if (room := room - len(contents[str(path)])) < 0:
            raise Refused(f"Its source files pass the limit of 16 MiB, at {path.name}.")
    return contents
