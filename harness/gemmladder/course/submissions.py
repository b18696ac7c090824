"""What a submission's kernels are called, and the folders that hold them."""

import re
from pathlib import PurePath, PurePosixPath
from typing import TypeVar

AnyPath = TypeVar("AnyPath", bound=PurePath)

FOLDERS = ("cpu", "gpu", "npu", "part2")
NATIVE_SUFFIXES = (".cpp", ".cu")
_SET_ASIDE = "_replaced_"

# A browser adds " (1)" to a file that it has seen before, and Canvas adds "-1". From the ninth
# upload of one name, Canvas adds a UUID.
COPY_MARK = r"(?: ?\(\d+\)|-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|-\d+)"
KERNEL_NAME = re.compile(
    r"o(?P<level>[0-9]+)_.+\.(?:py|cpp|cu)"
    rf"|(?P<whole>conv_npu|conv2d|gemm_cpu|gemm_gpu)(?:{COPY_MARK}|(?:{_SET_ASIDE}\d+)+)?"
    r"\.(?:py|cpp|cu)",
    re.IGNORECASE,
)


def is_kernel(path: PurePath) -> bool:
    is_native = path.suffix.lower() in NATIVE_SUFFIXES and path.parent.name.lower() in FOLDERS
    return is_native or bool(KERNEL_NAME.fullmatch(path.name))


def set_aside(kernel: AnyPath, number: int) -> AnyPath:
    """Its name once a later upload has taken its own. The later may be only the starter's stub."""
    return kernel.with_stem(f"{kernel.stem}{_SET_ASIDE}{number}")


def own_name(path: PurePath) -> str:
    """What a file was called before it was set aside."""
    return re.sub(rf"({_SET_ASIDE}\d+)+(?=\.\w+$)", "", path.name)


def usual_spelling(path: PurePosixPath) -> PurePosixPath:
    """CPU/Conv_NPU-1.PY is cpu/conv_npu.py. Other names stay, since code may refer to them."""
    folders = [part.lower() if part.lower() in FOLDERS else part for part in path.parts[:-1]]
    if kernel := KERNEL_NAME.fullmatch(path.name):
        is_whole = kernel["whole"] and _SET_ASIDE not in path.stem
        stem = kernel["whole"].lower() if is_whole else path.stem
        return PurePosixPath(*folders, stem + path.suffix.lower())
    return PurePosixPath(*folders, path.name)
