"""Gives a track's folder the files that came beside it, as when one upload mends another."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gemmladder.course.submissions import FOLDERS, KERNEL_NAME, is_kernel, own_name, set_aside
from gemmladder.kernels.python_file import PythonFile
from gemmladder.tracks import TRACKS, track_of

_TRACK_BY_SUFFIX = {".cpp": "cpu", ".cu": "gpu"}


class Arrivals:
    """A submission's files on disk, and the order of the uploads that they came in."""

    def __init__(self, root: Path, order: Mapping[str, int]) -> None:
        self._root = root
        self._order = {root / name: number for name, number in order.items()}
        self._gathered: set[str] = set()
        self.has_tracks = any((root / name).is_dir() for name in FOLDERS)

    def number(self, path: Path) -> int:
        """Higher is later."""
        return self._order.get(path, 0)

    def gather(self, track: str) -> None:
        """Copy its loose kernels, and what they may use, over any earlier files of those names."""
        if not self.has_tracks or track in self._gathered:
            return
        self._gathered.add(track)
        files = sorted(path for path in self._root.rglob("*") if path.is_file())
        outside = [path for path in files if path.relative_to(self._root).parts[0] not in FOLDERS]
        kernels = {path: _track_of(path) for path in outside if self._is_a_loose_kernel(path)}
        # An upload that has tracks' folders of its own has put its helpers where it wants them.
        with_tracks = {self.number(path) for path in set(files) - set(outside)}
        with_own_kernels = {self.number(path) for path in kernels if kernels[path] == track}
        is_in_part2 = track == "npu" and (self._root / "part2").is_dir()  # as one course has it
        folders = (
            [self._root / track, self._root / "part2"] if is_in_part2 else [self._root / track]
        )
        for path in outside:
            is_placed = self.number(path) in with_tracks - with_own_kernels
            if kernels.get(path, track) == track and not is_placed:
                for folder in folders:
                    self._copy(path, folder / path.relative_to(self._root))

    def _is_a_loose_kernel(self, path: Path) -> bool:
        return path.parent == self._root and bool(KERNEL_NAME.fullmatch(path.name))

    def _copy(self, source: Path, target: Path) -> None:
        if target.is_dir() or any(map(Path.is_file, target.parents)):
            return
        if target.exists():
            earlier = source if self.number(source) <= self.number(target) else target
            if is_kernel(target):
                self._place(earlier, set_aside(target, self.number(earlier)))
            if earlier is source:
                return
        self._place(source, target)

    def _place(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        self._order[target] = self.number(source)


def _track_of(kernel: Path) -> str:
    for track in TRACKS.values():
        if own_name(kernel) in track.course_files:
            return track.name
    return _TRACK_BY_SUFFIX.get(kernel.suffix) or track_of(PythonFile(kernel)).name
