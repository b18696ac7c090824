"""feedback.zip: a file for each student, named and packed as their LMS hands it to them."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from gemmladder.course.gradebook.matching import group_key
from gemmladder.course.gradebook.rows import Row
from gemmladder.course.intake.exports import feedback_rank
from gemmladder.course.wheel import zipped

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "tar": bytes,
    "gz": partial(gzip.compress, mtime=0),
    "tgz": partial(gzip.compress, mtime=0),
    "bz2": bz2.compress,
    "xz": lzma.compress,
}
_OPENS_AS_TEXT = re.compile(r"py|cpp|cc|c|cu|cuh|h|hh|hpp|txt|md|tex")
# The text is an input of the document, and so is never read as Typst.
_PDF = b"""#set document(date: none)
#set text(font: "DejaVu Sans Mono", size: 9pt)
#for line in sys.inputs.text.split("\\n") [#line #linebreak()]
"""


def feedback_text(row: Row) -> bytes:
    return ("\n".join(row.feedback()) + "\n").encode()


def feedback_bundle(rows: Sequence[Row]) -> tuple[bytes, list[str]]:
    """The zip, and warnings about those whom it may not reach."""
    groups = defaultdict(list)
    sharing = defaultdict(list)
    without_uploads = defaultdict(list)  # by team
    for row in rows:
        if row.team and not _canvas_upload(row):
            without_uploads[row.team].append(row)
        sharing[row.submission].append(row)
        if folder := _moodle_groups_folder(row):
            groups[folder].append(row)
    files = {name: _for_all(members) for name, members in groups.items()}
    unreached = []
    unshared = []
    for row in rows:
        name = plain_name(row)
        content = feedback_text(row)
        readers = groups.get(_moodle_groups_folder(row), [])
        if readers and _read_the_same(readers):
            continue
        if readers:
            unshared.append(row.student.key)
        elif upload := _canvas_upload(row):
            # Canvas may show a comment on a group's upload to the whole group.
            readers = sharing[row.submission] + [
                one for one in without_uploads[row.team] if one.submission != row.submission
            ]
            packed = _in_the_format_of(upload, _for_all(readers))
            if not packed:
                unreached.append(row.student.key)
            elif _read_the_same(readers):
                name, content = packed
            else:
                files.update([packed])
                unshared += [reader.student.key for reader in readers]
        elif row.student.moodle_id and not groups:  # or Moodle would take it for a group's number
            name = _moodle_name(row.student.name, row.student.moodle_id)
        elif row.student.moodle_id and row.grade:
            unreached.append(row.student.key)
        while name in files:
            name = f"_{name}"
        files[name] = content
    warnings = []
    if unreached:
        warnings.append(
            f"The LMS cannot hand {', '.join(unreached)} their feedback in a file that opens. It "
            "is in feedback.zip under their own name, for you to send."
        )
    if unshared:
        warnings.append(
            f"The LMS shows {', '.join(unshared)} only the feedback that they share with their "
            "partners. The whole of it is in feedback.zip under their own name, for you to send."
        )
    return zipped(files), warnings


def plain_name(row: Row) -> str:
    return re.sub(r"[^\w@.+ -]", "_", row.student.key).lstrip(".")[:100] + ".txt"


def _canvas_upload(row: Row) -> str:
    """One of their own, which may be older than the work that was graded."""
    uploads = [
        receipt.upload
        for receipt in row.receipts
        if receipt.upload and receipt.authors[0].canvas_id == row.student.canvas_id
    ]
    return min(uploads, key=feedback_rank, default="")


def _in_the_format_of(upload: str, text: bytes) -> tuple[str, bytes] | None:
    """Canvas shows the file under the name of the upload, so a zip must come back as one."""
    suffix = upload.rpartition(".")[2].lower()
    if suffix == "zip":
        return upload, zipped({"feedback.txt": text})
    if suffix in _COMPRESSORS:
        return upload, _COMPRESSORS[suffix](_tarred(text))
    if suffix == "pdf":
        import typst  # few need it

        return upload, typst.compile(_PDF, sys_inputs={"text": text.decode()})
    return (f"{upload}.txt", text) if _OPENS_AS_TEXT.fullmatch(suffix) else None


def _tarred(text: bytes) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        entry = tarfile.TarInfo("feedback.txt")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    return stream.getvalue()


def _moodle_groups_folder(row: Row) -> str:
    """Moodle numbers a group's folder by the group, and wants it back under that number."""
    for receipt in row.receipts:
        author = receipt.authors[0] if receipt.lms == "moodle" else None
        if author and author.moodle_id and group_key(author.name) == group_key(row.student.group):
            return _moodle_name(author.name, author.moodle_id)
    return ""


def _read_the_same(rows: list[Row]) -> bool:
    return len({_after_the_name(row) for row in rows}) == 1


def _after_the_name(row: Row) -> bytes:
    return feedback_text(row).removeprefix(row.student.key.encode())


def _for_all(readers: list[Row]) -> bytes:
    """All of them read it, so it holds nothing that is only one member's."""
    first = readers[0]
    if len(readers) == 1:
        return feedback_text(first)
    name = first.student.group or " and ".join(row.student.key for row in readers)
    if _read_the_same(readers):
        return name.encode() + _after_the_name(first)
    lines = [f"{name}: each of you will find your score in the gradebook."]
    if len({row.submission for row in readers}) == 1:
        lines += [one for one in first.remarks if all(one in row.remarks for row in readers)]
        for key, item in first.items.items():
            if all(row.items[key] == item for row in readers):
                lines += item.lines()
    return ("\n".join(lines) + "\n").encode()


def _moodle_name(name: str, number: str) -> str:
    name = re.sub(r"[^\w -]|_", "", name)
    return f"{name}_{number}_assignsubmission_file_/feedback.txt"
