"""Finds a function's source, and compiles the converted function from it."""

import __future__

import ast
import copy
import dis
import inspect
import itertools
import linecache
import re
import sys
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .jumps import HOOKS
from .rewriting import GENERATED, Rewriter, copied

_FILLERS = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}
_MARK = object()  # the last constant of each converted function
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def converted_function(function: FunctionType, hooks: ModuleType) -> FunctionType | None:
    """Returns None if there is no source, or it is no longer what the function was compiled from."""
    code = function.__code__
    if code.co_flags & _ASYNCHRONOUS:
        return None
    if code.co_consts and code.co_consts[-1] is _MARK:
        return function
    if (code := _converted_code(code, _source_file(function), hooks)) is None:
        return None
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    converted = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    converted.__kwdefaults__ = function.__kwdefaults__
    return converted


def _source_file(function: FunctionType) -> str:
    file = function.__code__.co_filename
    if file.startswith("<frozen "):  # Python has some of its own modules built in
        file = function.__globals__.get("__file__") or file
    linecache.lazycache(file, function.__globals__)
    return file


def _sources(file: str) -> Iterator[str]:
    """Gives the texts that code from this file may have been compiled from."""
    yield "".join(linecache.getlines(file))
    linecache.checkcache(file)  # it may have been edited and loaded again
    yield "".join(linecache.getlines(file))
    if file == "<string>":  # `python -c`
        yield from (text for option, text in itertools.pairwise(sys.orig_argv) if re.fullmatch("-[A-Za-z]*c", option))


@lru_cache(maxsize=4096)
def _converted_code(code: CodeType, file: str, hooks: ModuleType) -> CodeType | None:
    for source in filter(None, _sources(file)):
        try:
            originals, conversions = _compiled(source, code, hooks)
        except (SyntaxError, ValueError, RecursionError):
            continue
        for original, converted in zip(_like(code, originals), _like(code, conversions), strict=False):
            # Lambdas may share a line.
            if _fingerprint(original) == _fingerprint(code) and set(converted.co_freevars) <= set(code.co_freevars):
                return converted
    return None


def _like(code: CodeType, candidates: list[CodeType]) -> list[CodeType]:
    key = code.co_qualname, code.co_firstlineno
    written = [each for each in candidates if GENERATED not in each.co_varnames]
    return [each for each in written if (each.co_qualname, each.co_firstlineno) == key]


def _compiled(source: str, code: CodeType, hooks: ModuleType) -> tuple[list[CodeType], list[CodeType]]:
    """Returns all code in the module's statement that holds this code, as it is and converted."""
    statement = _holding(_statements(source), code.co_firstlineno)
    member = _holding(statement.body, code.co_firstlineno) if isinstance(statement, ast.ClassDef) else None
    flags = code.co_flags & __future__.annotations.compiler_flag
    return _both(statement, member, code.co_filename, flags, hooks) if statement else ([], [])


def _holding(statements: list[ast.stmt], line: int) -> ast.stmt | None:
    return next((each for each in statements if line <= (each.end_lineno or 0)), None)


@lru_cache(maxsize=64)
def _statements(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


@lru_cache(maxsize=512)
def _both(
    statement: ast.stmt, member: ast.stmt | None, file: str, flags: int, hooks: ModuleType
) -> tuple[list[CodeType], list[CodeType]]:
    """Of a class, only one `member` is compiled."""

    def compiled(tree: ast.stmt) -> CodeType:
        with warnings.catch_warnings(action="ignore"):  # the user has seen them
            return compile(ast.fix_missing_locations(ast.Module([tree], [])), file, "exec", flags, dont_inherit=True)

    if member and isinstance(statement, ast.ClassDef):
        statement = copy.copy(statement)
        statement.body = [member]
    converted = _linked(compiled(Rewriter().visit(copied(statement))), hooks)
    return list(_codes(compiled(statement))), list(_codes(converted))


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _codes(each) if isinstance(each, CodeType) else ()


def _linked(code: CodeType, hooks: ModuleType) -> CodeType:
    """The hooks are a constant, so the converted function needs no name in the user's module."""

    def link(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _linked(value, hooks)
        return hooks if isinstance(value, str) and value == HOOKS else value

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
