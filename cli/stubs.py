"""`cellc stubs`: type stubs of `mindspore` for an editor, which cannot see names that are made at run time.

They are written on request, since installed stubs would hide a real MindSpore from the editor.
"""

import inspect
import keyword
import textwrap
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import cached_property
from inspect import Parameter
from pathlib import Path
from typing import Any

from ..backends.formats.atomic import write_atomically
from ..frontend.api.modules import ROOT, module, names
from ..frontend.api.paths import ALIASES, PATHS
from ..frontend.cell import Cell
from ..frontend.ops.record import Operator
from ..frontend.ops.spellings import Primitive, operator_of
from ..frontend.tensor import Tensor
from .main import UsageError

_MARK = "# Written by `cellc stubs`.\n"
_PREAMBLE = """\
import builtins as _builtins
import typing as _typing
import mindspore as _ms
import mindspore.nn as _nn
import mindspore.ops as _ops
"""
_ANY, _TENSOR = "_typing.Any", "_ms.Tensor"
_BASES = {Tensor: _TENSOR, Cell: "_nn.Cell", Primitive: "_ops.Primitive", Exception: "_builtins.Exception"}
_SELF = Parameter("self", Parameter.POSITIONAL_ONLY)
_UNKNOWN = Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)


def main(options: Namespace) -> None:
    folder = Path(options.folder, ROOT)
    files = {folder.joinpath(*path.split("."), "__init__.pyi"): text for path, text in stubs().items()}
    others = [folder / "__init__.py", *files]
    if taken := [file for file in others if file.exists() and not file.read_bytes().startswith(_MARK.strip().encode())]:
        raise UsageError(f"will not write into {folder}: {taken[0]} is not one of cellc's stubs.")
    for file, text in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, text.encode())
    print(folder)


def stubs() -> dict[str, str]:
    """Returns the text of each module's stub, by its path below `mindspore`."""
    paths = sorted([*PATHS, *ALIASES], key=lambda path: (path.count("."), path.startswith("_"), path))
    homes: dict[tuple[int, str], str] = {}  # the outermost module that has a member defines it for the others
    texts = {}
    for path in paths:
        owner = module(path)
        assert owner
        children = [each.rpartition(".")[2] for each in paths if each and each.rpartition(".")[0] == path]
        lines = [f"from . import {child} as {child}" for child in children]
        for name, member in sorted(names(owner).items()):
            if _is_public(name) and name not in children:
                if (home := homes.setdefault((id(member), name), path)) == path:
                    lines.append(_definition(name, member))
                else:
                    lines.append(f"from {ROOT}.{home}".rstrip(".") + f" import {name} as {name}")
        texts[path] = "\n".join([_MARK + _PREAMBLE, *lines, f"def __getattr__(name) -> {_ANY}: ...\n"])
    return texts


def _is_public(name: str) -> bool:
    return not name.startswith("_") and not keyword.iskeyword(name)


def _definition(name: str, member: Any) -> str:
    if inspect.isclass(member):
        bases = [text for base, text in _BASES.items() if issubclass(member, base) and member is not base]
        body = "\n".join([_docstring(member), *_members(member)])
        return f"class {name}({', '.join(bases)}):\n{textwrap.indent(body, '    ')}"
    if inspect.isfunction(member):
        return _function(name, member, _parameters(member))
    return f"{name}: {_ANY}"


def _members(kind: type) -> Iterator[str]:
    if record := operator_of(kind):
        yield _function("__init__", None, [_SELF, *_parameters(kind.constructor)])
        operands = [each for each in _parameters(record) if each.kind is not each.KEYWORD_ONLY]
        yield _function("__call__", record, [_SELF, *operands])
        return
    inherited = {each for base in _BASES if issubclass(kind, base) and kind is not base for each in base.__mro__}
    bases = [base for base in kind.__mro__[::-1] if base not in inherited and base.__module__ != "builtins"]
    own = {name: each for base in bases for name, each in vars(base).items()}
    for name, member in own.items():
        if not hasattr(kind, name) or not (_is_public(name) or (name.endswith("__") and inspect.isfunction(member))):
            continue
        if isinstance(member, staticmethod | classmethod):
            yield "@_builtins.staticmethod\n" + _function(name, member.__func__, _parameters(getattr(kind, name)))
        elif isinstance(member, property | cached_property) or not inspect.isfunction(member):
            yield f"{name}: {_ANY}"
        elif name != "__getattr__":
            function = operator_of(member) or member
            parameters = _parameters(function)
            takes_self = bool(parameters) and parameters[0].kind is not Parameter.VAR_POSITIONAL
            yield _function(name, function, [_SELF, *(parameters[1:] if takes_self else parameters)])
    if issubclass(kind, Cell) and "construct" in own:
        yield _function("__call__", own["construct"], [_SELF, *_UNKNOWN])
    yield f"def __getattr__(self, name) -> {_ANY}: ..."  # what a constructor sets is not known


def _parameters(function: Any) -> list[Parameter]:
    signature = function if isinstance(function, inspect.Signature) else inspect.signature(function)
    return list(signature.parameters.values())


def _function(name: str, function: Any, parameters: Sequence[Parameter]) -> str:
    """Arguments get no types: an operator takes numbers and arrays in many places where its body sees a Tensor."""
    if isinstance(function, Operator):
        function = function.body
        if all(each.kind is not each.VAR_POSITIONAL for each in parameters):  # it takes attributes by position too
            parameters = [_positional(each) if each.kind is each.KEYWORD_ONLY else each for each in parameters]
        if all(each.kind is not each.VAR_KEYWORD for each in parameters):  # such as `dim` for `axis`
            parameters = [*parameters, Parameter("synonyms", Parameter.VAR_KEYWORD)]
    words, has_default = [], False
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            words.append(str(each.replace(annotation=each.empty)))
            continue
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        has_default = has_default or each.default is not each.empty
        default = repr(each.default) if type(each.default) in (bool, int, str, type(None)) else "..."
        words.append(f"{each.name}: {_ANY} = {default}" if has_default else each.name)
    result = getattr(function, "__annotations__", {}).get("return")
    returned = "None" if name == "__init__" else _TENSOR if result in (Tensor, "Tensor") else _ANY
    return f"def {name}({', '.join(words)}) -> {returned}:\n    {_docstring(function)}"


def _positional(parameter: Parameter) -> Parameter:
    return parameter.replace(kind=Parameter.POSITIONAL_OR_KEYWORD)


def _docstring(member: Any) -> str:
    """It ends with the place of the source, to which an editor cannot jump from a stub."""
    if member is None:
        return "..."
    source = record.body if (record := operator_of(member)) else member
    place = f"Defined as `{source.__qualname__}` in `{source.__module__}`."
    return repr("\n\n".join(filter(None, [inspect.cleandoc(member.__doc__ or ""), place])))
