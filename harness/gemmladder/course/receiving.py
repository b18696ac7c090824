"""Reads a submission for the grader, and keeps what it held in the output folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gemmladder.course.folder import GradeFolder
from gemmladder.course.grades import Grade, Receipt, printable
from gemmladder.course.intake.contents import Unusable, read_contents
from gemmladder.course.intake.exports import Submission
from gemmladder.course.intake.tree import NoRoom


@dataclass
class Work:
    files: dict[str, bytes]
    receipt: Receipt
    status: Literal["refused", "error"] | None = None  # if there is nothing to grade
    reason: str = ""


def read_work(submission: Submission, folder: GradeFolder | None, fresh: bool = False) -> Work:
    earlier = folder.stored(submission.name) if folder else None
    if folder and earlier and submission.given is None:
        return _stored_work(folder, earlier)
    work = _from_uploads(submission, folder)
    if not folder or not earlier:
        return work
    if _was_replaced(submission, work, earlier):
        folder.warnings.append(
            f"{submission.name} keeps its regrade from {earlier.receipt.given_as}. To go back to "
            "the earlier work, grade that alone."
        )
        return _stored_work(folder, earlier)
    is_older = 0 < work.receipt.upload_number < earlier.receipt.upload_number
    if is_older and earlier.receipt.fingerprint and not fresh:
        folder.warnings.append(
            f"{submission.name} keeps a later upload than this download has. To go back to the "
            "earlier work, add --fresh."
        )
        return _stored_work(folder, earlier)
    if work.receipt.given_as:
        seen = {*earlier.receipt.replaces, earlier.receipt.fingerprint}
        work.receipt.replaces = sorted(seen - {work.receipt.fingerprint})
    return work


def _stored_work(folder: GradeFolder, earlier: Grade) -> Work:
    if files := folder.sources(earlier):
        return Work(files, earlier.receipt)
    reason = f"Its files are no longer in {folder.private}. Give `grade` its latest work again."
    return Work({}, earlier.receipt, "error", reason)


def _from_uploads(submission: Submission, folder: GradeFolder | None) -> Work:
    work = Work({}, submission.receipt.model_copy())
    try:
        contents = read_contents(submission.uploads)
    except NoRoom as trouble:
        return Work({}, work.receipt, "error", str(trouble))
    except Unusable as refusal:
        work.status = "refused"
        work.reason = str(refusal)
        documents = refusal.documents
    else:
        work.files = contents.files
        work.receipt.fingerprint = contents.fingerprint
        work.receipt.order = contents.order
        work.receipt.modified = contents.modified
        work.receipt.left_out = list(map(printable, contents.left_out))
        documents = contents.documents
    if folder:
        folder.store_sources(work.receipt.fingerprint, work.files)
        work.receipt.documents = {
            name: folder.store_document(name, content) for name, content in documents.items()
        }
    return work


def _was_replaced(submission: Submission, work: Work, earlier: Grade) -> bool:
    """Whether the class still holds the very work that a regrade from elsewhere has replaced."""
    regrade = earlier.receipt
    if submission.is_alone or not submission.given or not regrade.fingerprint:
        return False
    if not regrade.given_as or Path(regrade.given_as).is_relative_to(submission.given):
        return False
    return work.status == "error" or work.receipt.fingerprint in regrade.replaces
