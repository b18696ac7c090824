"""Makes one set of files out of the several sets of kernels that a submission may hold."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import PurePosixPath

from gemmladder.course.intake.tree import File, Refused, reading
from gemmladder.course.submissions import FOLDERS, KERNEL_NAME, is_kernel, own_name, set_aside

Files = dict[PurePosixPath, File]
TOP = PurePosixPath()
MOST_STUB_BYTES = 2**14
_STUB = re.compile(rb"^    raise NotImplementedError", re.MULTILINE)  # and not under an `if`


@dataclass
class Ladders:
    """The files below one folder that holds kernels."""

    place: PurePosixPath
    files: Files
    upload_number: int
    is_packed: bool = False
    is_at_the_top: bool = False  # of the folder or archive that it was found in
    order: dict[PurePosixPath, int] = field(default_factory=dict)  # as `Receipt.order`

    @property
    def kernels(self) -> list[PurePosixPath]:
        return [path for path in self.files if is_kernel(path) and root_of(path) == TOP]

    @property
    def levels(self) -> set[tuple[str, str]]:
        return set(map(_folder_and_level, self.kernels))

    @property
    def modified(self) -> float:
        return max(self.files[path].modified for path in self.kernels or self.files)

    @property
    def has_tracks(self) -> bool:
        return any(path.parent.name for path in self.kernels)

    @property
    def is_a_part(self) -> bool:
        """Whether it is an archive or loose files, and not a working folder."""
        return self.is_packed or (self.is_at_the_top and not self.has_tracks)

    @property
    def age(self) -> tuple[int, float, bool]:
        """Higher is later. Copying resets a loose file's date, which then beats any archive's."""
        return self.upload_number, self.modified, not self.is_packed

    @property
    def rank(self) -> tuple[object, ...]:
        """Higher is preferred. Only archives are dated, since copying a folder resets its times."""
        if self.is_packed:
            return self.has_tracks, False, self.age
        return self.has_tracks, True, -len(self.place.parts)

    @property
    def title(self) -> str:
        return str(self.place) if self.place.parts else "the top folder"


@dataclass
class Choice:
    ladders: Ladders
    notes: list[str]
    dropped: list[PurePosixPath]  # the files that only a copy of the chosen kernels had


def choose(found: list[Ladders]) -> Choice:
    """A working folder counts over the archives in it. Otherwise all the parts count, in order."""
    notes: list[str] = []
    starters = [one for one in found if len(found) > 1 and not one.is_a_part and _is_untouched(one)]
    if starters and any(one.has_tracks and not _is_untouched(one) for one in found):
        notes += [f"The kernels in {one.title} are only the starter's." for one in starters]
        found = [one for one in found if one not in starters]
    parts = [one for one in found if one.is_a_part]
    folders = [one for one in found if not one.is_a_part]
    if len(parts) > 1 and not any(one.has_tracks for one in folders):
        parts.sort(key=lambda one: one.age)
        notes += _about_shared_levels(parts)
        found = [_laid_over_each_other(parts), *folders]
    best, *others = sorted(found, key=lambda one: one.rank, reverse=True)
    chosen = replace(best, files=dict(best.files))
    dropped = []
    for other in others:
        if _repeats(other, chosen):
            dropped += [other.place / path for path in other.files if path not in chosen.files]
        elif _adds_to(other, chosen):
            chosen.files = other.files | chosen.files
        elif other.rank == best.rank:
            raise _nothing_to_choose_between(best, other)
        else:
            notes.append(
                f"The kernels in {other.title} were not graded, but those in {best.title}."
            )
    return Choice(chosen, notes, dropped)


def _is_untouched(ladders: Ladders) -> bool:
    """Whether each level above the given O0 still has the starter's stub."""
    own = [path for path in ladders.kernels if _folder_and_level(path)[1] != "0"]
    for path in own:
        with reading(path.name), ladders.files[path].open() as stream:
            if not _STUB.search(stream.read(MOST_STUB_BYTES)):
                return False
    return True


def _laid_over_each_other(parts: list[Ladders]) -> Ladders:
    """A helper may be replaced, but no kernel: the marker picks each level by the order."""
    files: Files = {}
    order: dict[PurePosixPath, int] = {}
    for part in parts:
        start = max(order.values(), default=-1) + 1
        for path in filter(files.__contains__, part.kernels):
            if digest(files[path]) != digest(part.files[path]):
                files[set_aside(path, start)] = files[path]
                order[set_aside(path, start)] = order[path]
        files |= part.files
        order |= {path: start + part.order.get(path, 0) for path in part.files}
    return Ladders(TOP, files, parts[-1].upload_number, is_at_the_top=True, order=order)


def _about_shared_levels(parts: list[Ladders]) -> list[str]:
    notes = {}
    for earlier, later in combinations(parts, 2):
        if _are_a_launcher_and_its_cuda(earlier, later):
            continue
        if not _may_share_a_level(earlier, later) or _repeats(earlier, later):
            continue
        if earlier.age == later.age:
            raise _nothing_to_choose_between(earlier, later)
        notes[earlier.title] = (
            f"Where {earlier.title} and {later.title} hold the same level, the later is graded, "
            f"which is {later.title}."
        )
    return list(notes.values())


def _are_a_launcher_and_its_cuda(one: Ladders, other: Ladders) -> bool:
    kernels = [*one.kernels, *other.kernels]
    return sorted(path.suffix for path in kernels) == [".cu", ".py"]


def _may_share_a_level(one: Ladders, other: Ladders) -> bool:
    """A loose kernel's track is not known until it is parsed."""
    return any(
        level == other_level and (folder == other_folder or not folder or not other_folder)
        for folder, level in one.levels
        for other_folder, other_level in other.levels
    )


def _nothing_to_choose_between(one: Ladders, other: Ladders) -> Refused:
    places = f"{one.title} and {other.title}"
    return Refused(f"It holds several sets of kernels, in {places}. Submit only one.")


def _folder_and_level(kernel: PurePosixPath) -> tuple[str, str]:
    name = KERNEL_NAME.fullmatch(kernel.name)
    return kernel.parent.name, (name and name["level"]) or own_name(kernel)


def root_of(kernel: PurePosixPath) -> PurePosixPath:
    return kernel.parent.parent if kernel.parent.name in FOLDERS else kernel.parent


def _repeats(other: Ladders, chosen: Ladders) -> bool:
    kernels = [path for path in other.files if is_kernel(path)]
    return all(
        path in chosen.files and digest(other.files[path]) == digest(chosen.files[path])
        for path in kernels
    )


def _adds_to(other: Ladders, chosen: Ladders) -> bool:
    """As a folder and a conv_npu.py beside it do. A folder of old copies does not."""
    is_inside = not other.is_packed and chosen.place in other.place.parents
    if _may_share_a_level(other, chosen) or is_inside:
        return False
    return other.has_tracks == chosen.has_tracks or other.is_a_part or _is_a_whole_file(other)


def _is_a_whole_file(ladders: Ladders) -> bool:
    return all(not level.isdigit() for _, level in ladders.levels)


def digest(file: File) -> str:
    hashed = hashlib.sha256()
    with reading(file.name), file.open() as stream:
        while chunk := stream.read(2**20):
            hashed.update(chunk)
    return hashed.hexdigest()
