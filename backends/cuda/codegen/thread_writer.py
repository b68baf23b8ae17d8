"""Writes what one CUDA thread does: its loads and stores, and its share of loops and reductions.

Threads get their work by substitution: a loop's variable becomes an index over the numbers of the block, the thread
and the lane. A thread past the end of a loop repeats the last step with its stores masked, so that all threads
reach every barrier.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ....ir import scalar
from ....ir.errors import UnsupportedError
from ....ir.index import Atom, Div, Index, Mod, Var, index_of, trips, typical_trips, unflatten
from ....ir.scalar import Scalar, substitute, value_of, walk
from ....ir.sizes import Size, at_most, content, divides, minimum, size_hint
from ....ir.types import BOOL, F32, I64, DType
from ...codegen.writer import Writer, type_name
from ..runtime.device import WIDEST_ACCESS
from ..target import Target
from .code import Code

WARP = 32
MAX_BLOCKS = 2**31 - 1
MAX_PARAMETERS = 512  # of 8 bytes
UNROLLED_STEPS = 4  # up to here, a thread keeps its part of a row in registers from one reduction to the next
LONG_SUM = 256  # steps into one float32 total, beyond which it is added up in blocks

Values = Mapping[Var, Index]
Mask = Scalar | None


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def both(a: Mask, b: Mask) -> Mask:
    return scalar.make("logical_and", BOOL, a, b) if a and b else a or b


def clamped(index: Index, count: int) -> tuple[Index, Mask]:
    """The index, kept within `count`, and whether it was so already."""
    mask = scalar.inside([index], [count])
    return scalar.lookup(scalar.make("position", I64, index=index), count) if mask else index, mask


def positions(loops: Sequence[Var], step: Index, lane: Var) -> dict[Var, Index]:
    """The loops' values, where each step covers a vector's lanes."""
    at = unflatten(step * lane.extent + index_of(lane), [var.extent for var in loops])
    return dict(zip(loops, at, strict=True))


def masked(stores: Sequence[Scalar], mask: Mask) -> list[Scalar]:
    if mask is None:
        return list(stores)
    return [scalar.make("store", each.dtype, *each.args, mask, index=each.index, detail=each.detail) for each in stores]


def is_wide(index: Index, var: Var, lanes: int) -> bool:
    """Whether that many steps of `var` are one aligned access."""
    others = [index.const, *(c for atom, c in index.terms.items() if atom != var)]
    return index.stride(var) == 1 and all(divides(lanes, c) for c in others)


def widest(roots: Sequence[Scalar], var: Var, known: frozenset[Scalar] = frozenset()) -> int:
    """How many steps of `var` a thread should take at once, if that divides its extent."""
    indexed = [each for each in walk(roots, known) if var in each.index.vars]
    accesses = [each for each in indexed if each.op in ("load", "store")]
    if not accesses or any(each.index.stride(var) is None for each in indexed):
        return 1
    lanes = min(8, WIDEST_ACCESS // max(each.dtype.itemsize for each in accesses))
    while lanes > 1 and 2 * sum(is_wide(each.index, var, lanes) for each in accesses) < len(accesses):
        lanes //= 2
    return lanes


def lanes_along(roots: Sequence[Scalar], loops: Sequence[Var]) -> int:
    outer_reductions = frozenset(each for each in walk(roots) if each.over and not each.vars.intersection(loops))
    return math.gcd(widest(roots, loops[-1], outer_reductions), content(loops[-1].extent)) if loops else 1


def main_load(term: Scalar) -> Index:
    """The index of the load that has the most elements, which decides what is coalesced."""
    loads = [each for each in walk([term], {each for each in walk([term]) if each.over}) if each.op == "load"]
    return max(loads, key=lambda each: typical_trips(each.vars)).index if loads else Index()


def in_memory_order(reduction: Scalar) -> list[Var]:
    return sorted(reduction.over, key=main_load(reduction.args[0]).distance, reverse=True)


def _run_length(steps: int) -> int:
    """Of the blocks of a long sum: near the square root, and if it can be a divisor."""
    if isinstance(steps, Size):
        return LONG_SUM
    return next(n for n in range(math.isqrt(steps), 0, -1) if steps % n == 0 or n * n < steps // 2)


class ThreadWriter(Writer):
    """A team is the threads that share a row: `team` of them, `width` apart. By default each works alone."""

    converts_half = True
    small_exponents = range(2, 7)

    def __init__(self, target: Target, threads: int) -> None:
        super().__init__()
        self.target, self.threads = target, threads
        self.parameters: list[str] = []
        self.numbers: list[int] = []
        self.checks = False
        self.stored: set[int] = set()
        self.shared_bytes = 0
        self.team, self.width, self.member = 1, 1, Index()
        self.team_vars: frozenset[Var] = frozenset()  # those on which a team's members agree
        self.atoms: dict[Atom, Scalar] = {}
        self.thread = self.variable("thread", threads, "thread_number()")

    def finish(self, style: str, blocks: int) -> Code:
        buffers = [
            f'{name}: "{"out" if number in self.stored else "in"} {dtype}"'
            for (number, name), dtype in zip(self.buffers.items(), self.parameters, strict=True)
        ]
        parameters = [*buffers, *['fault: "out i64"'] * self.checks, *(f"n{n}" for n in range(len(self.numbers)))]
        parameters += map(self.size, self.sizes)
        if size_hint(blocks, 1) > MAX_BLOCKS or len(parameters) > MAX_PARAMETERS:
            limits = f"{MAX_BLOCKS:,} blocks and {MAX_PARAMETERS} arguments"
            raise UnsupportedError(
                f"A CUDA kernel may have {limits}, but one needs {size_hint(blocks, 1):,} and {len(parameters)}."
            )
        self.definitions.append(f"THREADS = {self.threads}")
        source, numbers = self.source(parameters), self.numbers
        return Code(
            style, source, list(self.buffers), numbers, self.sizes, self.checks, blocks, self.threads, self.shared_bytes
        )

    def variable(self, name: str, extent: int, text: str) -> Index:
        self.line(f"{name} = {text}")
        self.lanes[var := Var(name, extent)] = 1
        return index_of(var)

    def lane(self, name: str, count: int) -> Var:
        """A variable whose steps are the lanes of vectors."""
        var = Var(f"{name}{count}", count)
        if count > 1 and var not in self.lanes:
            self.prologue.append(f"{var.name} = 0")
            self.lanes.maps[-1][var] = count
        return var

    @contextmanager
    def loop(self, prefix: str, count: int) -> Iterator[Index]:
        var = Var(self.fresh(prefix), count)
        with self.scope(f"for {var.name} in range({self.size(count)})" if count != 1 else "", {var: 1}):
            yield index_of(var)

    def share(self, loops: Sequence[Var], lanes: int, step: Index, team: int) -> tuple[Values, Mask]:
        """This thread's place in the loops, at one of its steps. A team's members take neighbouring places."""
        place, mask = clamped(step * team + (self.member if team > 1 else Index()), trips(loops) // lanes)
        return positions(loops, place, self.lane("lane", lanes)), mask

    def repeat(self, steps: int, team: int, body: Callable[[Index], None]) -> None:
        if team > 1 and not isinstance(steps, Size) and steps <= UNROLLED_STEPS:
            for step in range(steps):
                body(Index(step))
        else:
            with self.loop("step", steps) as step:
                body(step)

    def reduce(self, each: Scalar) -> str:
        (term,), op, loops = each.args, each.detail, in_memory_order(each)
        team = self.team if each.vars <= self.team_vars else 1
        outer = self.vector_var(each.vars)  # then every lane has a total of its own
        lanes = 1 if outer else lanes_along([term], loops)
        steps = -(-trips(loops) // (lanes * team))
        settled = {inner: inner for inner in walk([term]) if inner.over and inner.vars.isdisjoint(loops)}
        self.emit([start := scalar.const(scalar.identity(op, each.dtype), each.dtype)])

        def new_total() -> str:
            return self.assign(f"splat({self.names[start]}, {self.lanes[outer] if outer else lanes})", "total")

        def accumulate(total: str, step: Index) -> None:
            values, mask = self.share(loops, lanes, step, team)
            self.emit([value := scalar.where(mask, substitute([term], values, settled)[0], start)])
            self.line(f"{total} = {op}({total}, {self.names[value]})")

        total = new_total()
        if op == "add" and each.dtype == F32 and not at_most(steps, LONG_SUM):
            run = _run_length(steps)
            with self.loop("run", -(-steps // run)) as number:
                part = new_total()
                with self.loop("step", minimum(run, steps)) as step:
                    accumulate(part, number * run + step)
                self.line(f"{total} = add({total}, {part})")
        else:
            self.repeat(steps, team, lambda step: accumulate(total, step))
        name = self.assign(f"fold_{op}({total})") if lanes > 1 else total
        return self._combine(name, op, each.dtype.itemsize * (self.lanes[outer] if outer else 1)) if team > 1 else name

    def _combine(self, total: str, op: str, size: int) -> str:
        """Gives each member the whole team's result: by shuffles within a warp, then through shared memory."""
        span = self.team * self.width
        if self.width < WARP:
            total = self.assign(f"warp_{op}({total}, {self.width}, {min(span, WARP)})")
        if span > WARP:
            self.shared_bytes = max(self.shared_bytes, self.threads // WARP * self.width * size)
            total = self.assign(f"block_{op}({total}, {self.width}, {span // WARP})")
        return total

    def declare(self, name: str, access: Scalar) -> None:
        self.parameters.append(type_name(access.dtype))

    def fault(self) -> str:
        self.checks = True
        return "fault"

    def _argument(self, bits: int) -> str:
        if bits not in self.numbers:
            self.numbers.append(bits)
        return f"n{self.numbers.index(bits)}"

    def define(self, each: Scalar) -> str:
        if each.op == "const" and self.target.general and value_of(each) not in (0, 1):
            number = self._argument(int.from_bytes(each.detail, "little"))
            return self.assign(f"{type_name(each.dtype)}_from_bits({number})", "c")
        return super().define(each)

    def index(self, index: Index) -> str:
        if self.target.general and index.const and not isinstance(index.const, Size):
            return f"{super().index(index - index.const)} + {self._argument(index.const % 2**64)}"
        return super().index(index)

    def atom(self, atom: Atom) -> str:
        """Each quotient and remainder gets a name, and 32 bits where those are enough: a GPU has no wider ones."""
        if (
            not isinstance(atom, Div | Mod)
            or not atom.inner.within(2**32)
            or isinstance(atom.by, Size)
            or atom.by >= 2**32
        ):
            return super().atom(atom)
        key = self.atoms.setdefault(atom, scalar.make("atom", I64, index=Index(0, {atom: 1})))
        if key not in self.names:
            function = "div32" if isinstance(atom, Div) else "mod32"
            self.names[key] = self.assign(f"{function}({self.index(atom.inner)}, {atom.by})", "q")
        return self.names[key]

    def _run(self, access: Scalar, masks: Sequence[Scalar]) -> int:
        """The number of lanes, if they are one aligned access under one mask. Otherwise 0."""
        if not (var := self.vector_var(access.index.vars.union(*(mask.vars for mask in masks)))):
            return 1
        uniform = not any(var in mask.vars for mask in masks)
        return self.lanes[var] if uniform and is_wide(access.index, var, self.lanes[var]) else 0

    def load(self, each: Scalar, mask: str = "") -> str:
        buffer = self.buffer(each)
        if not (lanes := self._run(each, each.args)):
            return f"gather({buffer}, {self.vector(each.index)}, {mask or 'boolean(1)'})"
        place = f"{buffer}, {self.index(each.index)}, {lanes}"
        return f"load_where({place}, {mask})" if mask else f"load({place})"

    def store(self, each: Scalar, value: str, mask: str = "") -> str:
        buffer = self.written(each)
        if not (lanes := self._run(each, each.args[1:])):
            return f"scatter({buffer}, {self.vector(each.index)}, {value}, {mask or 'boolean(1)'})"
        place = f"{buffer}, {self.index(each.index)}, {lanes}, {value}"
        return f"store_where({place}, {mask})" if mask else f"store({place})"

    def written(self, store: Scalar) -> str:
        self.stored.add(store.detail)
        return self.buffer(store)

    def shared(self, dtype: DType, size: int, prefix: str) -> str:
        """An array in the block's shared memory. Teams use that memory's start, so a kernel has either."""
        self.prologue.append(f"{(name := self.fresh(prefix))} = {type_name(dtype)}_shared({self.shared_bytes})")
        self.shared_bytes += -(-size * dtype.itemsize // WIDEST_ACCESS) * WIDEST_ACCESS
        return name
