"""The names that C sees, and the fields of its structs. Whatever a user has named becomes a plain identifier."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ....ir.sizes import is_measured, symbols_in
from ....ir.types import TensorType, symbol_places
from ...runtime.executable import Executable, Model
from .records import ResultRecord, TensorRecord

# The keywords of C and C++, and the macros in lower case that compilers and the usual headers define.
_RESERVED = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield
    compl concept const const_cast consteval constexpr constinit continue contract_assert decltype default delete do
    double dynamic_cast else enum explicit export extern false float for fortran friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile while xor xor_eq
    basename complex errno h_addr h_errno i386 imaginary linux math_errhandling noreturn sched_priority stderr stdin
    stdout unix
    """.split()  # noqa: SIM905
)
_MACRO_LIKE = re.compile(r"[A-Z].*|.*_t|(sa|si|st|sigev|d|s6|ifr|ifc)_\w+")


class StructField(NamedTuple):
    """An input or a result. `kind` is a TensorRecord's, and `offset` is that in its struct."""

    name: str
    identifier: str
    type: TensorType
    kind: int
    offset: int


class Interface(NamedTuple):
    """One entry's. Its struct of inputs starts with the `sizes`, which has the identifier for each symbol."""

    name: str
    prefix: str
    sizes: dict[str, str]
    inputs: list[StructField]
    results: list[StructField]


def prefix_for(stem: str) -> str:
    """What all of a file's names start with."""
    name = _plain(stem)
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def entry_prefixes(prefix: str, names: list[str]) -> list[str]:
    if len(names) == 1:
        return [prefix]
    return _distinct(f"{prefix}_{_plain(name) or 'entry'}" for name in names)


def interface_of(name: str, prefix: str, model: Model, executable: Executable[Any]) -> Interface:
    arguments = executable.inputs[: len(executable.inputs) - len(model.state)]
    places = symbol_places([type for _, type in arguments])
    symbols = sorted(places, key=places.__getitem__)
    wanted = [
        *(f"size_{_plain(each)}".rstrip("_") for each in symbols),
        *(_member(each, "input") for each, _ in arguments),
    ]
    identifiers, inputs = _distinct(wanted), []
    for number, (path, type) in enumerate(arguments):
        kind, place = TensorRecord.WRITTEN if number in model.written else TensorRecord.READ, len(symbols) + number
        inputs.append(StructField(path, identifiers[place], type, kind, 8 * place))

    paths, results, offset = model.signature.result_names(), [], 0
    members = _distinct(_member(path, "output") for path in paths)
    for path, member, type in zip(paths, members, executable.outputs, strict=True):
        kind = TensorRecord.MEASURED if any(map(is_measured, symbols_in(type))) else TensorRecord.RESULT
        results.append(StructField(path, member, type, kind, offset))
        offset += ResultRecord.SHAPE + 8 * type.rank
    return Interface(name, prefix, dict(zip(symbols, identifiers, strict=False)), inputs, results)


def _plain(text: str) -> str:
    """C reserves a leading underscore, and C++ two in a row."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")


def _member(text: str, fallback: str) -> str:
    name = _plain(text)
    if not name[:1].isalpha():
        return f"{fallback}_{name}".rstrip("_")
    return f"{name}_" if name in _RESERVED or _MACRO_LIKE.fullmatch(name) else name


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that has come before gets a number."""
    names = list(names)
    taken, counts, found = set(names), dict[str, int](), []
    for name in names:
        unique = name
        while name in counts and unique in taken:
            counts[name] += 1
            unique = f"{name.rstrip('_')}_{counts[name]}" + "_" * name.endswith("_")
        counts.setdefault(name, 1)
        taken.add(unique)
        found.append(unique)
    return found
