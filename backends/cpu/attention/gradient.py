"""Writes the kernel for an attention's gradient, which computes each block of weights once for all three operands.

A task is a matrix of the batch, or a part of its keys. It takes a run of keys into the thread's workspace, where their
gradients grow while all the queries pass by. Those of the queries are added up in the result, which has a term for each
part, so that no two tasks store to one element.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from ....ir import scalar
from ....ir.index import Var, trips
from ....ir.scalar import Scalar, walk
from ....ir.sizes import Size
from ...codegen.hidden_keys import visibility_given_peak
from ...codegen.nests import AttentionGradientNest
from ..codegen.code import Code, finish
from ..target import Target
from .blocks import SPAN, TILE_ROWS, BlockWriter, rounded

BLOCK_ROWS, BLOCK_KEYS = 96, 64
RUN_BYTES = 1 << 17  # of keys and values, which with their copies and gradients stay in the second-level cache
ENOUGH_TASKS, MOST_PARTS = 16, 4
PART_KEYS = 512  # at least


def gradient_parts(matrices: int, keys: int) -> int:
    """Each part costs another array of the queries' size. The number does not depend on the threads."""
    most = MOST_PARTS if isinstance(keys, Size) else min(MOST_PARTS, keys // PART_KEYS)
    return max(1, min(most, ENOUGH_TASKS // max(1, matrices)))


def write_attention_gradient(nest: AttentionGradientNest, target: Target) -> Code:
    return _GradientWriter(nest, target).write()


class _GradientWriter(BlockWriter):
    """In its source, a run has the keys from `first_key` to `last_key`. Its block `block` has the `count` keys from
    `start` to `stop`, and meets the `rows` queries from `top` on."""

    def __init__(self, nest: AttentionGradientNest, target: Target) -> None:
        super().__init__(target, nest.pair.product.dtype, nest.place)
        self.gradient, self.pair, self.stores = nest, nest.pair, dict(zip(nest.of, nest.stores, strict=True))
        self.visible = visibility_given_peak(nest.pair.score, nest.pair.product, nest.pair.peak)
        self.needs_slopes = nest.of != "v"
        self.pitches = {var: rounded(var.extent, SPAN) for var in (nest.depth, nest.feature)}
        self.score_pitch = BLOCK_KEYS + SPAN  # an odd number of cache lines, since columns are read too
        self.blocks = max(1, RUN_BYTES // (BLOCK_KEYS * sum(self.pitches.values()) * self.dtype.itemsize))
        self.slot = rounded(BLOCK_KEYS, TILE_ROWS)  # the rows that the tiles for a block's keys write

        depth, width, keys = *self.pitches.values(), self.blocks * self.slot
        self._reserve(weights=BLOCK_ROWS * self.score_pitch, slopes=BLOCK_ROWS * self.score_pitch)
        self._reserve(queries=BLOCK_ROWS * depth, gradients=BLOCK_ROWS * width, of_queries=BLOCK_ROWS * depth)
        self.cleared = self.workspace // self.dtype.itemsize
        self._reserve(keys=keys * depth, turned_keys=keys * depth, of_keys=keys * depth)
        self._reserve(values=BLOCK_KEYS * width, turned_values=keys * width, of_values=keys * width)
        self.ones = rounded(max(BLOCK_ROWS, self.slot), SPAN)
        self._reserve(scales=self.ones)

    def write(self) -> Code:
        nest = self.gradient
        roots = [self.pair.weight, self.pair.slope, *filter(None, [self.visible])]
        self.emit([each for each in walk(roots) if each.op == "const"])
        self._fill("scales", self.ones, 1)
        self._fill("weights", self.cleared, 0)  # tiles reach past their matrices, where old numbers might be subnormal
        tasks = self.tasks([*nest.loops, nest.part], None, 1, self._task)
        steps = trips([*nest.loops, nest.row, nest.place]) * sum(self.pitches.values())
        return finish(self, "attention_gradient", tasks, steps // self.width)

    def _task(self) -> None:
        nest, keys, run = self.gradient, self.size(self.place.extent), self.blocks * BLOCK_KEYS
        if store := self.stores.get("q"):
            zero = _storing(store, scalar.const(0, self.dtype))
            self.nest([nest.row, nest.depth], nest.depth, self.panel, [zero])
        # Parts take turns at the runs, so that a causal mask leaves each about as much to do.
        with self.scope(f"for first_key in range(part * {run}, {keys}, {nest.part.extent * run})"):
            self.line(f"last_key = smaller(first_key + {run}, {keys})")
            with self._each_block():
                self._begin_keys()
            with self.scope(f"for top in range(0, {self.size(nest.row.extent)}, {BLOCK_ROWS})"):
                self.line(f"rows, begun = smaller({self.size(nest.row.extent)} - top, {BLOCK_ROWS}), 0")
                with self._each_block(), self._if_seen():
                    with self.scope("if begun == 0"):
                        self._begin_rows()
                    self._block()
                if store:
                    with self.scope("if begun"), self._each_row():
                        self._store(store, nest.depth, "of_queries", "r", adds=True)
            with self._each_block(), self._each_place():
                for name, along, sums in [("k", nest.depth, "of_keys"), ("v", nest.feature, "of_values")]:
                    if name in self.stores:
                        self._store(self.stores[name], along, sums, f"(block * {self.slot} + n)")

    # Loops.

    @contextmanager
    def _each_block(self) -> Iterator[None]:
        with self.scope(f"for start in range(first_key, last_key, {BLOCK_KEYS})"):
            self.line(f"block, stop = (start - first_key) // {BLOCK_KEYS}, smaller(start + {BLOCK_KEYS}, last_key)")
            self.line("count = stop - start")
            yield

    @contextmanager
    def _each_place(self) -> Iterator[None]:
        with self.scope("for n in range(count)", {self.place: 1}):
            self.line(f"{self.place.name} = start + n")
            yield

    @contextmanager
    def _each_row(self) -> Iterator[None]:
        with self.scope("for r in range(rows)", {self.gradient.row: 1}):
            self.line(f"{self.gradient.row.name} = top + r")
            yield

    @contextmanager
    def _if_seen(self) -> Iterator[None]:
        if visible := self.visible:

            def look(_: int) -> None:
                self.emit([visible])
                self.line(f"seen |= any_lane({self.names[visible]})")

            self.line("seen = 0")
            with self._each_row():
                self.emit([visible])
                self._each_key("start", "stop", look)
                with self.scope("if seen"):
                    self.line("break")
        with self.scope("if seen" if visible else ""):
            yield

    # The workspace.

    def _fill(self, buffer: str, size: int | str, number: float) -> None:
        with self.scope(f"for n in range(0, {size}, {SPAN})"):
            self.line(f"store({buffer}, n, {SPAN}, {self._constant(number)})")

    def _in_slot(self, along: Var) -> str:
        """Where the block starts, in a matrix of the run."""
        return f"block * {self.slot * self.pitches[along]}"

    def _begin_keys(self) -> None:
        nest = self.gradient
        for element, along, name in [(self.pair.key, nest.depth, "keys"), (self.pair.value, nest.feature, "values")]:
            pitch, slot = self.pitches[along], self._in_slot(along)
            start = slot if name == "keys" else "0"  # the values are needed only transposed
            with self._each_place():
                self._copy(element, along, name, f"{start} + n * {pitch}")
            call = self.call(
                "turn_keys",
                depth=along.extent,
                lanes=self.width,
                natively=0,
                turned=self._pointer(f"turned_{name}", slot),
                pitch=BLOCK_KEYS,
                keys=self._pointer(name, start),
                key_pitch=str(pitch),
                count="count",
            )
            self.line(call)
            self._fill(f"advance(of_{name}, {slot})", self.slot * pitch, 0)

    def _begin_rows(self) -> None:
        nest = self.gradient
        self.line("begun = 1")
        self._fill("of_queries", BLOCK_ROWS * self.pitches[nest.depth], 0)
        with self._each_row():
            self._copy(self.pair.query, nest.depth, "queries", f"r * {self.pitches[nest.depth]}")
            self._copy(self.pair.gradient, nest.feature, "gradients", f"r * {self.pitches[nest.feature]}")

    def _store(self, store: Scalar, along: Var, sums: str, row: str, adds: bool = False) -> None:
        (total,) = store.args
        earlier = scalar.make("load", self.dtype, index=store.index, detail=store.detail)
        store = _storing(store, scalar.make("add", self.dtype, earlier, total)) if adds else store

        def step() -> None:
            offset = f"{row} * {self.pitches[along]} + {along.name}"
            self.names[total] = self.assign(f"load({sums}, {offset}, {self.lanes[along]})")
            self.emit([store])

        self.loop(along, self.panel, step)

    # A block.

    def _block(self) -> None:
        nest = self.gradient
        self._products("weights", "queries", "turned_keys", nest.depth)
        if self.needs_slopes:
            self._products("slopes", "gradients", "turned_values", nest.feature)
        self._weigh()
        if "v" in self.stores:
            self._add_to_keys("of_values", "weights", "gradients", nest.feature)
        if "k" in self.stores:
            self._add_to_keys("of_keys", "slopes", "queries", nest.depth)
        if "q" in self.stores:
            pitch, slopes = self.pitches[nest.depth], (self._pointer("slopes"), self.score_pitch)
            for column, width in self._columns(nest.depth.extent, self.panel):
                keys = self._pointer("keys", f"{self._in_slot(nest.depth)} + {column}"), str(pitch)
                self._multiply(
                    TILE_ROWS, width, True, (self._pointer("of_queries", column), pitch), slopes, keys, "count"
                )

    def _products(self, products: str, rows: str, turned: str, along: Var) -> None:
        with self.scope(f"for column in range(0, count, {self.panel})"):
            sums, a = (self._pointer(products, "column"), self.score_pitch), (self._pointer(rows), self.pitches[along])
            b = self._pointer(turned, f"{self._in_slot(along)} + column"), str(BLOCK_KEYS)
            self._multiply(TILE_ROWS, self.panel, False, sums, a, b, str(along.extent))

    def _weigh(self) -> None:
        """The products become the weights, and the weights' gradients become those of the products."""
        pair = self.pair
        changes = [
            ("weights", pair.product, pair.weight),
            *([("slopes", pair.of_weight, pair.slope)] if self.needs_slopes else []),
        ]
        results, varying = [after for _, _, after in changes], {pair.product, pair.of_weight}
        of_the_row = [
            each
            for each in walk(results, known=varying)
            if self.place not in each.vars and varying.isdisjoint(walk([each]))
        ]

        def step(lanes: int) -> None:
            for name, before, _ in changes:
                self.names[before] = self.assign(f"load({name}, offset + {self.place.name}, {lanes})")
            self.emit(results)
            for name, _, after in changes:
                self.line(f"store({name}, offset + {self.place.name}, {lanes}, {self.names[after]})")

        with self._each_row():
            self.line(f"offset = r * {self.score_pitch} - start")
            self.emit(of_the_row)
            self._each_key("start", "stop", step)

    def _add_to_keys(self, sums: str, weights: str, rows: str, along: Var) -> None:
        """A product with the block transposed."""
        pitch = self.pitches[along]
        for column, width in self._columns(along.extent, self.panel):
            into, a = (self._pointer(sums, f"{self._in_slot(along)} + {column}"), pitch), (self._pointer(weights), 1)
            b = self._pointer(rows, column), str(pitch)
            self._multiply(TILE_ROWS, width, True, into, a, b, "rows", rows="count", a_step=self.score_pitch)


def _storing(store: Scalar, value: Scalar) -> Scalar:
    return scalar.make("store", store.dtype, value, index=store.index, detail=store.detail)
