"""Builds C and C++ with the system's compiler."""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from gemmladder.emulators.cuda.cache import remembered
from gemmladder.errors import Unavailable
from gemmladder.kernels.native.build import Build, Entries, Refused
from gemmladder.kernels.native.instrumented.program import Built, NotTried, Sanitizer

# Only what an entry reaches is kept, so a call that only `main` makes need not be defined.
_COMPILING = ("-w", "-fPIC", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections")
_IS_MAC = sys.platform == "darwin"
_DROP_UNUSED = "-Wl,-dead_strip" if _IS_MAC else "-Wl,--gc-sections"
_ALL_DEFINED = () if _IS_MAC else ("-Wl,--no-undefined",)
# Linked with one of these, a library would make the whole process flush tiny values to zero.
_FAST_MATH = re.compile(r"-Ofast|-f.*math.*")

INSTRUMENTED = Path(__file__).with_name("instrumented")
_UNDEFINED_BEHAVIOUR = "signed-integer-overflow,alignment,bounds,return"
_SANITIZING = {
    "address": [
        f"-fsanitize=address,{_UNDEFINED_BEHAVIOUR}",
        "-fno-sanitize-recover=signed-integer-overflow,bounds",
    ],
    "thread": ["-fsanitize=thread"],
}
# addr2line 2.40 misreads the file names of DWARF 5.
_INSTRUMENTING = (
    "-g1",
    "-gdwarf-4",
    "-fno-lto",
    "-D_GLIBCXX_NO_ASSERTIONS",
    "-D_GLIBCXX_SANITIZE_VECTOR",
    "-U_FORTIFY_SOURCE",
)
_ATTEMPTS = (
    ("-O0", "-ftrivial-auto-var-init=pattern", "-fstack-clash-protection"),
    ("-O0",),  # an older compiler cannot fill unset variables
    ("-O1",),  # some intrinsics and assembly compile only once constants are folded
)
# The driver and its sanitizer define what an instrumented library leaves undefined.
_LOOSE = ("-Wl,-undefined,dynamic_lookup",) if _IS_MAC else ("-Wl,--wrap=aligned_alloc,-zmuldefs",)
# A sanitizer can follow exceptions only if C++'s library is loaded as early as it is.
_KEEP_UNUSED = () if _IS_MAC else ("-Wl,--no-as-needed",)


def compiler_for(path: Path) -> str:
    variable, *usual = ("CC", "gcc", "clang") if path.suffix == ".c" else ("CXX", "g++", "clang++")
    names = [os.environ[variable]] if os.environ.get(variable) else usual
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise Unavailable(
        f"{path.name} needs a compiler, and there is no {' or '.join(names)} here. Install one "
        "with `sudo apt install g++`, or on macOS with `brew install gcc`, and then name it in "
        f"{variable}"
    )


class HostBuild(Build):
    @property
    def compiler(self) -> str:
        return compiler_for(self.recipe.path)

    def library(self, entries: Entries) -> bytes:
        """A shared library with these entries, under the recipe's own flags."""

        def make(scratch: Path) -> bytes:
            library = scratch / "made"
            self._make_library(library, entries, ["-gdwarf-4", "-g1"], _ALL_DEFINED)
            return library.read_bytes()

        return self._once(("library", entries), make, entries)

    def instrumented(self, entries: Entries, sanitizer: Sanitizer) -> Built:
        """The library under a sanitizer, with a program that calls it. It can raise `NotTried`."""

        def make(scratch: Path) -> Built | NotTried:
            sanitizing = _SANITIZING[sanitizer]
            try:
                version = self._run([self.compiler, "--version"], scratch, "compile")
                driver = self._driver(scratch, sanitizer, version)
            except Refused as refused:
                name = Path(self.compiler).name
                return NotTried(f"{name} lacks the {sanitizer} sanitizer: {refused}")
            is_clang = "clang" in version
            # clang would leave out the blocks whose running it can infer.
            tracing = f"-fsanitize-coverage={'bb,no-prune,' if is_clang else ''}trace-pc"
            reason = ""
            for attempt in _ATTEMPTS:
                compiling = [*sanitizing, tracing, *_INSTRUMENTING, *attempt]
                if self.recipe.path.suffix == ".c":  # unoptimised, C's inline functions need code
                    compiling.append("-fgnu89-inline")
                try:
                    self._make_library(scratch / "made", entries, compiling, _LOOSE)
                except Refused as refused:
                    reason = str(refused)
                else:
                    return Built((scratch / "made").read_bytes(), driver)
            return NotTried(f"it does not compile under the {sanitizer} sanitizer: {reason}")

        built = self._once((sanitizer, entries), make)
        if isinstance(built, NotTried):
            raise built
        return built

    def _driver(self, scratch: Path, sanitizer: Sanitizer, version: str) -> bytes:
        """It is compiled without the sanitizer and linked with it, once for each compiler."""
        names = ["driver", "turns", "openmp"] if sanitizer == "thread" else ["driver"]
        source = "#define FINDS_RACES\n" if sanitizer == "thread" else ""
        source += "".join((INSTRUMENTED / f"{name}.c").read_text() for name in names)
        compiling = ["-w", "-O1", "-fPIE", f"-I{INSTRUMENTED}", "-c", "-xc"]
        linking = [*_SANITIZING[sanitizer], "-rdynamic", "-pie", "-pthread", *_KEEP_UNUSED, "-ldl"]

        def make() -> str:
            driver = scratch / "driver"
            driver.with_suffix(".c").write_text(source)
            command = [self.compiler, *compiling, f"{driver}.c", "-o", f"{driver}.o"]
            self._run(command, scratch, "compile")
            self._run([self.compiler, f"{driver}.o", *linking, "-o", driver], scratch, "link")
            return driver.read_bytes().hex()

        return bytes.fromhex(remembered([self.compiler, version, source, linking], make))

    def _make_library(
        self, library: Path, entries: Entries, compiling: Sequence[str], linking: Sequence[str]
    ) -> None:
        scratch = library.parent

        def compile_(path: Path) -> Path:
            return self._compile(self._wrapped(scratch, path, entries), compiling)

        self._linked(compile_, lambda objects: self._link(objects, library, linking))

    def _compile(self, source: Path, more: Sequence[str]) -> Path:
        made = source.with_name(f"{source.name}.o")
        command = [*self._command_for(source), *_COMPILING, *more, "-c", source, "-o", made]
        self._run(command, source.parent, "compile")
        return made

    def _link(self, objects: list[Path], library: Path, more: Sequence[str]) -> None:
        sources = [path.with_suffix("") for path in objects]
        linker = compiler_for(max(sources, key=lambda source: source.suffix != ".c"))
        flags = [flag for flag in self.recipe.flags if not _FAST_MATH.fullmatch(flag)]
        command = [linker, "-w", *flags, "-shared", *objects, *self.recipe.libraries]
        command += ["-lm", "-pthread", _DROP_UNUSED, *more, "-o", library]
        self._run(command, library.parent, "link")

    def _command_for(self, source: Path) -> list[object]:
        flags = list(self.recipe.flags)
        if (source.suffix == ".c") != (self.recipe.path.suffix == ".c"):
            flags = [flag for flag in flags if not flag.startswith("-std=")]
        return [compiler_for(source), *flags, *(f"-I{path}" for path in self.recipe.includes)]

    def _preprocessing(self, source: Path) -> list[object]:
        return [*self._command_for(source), "-w", "-E", "-dD", source]

    def _try_alone(self, scratch: Path, source: Path) -> None:
        self._link([self._compile(source, [])], scratch / "made", [])

    def _advice(self, reason: str) -> str:
        if not re.search(r"openmp|omp\b", reason, re.IGNORECASE):
            return super()._advice(reason)
        return (
            "It has no OpenMP, like Apple's clang. Run `brew install gcc` and name its g++ in CXX "
            'and its gcc in CC, or do without, as in --flags "-O3"'
        )
