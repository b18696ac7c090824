"""A submission's C++ and CUDA."""

from pathlib import Path

from gemmladder.course.submissions import FOLDERS, KERNEL_NAME
from gemmladder.kernels.kernel import code_at
from gemmladder.kernels.language import Language
from gemmladder.kernels.native.cpp_file import DEFAULT_FLAGS, CppFile
from gemmladder.kernels.native.cuda_file import CudaFile
from gemmladder.kernels.native.recipe import Recipe
from gemmladder.worker.options import Options

_HEADER_FOLDERS = ("include", "src", "common")
_HELPER_SUFFIXES = (".c", ".cc", ".cpp")


class _SubmittedCpp(CppFile):
    def _recipe(self) -> Recipe:
        return _with_the_usual_layout(super()._recipe())


class _SubmittedCuda(CudaFile):
    def _recipe(self) -> Recipe:
        return _with_the_usual_layout(super()._recipe())


def submitted(path: Path, options: Options) -> Language:
    """Its own flags and its CMake are never used, since either can make a compiler run anything."""
    if isinstance(code_at(path), CudaFile):
        return _SubmittedCuda(path, "", options)
    return _SubmittedCpp(path, DEFAULT_FLAGS, options)


def _with_the_usual_layout(recipe: Recipe) -> Recipe:
    """What its CMake would most likely have said: where its headers and its helpers are."""
    own = recipe.path.parent
    places = [own, own.parent] if own.name in FOLDERS else [own]
    folders = [place / name for place in places for name in _HEADER_FOLDERS]
    includes = tuple(filter(Path.is_dir, folders))
    suffixes = {*_HELPER_SUFFIXES, recipe.path.suffix}
    helpers = [
        path
        for folder in (own, *includes)
        for path in sorted(folder.iterdir())
        if path.suffix in suffixes and path.is_file() and not KERNEL_NAME.fullmatch(path.name)
    ]
    return recipe._replace(includes=includes, spare_sources=tuple(helpers))
