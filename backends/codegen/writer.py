"""Writes scalar expressions as Python for Numba, each in the outermost loop that can compute it.

Every value in the source is a vector of some lanes with an exact dtype (see `intrinsics`), so Numba's own
promotion rules never apply. No text of the user's reaches the source.
"""

import itertools
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...ir.index import Atom, Div, Index, Lookup, Mod, Var, vars_of
from ...ir.scalar import Scalar, value_of, walk
from ...ir.sizes import Size
from ...ir.types import BOOL, F16, F32, DType, short_name


def type_name(dtype: DType) -> str:
    return "boolean" if dtype == BOOL else short_name(dtype)


class Writer(ABC):
    """A device's subclass writes the loops, those of reductions included, and the accesses to memory."""

    converts_half: bool  # whether the device has instructions for that
    small_exponents: Container[int]  # those that its `whole_power` takes

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.indent = 1
        self.names: ChainMap[Scalar, str] = ChainMap()
        self.lanes: ChainMap[Var, int] = ChainMap()  # of each variable in scope: a vector covers that many steps
        self.buffers: dict[int, str] = {}  # by their number in the nest, in the order of the kernel's arguments
        self.sizes: list[int] = []  # those that are known only at run time, which the kernel is passed
        self.prologue: list[str] = []
        self.definitions: list[str] = []  # outside the function
        self._serial = itertools.count()

    @abstractmethod
    def reduce(self, each: Scalar) -> str: ...

    @abstractmethod
    def load(self, each: Scalar, mask: str = "") -> str: ...

    @abstractmethod
    def store(self, each: Scalar, value: str) -> str: ...

    @abstractmethod
    def declare(self, name: str, access: Scalar) -> None:
        """Make a buffer known, at its first use."""

    @abstractmethod
    def fault(self) -> str:
        """The buffer in which a bad index is reported."""

    def source(self, parameters: Iterable[str]) -> str:
        head = [*self.definitions, f"def kernel({', '.join(parameters)}):", *(f"    {line}" for line in self.prologue)]
        return "\n".join(head + self.lines) + "\n"

    def line(self, text: str) -> None:
        self.lines.append("    " * self.indent + text)

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def assign(self, text: str, prefix: str = "v") -> str:
        self.line(f"{(name := self.fresh(prefix))} = {text}")
        return name

    @contextmanager
    def scope(self, header: str = "", lanes: Mapping[Var, int] | None = None) -> Iterator[None]:
        """A block, or with no header a run of lines, in which more variables have values."""
        if header:
            self.line(f"{header}:")
        outer = self.indent, self.names, self.lanes
        self.indent += bool(header)
        self.names, self.lanes = self.names.new_child(), self.lanes.new_child(dict(lanes or {}))
        yield
        self.indent, self.names, self.lanes = outer

    def buffer(self, access: Scalar) -> str:
        if access.detail not in self.buffers:
            name = self.buffers[access.detail] = f"b{len(self.buffers)}"
            self.declare(name, access)
        return self.buffers[access.detail]

    def emit(self, roots: Sequence[Scalar]) -> None:
        """Write all that `roots` need and that the variables in scope suffice for."""
        needed = walk(roots, known=self.names)
        stored = {each.detail for each in roots if each.op == "store"}
        if stored and any(each.op == "load" and each.detail in stored for each in needed):
            needed.sort(key=lambda each: each.op == "store")  # in place, all old values are read before any is replaced
        for each in needed:
            if each not in self.names and each.vars <= self.lanes.keys():
                self.names[each] = self.define(each)

    def vector_var(self, variables: Iterable[Var]) -> Var | None:
        return next((var for var in variables if self.lanes[var] > 1), None)

    def define(self, each: Scalar) -> str:
        args = [self.names[arg] for arg in each.args if each.op != "reduce"]
        match each.op:
            case "const":
                value = value_of(each)
                return self.assign(f"{type_name(each.dtype)}({int(value) if each.dtype == BOOL else value!r})", "c")
            case "reduce":
                return self.reduce(each)
            case "load":
                return self.assign(self.load(each, *args))
            case "store":
                self.line(self.store(each, *args))
                return ""
            case "position":
                return self.assign(self.vector(each.index))
            case "within":
                var, size = self.vector_var(each.vars), self.size(each.detail)
                if var and each.index.stride(var) == 1:
                    return self.assign(f"run_within({self.index(each.index)}, {self.lanes[var]}, {size})")
                return self.assign(f"within({self.vector(each.index)}, {size})")
            case "cast" if {each.dtype, each.args[0].dtype} == {F16, F32} and self.converts_half:
                return self.assign(f"convert_half_natively({args[0]})")
            case "cast":
                return self.assign(f"{type_name(each.dtype)}({args[0]})")
            case "power" if each.dtype == F32 and value_of(each.args[1]) == 0.5:
                return self.assign(f"half_power({args[0]})")
            case "power" if each.dtype == F32 and (exponent := value_of(each.args[1])) in self.small_exponents:
                return self.assign(f"whole_power({args[0]}, {int(exponent)})")
            case "checked":
                args.insert(0, self.fault())
        return self.assign(f"{each.op}({', '.join(args)})")

    def size(self, size: int) -> str:
        """A literal, or the name of an argument."""
        if not isinstance(size, Size):
            return str(size)
        if size not in self.sizes:
            self.sizes.append(size)
        return f"size{self.sizes.index(size)}"

    def index(self, index: Index) -> str:
        """The index of the first lane, as a plain integer."""
        return index.format(self.atom, self.size)

    def atom(self, atom: Atom) -> str:
        return f"first({self.names[atom.value]})" if isinstance(atom, Lookup) else ""

    def vector(self, index: Index) -> str:
        """The index of every lane."""
        var = self.vector_var(index.vars)
        uneven = {
            atom: c for atom, c in index.terms.items() if var in vars_of(atom) and (atom != var or isinstance(c, Size))
        }
        even = index - Index(0, uneven)
        stride = var and even.stride(var)
        text = (
            f"ramp({self.index(even)}, {self.lanes[var]}, {stride})" if var and stride else f"i64({self.index(even)})"
        )
        for atom, c in uneven.items():
            if isinstance(atom, Div | Mod):
                function = "quotient" if isinstance(atom, Div) else "modulo"
                part = f"{function}({self.vector(atom.inner)}, {self.size(atom.by)})"
            elif isinstance(atom, Var):
                part = self.vector(Index(0, {atom: 1}))
            else:
                part = self.names[atom.value]
            text = f"add({text}, {part if c == 1 else f'mul({part}, {self.size(c)})'})"
        return text
