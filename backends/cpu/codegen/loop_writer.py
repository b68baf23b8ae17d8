"""Writes vectorized loops for the CPU: those of a nest, and those of its reductions."""

import functools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....ir import scalar
from ....ir.index import Index, Var, index_of, trips, unflatten
from ....ir.scalar import Scalar, walk
from ....ir.sizes import Size, at_most, content, divides, size_hint
from ....ir.types import F32, F64, DType
from ...codegen.writer import Writer, type_name
from ..target import CACHE_LINE, Target
from .vectorize import is_short, op_cost, reduction_vector

LONG_SUM = 512  # steps into one float32 total, beyond which it is kept in float64
SHORT_SUM = 64
ROW_CACHE_BYTES = 1 << 16
WORTH_CACHING = 8  # instructions
SHORT_VECTOR = 4


class Pointer(NamedTuple):
    """An expression for a buffer, as an argument of `LoopWriter.call`."""

    text: str
    dtype: DType


def widths(extent: int, lanes: int) -> list[int]:
    """Of the vectors that cover a loop: whole ones, then the rest as one, or in short steps if it is not known yet."""
    if isinstance(rest := extent % lanes, Size):
        least = math.gcd(content(extent), lanes)
        return [lanes, *([SHORT_VECTOR] if least < SHORT_VECTOR < lanes and not lanes % SHORT_VECTOR else []), least]
    return ([lanes] if extent != rest else []) + ([rest] if rest else [])


def _is_plain(root: Scalar) -> bool:
    return not any(each.over or each.op == "checked" for each in walk([root]))


def _own_cost(root: Scalar) -> int:
    return sum(op_cost(each) for each in walk([root]) if each.vars and each.op != "load")


class LoopWriter(Writer):
    """A vector spans several registers: LLVM splits it, which unrolls the loop at no cost in source."""

    small_exponents = frozenset(range(-6, 7)) - {0}  # no such power of a float32 leaves the range of float64

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.converts_half = target.converts_half
        self.target, self.register_lanes = target, target.lanes(F32)
        self.row_caches: dict[Scalar, str] = {}
        self.row_var: Var | None = None
        self.fetched: dict[Scalar, Index | int] = {}  # accesses that also ask for what lies so much further
        self.streamed: set[Scalar] = set()  # stores that go past the caches
        self.workspace = 0  # see `Code`
        self.cached: ChainMap[Scalar, bool] = ChainMap()  # those that an earlier loop in scope has filled
        self.routines: dict[str, str] = {}  # the names of those that the kernel calls, by what follows the name

    @contextmanager
    def scope(self, header: str = "", lanes: Mapping[Var, int] | None = None) -> Iterator[None]:
        outer, self.cached = self.cached, self.cached.new_child()
        with super().scope(header, lanes):
            yield
        self.cached = outer

    def call(self, intrinsic: str, **arguments: int | str | Pointer) -> str:
        """An expression that calls an intrinsic as a routine, which is compiled once for all kernels.

        An int is built into the routine. A str is an expression for an integer that is passed to it, as a Pointer is.
        """
        passed = {name: each for name, each in arguments.items() if isinstance(each, str | Pointer)}
        inside = [
            f"{type_name(each.dtype)}_at({name})" if isinstance(each, Pointer) else name if name in passed else each
            for name, each in arguments.items()
        ]
        text = f"({', '.join(passed)}):\n    return {intrinsic}({', '.join(map(str, inside))})\n"
        if text not in self.routines:
            self.routines[text] = f"{intrinsic}{len(self.routines)}"
            self.definitions.append(f"def {self.routines[text]}{text}")
        values = [each.text if isinstance(each, Pointer) else each for each in passed.values()]
        return f"{self.routines[text]}({', '.join(values)})"

    def loop(self, var: Var, lanes: int, body: Callable[[], None], only_rest: bool = False) -> None:
        start = 0
        for width in widths(var.extent, lanes):
            stop = var.extent if divides(width, var.extent - start) else var.extent // width * width
            if only_rest and width == lanes:
                pass
            elif stop == start + width:
                self.line(f"{var.name} = {self.size(start)}")
                with self.scope(lanes={var: width}):
                    body()
            else:
                bounds = self.size(stop) if lanes == 1 else f"{self.size(start)}, {self.size(stop)}, {width}"
                with self.scope(f"for {var.name} in range({bounds})", {var: width}):
                    body()
            start = stop

    def whole_or_rest(self, name: str, wholes: int, rest: int) -> list[tuple[str, bool]]:
        """The header of each branch, and whether it is for a whole step. `name` is below `wholes` for those."""
        return [(f"if {name} < {self.size(wholes)}", True), ("else", False)] if wholes and rest else [("", not rest)]

    def nest(self, loops: Sequence[Var], vector: Var | None, lanes: int, roots: Sequence[Scalar]) -> None:
        self.emit(roots)
        assert loops or all(root in self.names for root in roots), "a store depends on a loop that the nest lacks"
        if loops:
            self.loop(loops[0], lanes if loops[0] == vector else 1, lambda: self.nest(loops[1:], vector, lanes, roots))

    def tasks(self, loops: Sequence[Var], vector: Var | None, lanes: int, body: Callable[[], None]) -> int:
        """One loop from `begin` to `end` in the place of several. Returns the number of tasks."""
        counts = [-(-var.extent // lanes) if var == vector else var.extent for var in loops]
        task = Var("task", math.prod(counts))
        with self.scope("for task in range(begin, end)", dict.fromkeys(loops, 1)):
            for var, index in zip(loops, unflatten(index_of(task), counts), strict=True):
                self.line(f"{var.name} = {self.index(index * (lanes if var == vector else 1))}")
            if vector is None or vector not in loops:
                body()
                return task.extent
            rest = vector.extent % lanes
            for header, is_whole in self.whole_or_rest(vector.name, vector.extent - rest, rest):
                with self.scope(header, {vector: lanes}):
                    body() if is_whole else self.loop(vector, lanes, body, only_rest=True)
        return task.extent

    def reduce(self, each: Scalar) -> str:
        (term,), op = each.args, each.detail
        if outer := self.vector_var(each.vars):  # every lane has a total of its own
            vector, lanes, counts = None, 1, [self.lanes[outer]]
        else:
            vector = reduction_vector(each, self.register_lanes)
            # Four registers of totals hide the latency of an addition.
            lanes = self.register_lanes * (4 if size_hint(vector.extent) >= 32 * self.register_lanes else 2)
            counts = widths(vector.extent, lanes)
        long_sum = op == "add" and each.dtype == F32 and not at_most(trips(each.over), LONG_SUM * min(lanes, counts[0]))
        over = each.over
        if long_sum and outer:
            term, over = self._in_short_sums(term, over)
        term = scalar.cast(term, F64) if long_sum else term
        self.emit([start := scalar.const(scalar.identity(op, term.dtype), term.dtype)])
        totals = {count: self.assign(f"splat({self.names[start]}, {count})", "total") for count in counts}

        is_product = op == "add" and term.op == "mul" and term not in self.names and term.dtype.kind == "f"
        parts = term.args if is_product else (term,)

        def accumulate(loops: Sequence[Var]) -> None:
            self.emit(parts)
            if loops:
                self.loop(loops[0], lanes if loops[0] == vector else 1, lambda: accumulate(loops[1:]))
            else:
                total = totals[self.lanes[vector] if vector else counts[0]]
                values = ", ".join(self.names[part] for part in parts)
                self.line(
                    f"{total} = {op}({total}, {values})" if parts == (term,) else f"{total} = fma({values}, {total})"
                )

        filled = [value for value in walk([term], known=self.names) if value in self.row_caches]
        accumulate(sorted(over, key=lambda var: var == vector))
        self.cached.update(dict.fromkeys(filled, True))
        folded = [f"fold_{op}({total})" if vector else total for total in totals.values()]
        text = functools.reduce(lambda a, b: f"{op}({a}, {b})", folded)
        return self.assign(f"{type_name(each.dtype)}({text})" if long_sum else text)

    def _in_short_sums(self, term: Scalar, over: tuple[Var, ...]) -> tuple[Scalar, tuple[Var, ...]]:
        """The terms and the loops of the same sum, where runs of its innermost loop are first summed in float32."""
        *others, last = over
        count = max(n for n in range(1, SHORT_SUM + 1) if divides(n, last.extent))
        if count < SHORT_VECTOR or last not in term.vars:
            return term, over
        run = Var(f"{last.name}_run", last.extent // count, last.depth)
        step = Var(f"{last.name}_step", count, last.depth)
        values = {last: index_of(run) * count + index_of(step)}
        term, *loads = scalar.substitute([term, *self.fetched], values)
        distances = [(Index() + ahead).substitute(values) for ahead in self.fetched.values()]
        self.fetched |= dict(zip(loads, distances, strict=True))
        return scalar.make("reduce", F32, term, detail="add", over=(step,)), (*others, run)

    def plan_row_caches(self, stores: Sequence[Scalar], var: Var) -> None:
        """Keep costly values that several loops over `var` need, such as a softmax's exponentials."""
        reductions = [each for each in walk(stores) if each.over == (var,)]
        loops = [set(walk(roots, known=set(reductions))) for roots in [stores, *(each.args for each in reductions)]]
        room = ROW_CACHE_BYTES
        self.row_var = var
        for each in reversed(walk(stores)):
            size = var.extent * each.dtype.itemsize
            shared = var in each.vars and sum(each in loop for loop in loops) > 1
            if shared and op_cost(each) >= WORTH_CACHING and at_most(size, room):
                self.row_caches[each] = self.scratch(each.dtype, var.extent, "row")
                room -= size

    def hoist_rows(self, stores: Sequence[Scalar], var: Var, lanes: int) -> None:
        """Do before all loops what only `var` changes, if it is costly or stored, such as a scale for each channel."""
        read = [arg for each in walk(stores) if each.vars - {var} for arg in each.inputs() if arg.vars == {var}]
        rows = [each for each in dict.fromkeys(read) if _is_plain(each) and _own_cost(each) >= WORTH_CACHING // 2]
        if not at_most(sum(var.extent * each.dtype.itemsize for each in rows), ROW_CACHE_BYTES // 4):
            rows = []
        early = [each for each in stores if each.vars == {var} and _is_plain(each)]
        if rows or early:
            self.row_caches |= {each: self.scratch(each.dtype, var.extent, "row") for each in rows}
            self.row_var = var
            self.loop(var, lanes, lambda: self.emit(rows + early))
            self.cached.update(dict.fromkeys(rows, True))
            self.names.update(dict.fromkeys(early, ""))

    def emit(self, roots: Sequence[Scalar]) -> None:
        var = self.row_var
        if var and var in self.lanes:
            for each in walk(roots, known=self.names):
                if each in self.cached:
                    self.names[each] = self.assign(f"load({self.row_caches[each]}, {var.name}, {self.lanes[var]})")
        super().emit(roots)

    def define(self, each: Scalar) -> str:
        if each.op == "exp" and each.dtype == F32 and "+avx512vl" in self.target.features:
            name = self.assign(f"exp_by_scaling({self.names[each.args[0]]})")
        else:
            name = super().define(each)
        if each in self.row_caches and self.row_var:
            self.line(f"store({self.row_caches[each]}, {self.row_var.name}, {self.lanes[self.row_var]}, {name})")
        return name

    def declare(self, name: str, access: Scalar) -> None:
        self.prologue.append(f"{name} = {type_name(access.dtype)}_buffer(args, {len(self.buffers)})")

    def fault(self) -> str:
        return "i64_buffer(args, 0)"

    def scratch(self, dtype: DType, size: int, prefix: str) -> str:
        if isinstance(size, Size):  # one with a bound, such as min(N, 4): the stack frame has a fixed size
            size = next(1 << power for power in range(32) if at_most(size, 1 << power))
        self.prologue.append(f"{(name := self.fresh(prefix))} = {type_name(dtype)}_scratch({size})")
        return name

    def load(self, each: Scalar, mask: str = "") -> str:
        buffer, var = self.buffer(each), self.vector_var(each.vars)
        lanes, stride = (self.lanes[var], each.index.stride(var)) if var else (1, 1)
        if not is_short(stride):
            return f"gather({buffer}, {self.vector(each.index)}, {mask or 'boolean(1)'})"
        self._fetch_ahead(each, var)
        if stride == 1 and not mask:
            return f"load({buffer}, {self.index(each.index)}, {lanes})"
        name = "load_where_by_avx" if mask and self.target.masks_with_vectors(each.dtype) else "load_where"
        return f"{name}({buffer}, {self.index(each.index)}, {lanes}, {stride}, {mask or 'boolean(1)'})"

    def store(self, each: Scalar, value: str) -> str:
        buffer, var = self.buffer(each), self.vector_var(each.vars)
        lanes, stride = (self.lanes[var], each.index.stride(var)) if var else (1, 1)
        if not is_short(stride):
            return f"scatter({buffer}, {self.vector(each.index)}, {value})"
        place = f"{buffer}, {self.index(each.index)}, {lanes}"
        if stride != 1:
            return f"store_every({place}, {stride}, {value})"
        if each in self.streamed and not lanes * each.dtype.itemsize % CACHE_LINE:
            return f"stream({place}, {value})"
        self._fetch_ahead(each, var)
        return f"store({place}, {value})"

    def _fetch_ahead(self, each: Scalar, var: Var | None) -> None:
        if var and (ahead := self.fetched.get(each)):
            self.line(f"fetch({self.buffer(each)}, {self.index(each.index + ahead)}, {self.lanes[var]})")
