"""Gives the code that Numba compiles a table of its source lines.

Numba's own `debug=True` stops inlining and adds bounds checks, so it would profile another
kernel. A table of lines alone leaves the machine code as it is.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import codegen, dispatcher, lowering

from gemmladder.backends.cpu.inside.source_lines import Line, Stacks, in_numba_library

_TABLE = "gemmladder_places"  # the file that tables name. Its line n stands for the nth place
_WARN_IF_DIFFERENT = 2  # how LLVM treats a module's flag when it links two modules


class NumbaLines:
    def __init__(self, is_own: Callable[[str], bool]) -> None:
        """Make it before the kernel is loaded."""
        self._places: list[Line] = []
        self._libraries: list[Any] = []  # Numba's, of those that have a table
        self._is_own = cache(is_own)
        self._numbers: dict[ir.Instruction, int] = {}  # of each instruction's place
        self._described: set[str] = set()  # the functions that have lines
        lower_statement = lowering.Lower.lower_inst
        add_module = codegen.CPUCodeLibrary.add_ir_module

        def lower_and_note(lower: Any, statement: Any) -> None:
            known = {block: len(block.instructions) for block in lower.function.blocks}
            lower_statement(lower, statement)
            if not lower.context.enable_debuginfo:
                self._note(lower.function, known, statement.loc)

        def describe_and_add(library: Any, module: ir.Module) -> None:
            if self._describe(module):
                library.enable_object_caching()  # or its object file would not be kept
                self._libraries.append(library)
            add_module(library, module)

        lowering.Lower.lower_inst = lower_and_note
        codegen.CPUCodeLibrary.add_ir_module = describe_and_add
        dispatcher.Dispatcher.enable_caching = lambda _: None  # cached code has no table

    def stacks(self, addresses: list[int]) -> Stacks:
        stacks = {}
        for library in dict.fromkeys(self._libraries):
            for address, stack in in_numba_library(library, addresses).items():
                stacks[address] = [
                    self._places[line - 1] if file.endswith(_TABLE) else (file, line)
                    for file, line in stack
                ]
        return stacks

    def _note(self, function: ir.Function, known: dict[ir.Block, int], location: Any) -> None:
        """Note the place of the instructions that a statement has added to the function."""
        if not (location.line and self._is_own(location.filename)):
            return
        self._places.append((location.filename, location.line))
        for block in function.blocks:
            for instruction in block.instructions[known.get(block, 0) :]:
                self._numbers.setdefault(instruction, len(self._places))

    def _describe(self, module: ir.Module) -> bool:
        """Add the table, if the module has the user's code or calls it."""
        functions = list(filter(self._needs_lines, module.functions))
        if not functions or "llvm.dbg.cu" in module.namedmetadata:
            return False
        file, unit = _compile_unit(module)
        signature = module.add_debug_info("DISubroutineType", {"types": module.add_metadata([])})
        for function in functions:
            fields = {"name": function.name, "file": file, "type": signature, "unit": unit}
            scope = module.add_debug_info("DISubprogram", fields, is_distinct=True)
            function.set_metadata("dbg", scope)
            for instruction in _instructions(function):
                place = {"line": self._numbers.pop(instruction, 0), "scope": scope}
                instruction.set_metadata("dbg", module.add_debug_info("DILocation", place))
            self._described.add(function.name)
        return True

    def _needs_lines(self, function: ir.Function) -> bool:
        """Code that is inlined into a function without lines loses its own, as prange's would."""
        return any(
            instruction in self._numbers
            or getattr(getattr(instruction, "callee", None), "name", None) in self._described
            for instruction in _instructions(function)
        )


def _instructions(function: ir.Function) -> list[ir.Instruction]:
    return [instruction for block in function.blocks for instruction in block.instructions]


def _compile_unit(module: ir.Module) -> tuple[ir.DIValue, ir.DIValue]:
    file = module.add_debug_info("DIFile", {"filename": _TABLE, "directory": ""})
    fields = {
        "language": ir.DIToken("DW_LANG_C"),
        "file": file,
        "emissionKind": ir.DIToken("LineTablesOnly"),
    }
    unit = module.add_debug_info("DICompileUnit", fields, is_distinct=True)
    module.add_named_metadata("llvm.dbg.cu", unit)
    integer = ir.IntType(32)
    for name, version in (("Dwarf Version", 4), ("Debug Info Version", 3)):
        flag = [integer(_WARN_IF_DIFFERENT), name, integer(version)]
        module.add_named_metadata("llvm.module.flags", flag)
    return file, unit
