"""A kernel in a Python file. It is read here, and only a worker runs it."""

import ast
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gemmladder.errors import HarnessError
from gemmladder.files import shown_path
from gemmladder.kernels import sources
from gemmladder.kernels.language import Language, Loading
from gemmladder.kernels.triton_versions import triton_build
from gemmladder.operations.numbers import Numbers, numbers_in
from gemmladder.results.records import Parameters
from gemmladder.worker.loading import Origin, constant_assignments

MAX_CANDIDATES = 256
SOURCES = (".py", ".cu", ".cuh", ".h")


@dataclass(unsafe_hash=True)
class PythonFile(Language):
    path: Path
    within: Path | None = None  # in grading, the only folder whose files may be read for it

    def __post_init__(self) -> None:
        self.name, self.origin = self.path.stem, Origin(str(self.path.parent))

    def loading(self, function: str, parameters: Parameters) -> Loading:
        source = {"path": str(self.path), "function": function, "parameters": parameters}
        return Loading("gemmladder.worker.loading:from_file", source)

    def digest(self) -> str:
        return sources.source_hash(self.path, self.within)

    def imports(self) -> Collection[str]:
        return sources.all_imports(self.path)

    def build(self) -> str:
        return triton_build() if "triton" in self.imports() else ""

    def identifiers(self) -> Collection[str]:
        trees = map(sources.parse, sources.source_files(self.path, self.within))
        return set().union(*map(sources.identifiers, trees))

    def identifiers_from(self, function: str) -> Collection[str]:
        trees = map(sources.parse, sources.source_files(self.path, self.within))
        return sources.identifiers_from(function, [node for tree in trees for node in tree.body])

    def numbers(self) -> Numbers:
        used = sources.source_files(self.path, self.within)
        files = (path for path in used if path.suffix in SOURCES)
        return numbers_in("\n".join(path.read_text("utf-8", "replace") for path in files))

    def functions(self) -> Collection[str]:
        return sources.defined_names(sources.parse(self.path))

    def function_for(self, operation: str) -> str:
        """It has the operation's name, or else is the one function that no other here uses."""
        tree = sources.parse(self.path)
        if operation in sources.defined_names(tree):
            return operation
        defined = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
        names = (node for function in defined for node in ast.walk(function))
        used = {node.id for node in names if isinstance(node, ast.Name)} | {"launch_grid"}
        outermost = [one.name for one in defined if one.name not in used and one.name[0] != "_"]
        return outermost[0] if len(outermost) == 1 else operation

    def constant(self, name: str) -> Any:
        node = constant_assignments(sources.parse(self.path)).get(name)
        return node.value if isinstance(node, ast.Constant) else None

    def listing(self, function: str) -> dict[str, str]:
        paths = filter(Path.is_file, [self.path.with_suffix(".cu"), self.path])
        return {path.name: path.read_text("utf-8-sig", "replace") for path in paths}

    def idea(self) -> str:
        return sources.idea(self.path)

    def is_unwritten(self, function: str) -> bool:
        return sources.only_raises(sources.parse(self.path), function)

    def sweep(self) -> dict[str, list]:
        assignments = constant_assignments(sources.parse(self.path))
        if "SWEEP" not in assignments:
            return {}
        place = f"{shown_path(self.path)}, line {assignments['SWEEP'].lineno}: SWEEP"
        try:
            declared = ast.literal_eval(assignments["SWEEP"])
        except (ValueError, TypeError):
            declared = None
        if not isinstance(declared, dict) or not all(map(_is_value_list, declared.values())):
            raise HarnessError(f'{place} must be written out, like {{"TILE": [32, 64, 128]}}')
        for name in declared:
            if name not in assignments:
                raise HarnessError(f"{place} lists {name}, but no top-level line sets `{name} =`")
        if math.prod(map(len, declared.values())) > MAX_CANDIDATES:
            raise HarnessError(f"{place} has over {MAX_CANDIDATES} combinations")
        return {name: list(dict.fromkeys(values)) for name, values in declared.items()}


def _is_value_list(values: object) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) > 0
        and all(isinstance(value, int | float | str) for value in values)
    )
