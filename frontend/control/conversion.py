"""Finds a function's source, and compiles its rewritten twin."""

import __future__

import ast
import copy
import dis
import linecache
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from importlib import import_module
from types import CodeType, FunctionType
from typing import Any

from .jumps import HOOKS
from .rewriting import GENERATED, Rewriter

_FILLERS = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}
_MARK = "<rewritten>"  # a constant of each twin


def converted_function(function: FunctionType) -> FunctionType | None:
    """None if there is no source, or it is no longer what the function was compiled from."""
    if _MARK in function.__code__.co_consts:
        return function
    linecache.lazycache(function.__code__.co_filename, function.__globals__)
    if (code := _converted_code(function.__code__, function.__code__.co_filename)) is None:
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


@lru_cache(maxsize=4096)
def _converted_code(code: CodeType, file: str) -> CodeType | None:
    source = "".join(linecache.getlines(file))
    try:
        originals, twins = _compiled(source, file, code)
    except (SyntaxError, ValueError, RecursionError):
        return None
    pairs = zip(_like(code, originals), _like(code, twins), strict=False)  # lambdas may share a line
    found = next((twin for original, twin in pairs if _fingerprint(original) == _fingerprint(code)), None)
    return found if found and set(found.co_freevars) <= set(code.co_freevars) else None


def _like(code: CodeType, candidates: list[CodeType]) -> list[CodeType]:
    key = code.co_qualname, code.co_firstlineno
    written = [each for each in candidates if GENERATED not in each.co_varnames]
    return [each for each in written if (each.co_qualname, each.co_firstlineno) == key]


def _compiled(source: str, file: str, code: CodeType) -> tuple[list[CodeType], list[CodeType]]:
    """All code in the module's statement that holds this code, as it is and rewritten."""
    statement = next((each for each in _statements(source) if code.co_firstlineno <= (each.end_lineno or 0)), None)
    return _both(statement, file, code.co_flags & __future__.annotations.compiler_flag) if statement else ([], [])


@lru_cache(maxsize=64)
def _statements(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


@lru_cache(maxsize=512)
def _both(statement: ast.stmt, file: str, flags: int) -> tuple[list[CodeType], list[CodeType]]:
    def compiled(tree: ast.stmt) -> CodeType:
        with warnings.catch_warnings(action="ignore"):  # the user has seen them
            return compile(ast.fix_missing_locations(ast.Module([tree], [])), file, "exec", flags, dont_inherit=True)

    twin = _linked(compiled(Rewriter().visit(copy.deepcopy(statement))))
    return list(_codes(compiled(statement))), list(_codes(twin))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _codes(each) if isinstance(each, CodeType) else ()


def _linked(code: CodeType) -> CodeType:
    """The hooks are a constant, so the twin needs no name in the user's module."""

    def link(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _linked(value)
        return import_module(".hooks", __package__) if isinstance(value, str) and value == HOOKS else value

    return code.replace(co_consts=(*map(link, code.co_consts), _MARK))


def _fingerprint(code: CodeType) -> list[Any]:
    """Every instruction, but for how it calls a method: that depends on what else the module imports."""
    kept = [each for each in dis.get_instructions(code) if each.opname not in _FILLERS]
    offsets = [each.offset for each in kept]

    def argument(instruction: dis.Instruction) -> Any:
        if instruction.opcode in dis.hasjrel:
            return bisect_left(offsets, instruction.argval)
        if isinstance(value := instruction.argval, CodeType):
            return _fingerprint(value)
        return value if isinstance(value, frozenset) else repr(value)  # 1 is not 1.0, and NaN is NaN

    return [(each.opname.replace("_METHOD", "_ATTR").replace("_BORROW", ""), argument(each)) for each in kept]
