"""Puts an object file and its header together."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ....ir.errors import ArgumentError, UnsupportedError
from ....ir.types import ALIGNMENT
from ...formats.atomic import replacing
from ...runtime.executable import Executable, Model
from ...runtime.recipes import EntryWeights
from ...runtime.slots import Slot
from ..compiler import compile, compile_native
from ..runtime.executor import CpuKernel
from ..target import Target, describe, is_x86
from . import elf
from .description import RECORDS, Description
from .header import BANNER, header_text
from .interface import entry_prefixes, interface_of, prefix_for
from .runtime import calls  # noqa: F401  (it defines the last of the FUNCTIONS)
from .runtime.language import FUNCTIONS, LIBC

# What LLVM itself may call, in the C library and in its part for mathematics.
_STRINGS = {"memcpy", "memmove", "memset"}
_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor fma fmax fmin fmod hypot"
)
_MATH += " ldexp lgamma log log10 log1p log2 nearbyint pow rint round roundeven sin sincos sinh sqrt tan tanh trunc"
_LIBM = {name + suffix for name in _MATH.split() for suffix in ("", "f")}

Entries = Mapping[str, tuple[Model, Executable[Any], EntryWeights]]


def header_path(path: str | os.PathLike[str]) -> Path:
    """It raises if that is a file of the user's, who has not named it."""
    header = Path(path).with_suffix(".h")
    if header.exists():
        with header.open("rb") as file:
            if file.read(len(BANNER)) != BANNER.encode():
                message = f"Saving {path} would replace {header}, which cellc has not written."
                raise ArgumentError(message, "Remove that file, or choose another name.")
    return header


def write(path: str | os.PathLike[str], entries: Entries, updated: Iterable[Slot], target: Target) -> None:
    """The executables must be for `target`, which is a `standalone_target`."""
    header, prefix, description = header_path(path), prefix_for(Path(path).stem), Description(updated)
    file, interfaces = elf.ObjectFile(elf.X86_64 if is_x86(target.triple) else elf.AARCH64), []
    for (name, (model, executable, weights)), own in zip(
        entries.items(), entry_prefixes(prefix, [*entries]), strict=True
    ):
        interfaces.append((interface := interface_of(name, own, model, executable), executable))
        description.add_entry(interface, executable, weights)
    root = description.model(target)

    exported = _exported(prefix, [interface.prefix for interface, _ in interfaces], root.offset)
    text = "\n".join(exported.values()) + _DECLARATIONS
    family = describe(target.triple, "", "", is_pic=True)
    file.add_object(compile(text, family, lambda _: text).code)
    for symbol, function in FUNCTIONS.items():
        file.add_object(compile_native(symbol, partial(_same, function), target, symbol).code)
    _add_kernels(file, [executable for _, executable in interfaces])
    file.add_records(RECORDS, bytes(description.content), description.addresses)
    for symbol, content in description.arrays.items():
        file.add_array(symbol, content, ALIGNMENT)

    text = header_text(Path(path).name, prefix, target, _libraries(file.undefined()), interfaces)
    # Neither takes its place until both are whole.
    with replacing(header) as partial_header, replacing(path) as partial_object:
        partial_header.write_text(text, "ascii")
        with partial_object.open("wb") as stream:
            stream.writelines(file.pieces(exported))


def _same(function: Callable[..., Any]) -> Callable[..., Any]:
    return function


def _add_kernels(file: elf.ObjectFile, executables: Iterable[Executable[Any]]) -> None:
    seen = set()
    for action, _ in (step for executable in executables for step in executable.steps):
        if isinstance(action, CpuKernel) and action.binary.symbol not in seen:
            for each in (action.binary, *action.binary.routines):
                if each.symbol not in seen:
                    seen.add(each.symbol)
                    file.add_object(each.code)
            file.rename(action.binary.symbol, action.name)


def _libraries(undefined: Iterable[str]) -> str:
    others = set(undefined) - LIBC - _STRINGS
    if unknown := sorted(others - _LIBM):
        raise UnsupportedError(f"This model's code needs {', '.join(unknown)}, which the C library does not have.")
    return "-pthread -lm" if others else "-pthread"


def _exported(prefix: str, entries: list[str], root: int) -> dict[str, str]:
    """The functions of the header in LLVM's text, by name. Each calls one of the runtime's, which take only int64s."""
    model = f"i64 ptrtoint (ptr getelementptr (i8, ptr @{RECORDS}, i64 {root}) to i64)"
    functions = {
        f"{prefix}_new_context": ("i32", "new_context", ["i32", "ptr"], [model]),
        f"{prefix}_free_context": ("void", "free_context", ["ptr"], []),
        f"{prefix}_message": ("ptr", "message", ["ptr"], []),
        f"{prefix}_reset": ("i32", "reset", ["ptr"], []),
        f"{prefix}_seed": ("i32", "seed", ["ptr", "i32"], []),
    }
    functions |= {f"{own}_run": ("i32", "call", ["ptr"] * 3, [f"i64 {number}"]) for number, own in enumerate(entries)}
    return {name: _wrapper(name, *each) for name, each in functions.items()}


def _wrapper(name: str, result: str, callee: str, parameters: list[str], more: list[str]) -> str:
    widened = [
        f"%w{n} = {'sext' if type == 'i32' else 'ptrtoint'} {type} %p{n} to i64" for n, type in enumerate(parameters)
    ]
    lines = [
        *widened,
        f"%r = call i64 @cellc.{callee}({', '.join([*(f'i64 %w{n}' for n in range(len(parameters))), *more])})",
    ]
    if result == "void":
        lines.append("ret void")
    else:
        lines += [f"%n = {'trunc' if result == 'i32' else 'inttoptr'} i64 %r to {result}", f"ret {result} %n"]
    listed = ", ".join(f"{type} %p{n}" for n, type in enumerate(parameters))
    return "\n  ".join([f"define {result} @{name}({listed}) {{", *lines]) + "\n}"


_DECLARATIONS = f"""
@{RECORDS} = external hidden constant i8
declare i64 @cellc.new_context(i64, i64, i64)
declare i64 @cellc.free_context(i64)
declare i64 @cellc.message(i64)
declare i64 @cellc.reset(i64)
declare i64 @cellc.seed(i64, i64)
declare i64 @cellc.call(i64, i64, i64, i64)
"""
