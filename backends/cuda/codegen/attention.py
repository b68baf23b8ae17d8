"""Writes the kernels of attention and of its gradient. Both leave out the tiles that are hidden.

Attention is a sweep over the keys with an online softmax. The heads of a group are rows of one block, so they
read their keys once. Where rows are few, as in decoding, parts take turns at the tiles, and another kernel combines
them in a fixed order.
"""

import math
from collections.abc import Sequence

import numpy as np

from ....ir import scalar
from ....ir.index import Index, Var
from ....ir.scalar import Scalar, substitute
from ....ir.sizes import Size, at_most, size_hint, symbols_in
from ...codegen.hidden_keys import LOW_PEAK, visibility, visibility_given_peak
from ...codegen.nests import AttentionGradientNest, AttentionNest
from ..target import BUSY_BLOCKS, Target
from .code import Code
from .sweeps import ACROSS, TILE, Dot, Sweep, SweepWriter, block_shape

MOST_PARTS, FEW_PARTS = BUSY_BLOCKS, 4
SMALL_BLOCKS = 4 * BUSY_BLOCKS  # it takes several on a multiprocessor to hide the latency of memory


def has_kernel(depth: int, width: int) -> bool:
    """For heads of these widths, which decide what a thread holds."""
    return not symbols_in((depth, width)) and min(depth, width) > 0


def key_parts(matrices: int, rows: int, keys: int) -> int:
    """See `KeyParts`. Keys whose number varies may be many, and queries whose number varies may be few."""
    most = MOST_PARTS if isinstance(keys, Size) else keys // (2 * TILE)
    if isinstance(rows, Size):  # they may be many too, and each part stores a result for all of them
        most, rows = 1 if at_most(keys, rows) else min(most, FEW_PARTS), size_hint(rows)
    blocks = matrices * -(-rows // math.prod(block_shape(matrices, rows)))
    return max(1, min(most, -(-(SMALL_BLOCKS if rows <= ACROSS else BUSY_BLOCKS) // max(1, blocks))))


def write_attention(nest: AttentionNest, target: Target) -> Code:
    return _AttentionWriter(nest, target).write()


def write_attention_gradient(nest: AttentionGradientNest, target: Target) -> Code:
    """Of one operand. A block owns queries and sweeps over the keys, or the other way round, so no sum is atomic."""
    pair, (store,) = nest.pair, nest.stores
    (total,), for_queries = store.args, nest.of == "q"
    weight, value = total.args[0].args
    own, swept = (nest.row, nest.place) if for_queries else (nest.place, nest.row)
    dots = [
        Dot(pair.product, pair.query, pair.key, nest.depth),
        Dot(pair.of_weight, pair.gradient, pair.value, nest.feature),
    ]
    if not for_queries:
        dots = [dot._replace(own=dot.swept, swept=dot.own) for dot in dots]
    column, dots = (nest.feature, dots[:1]) if nest.of == "v" else (nest.depth, dots)
    sweep = Sweep(nest.loops, [own], swept, dots, value, column, total)
    writer = SweepWriter(sweep, target, backwards=for_queries)
    visible = visibility_given_peak(pair.score, pair.product, pair.peak)
    with writer.tile_loop("0", "1") as tile, writer.scope(f"if {writer.is_seen(visible, tile)}" if visible else ""):
        writer.add_values(writer.at_each_place(weight, tile, 0, writer.multiply(tile)), tile)
    writer.store_sums([store], column)
    return writer.finish("attention_gradient", writer.blocks)


class _AttentionWriter(SweepWriter):
    """The threads of a row agree on its peak. Each has a total of its own, until the end."""

    def __init__(self, nest: AttentionNest, target: Target) -> None:
        self.attention, self.visible = nest, visibility(nest.score, nest.product)
        # Rows that have one mask follow each other, so that a block has few masks, and hides many keys.
        rows = sorted(nest.rows, key=lambda var: not (self.visible and var in self.visible.vars))
        dot = Dot(nest.product, nest.query, nest.key, nest.depth)
        self.parts = nest.part.extent if nest.part else 1
        sweep = Sweep(nest.batch, rows, nest.place, [dot], nest.value, nest.feature, nest.total)
        super().__init__(sweep, target, self.parts, backwards=True)

    def write(self) -> Code:
        nest = self.attention
        self.line(f"peaks, totals = {self.filled(np.finfo(self.dtype).min, self.held)}, {self.filled(0, self.held)}")
        if self.visible:
            self._visible_tiles(self.visible)
        else:
            with self.tile_loop(self.index(self.part), str(self.parts)) as tile:
                self._tile(tile)
        self.line(f"totals = warp_add(totals, 1, {ACROSS})")
        stores = substitute(nest.stores, {nest.part: self.part}, {nest.total: nest.total}) if nest.part else nest.stores
        if nest.part:
            self._store_statistics(stores)
        else:
            inverse = f"div({self.filled(1, 1)}, totals)"
            if not at_most(1, nest.place.extent):  # no keys give zeros
                inverse = f"select({self.size(nest.place.extent)} > 0, {inverse}, totals)"
            self.line(f"sums = scale_rows(sums, {inverse})")
        self.store_sums(stores, nest.column)
        return self.finish("attention", self.blocks)

    def _visible_tiles(self, visible: Scalar) -> None:
        """Where a row's peak stays low, a second sweep adds the hidden tiles.

        The first part does that for all: if the peak of all parts is low, so is its own. It begins at the first tile
        that is seen, so that its peak is seldom low otherwise.
        """
        self.line(f"start, step = 0, {self.parts}")
        if self.parts > 1:
            with self.tile_loop("0", "1") as tile, self.scope(f"if {self.is_seen(visible, tile)}"):
                self.line(f"start = {self.index(tile + self.part)}")
                self.line("break")
        with self.scope("for sweep in range(2)"):
            with self.tile_loop("start", "step") as tile, self.scope(f"if {self.is_seen(visible, tile)} != sweep"):
                self._tile(tile)
            is_low = self.in_any_thread(f"less_equal(peaks, {self.filled(LOW_PEAK, 1)})")
            with self.scope(f"if {is_low} == 0 or {self.index(self.part)} != 0"):
                self.line("break")
            self.line("start, step = 0, 1")

    def _tile(self, tile: Index) -> None:
        scores = self.at_each_place(self.attention.score, tile, -math.inf, self.multiply(tile))
        best = self.assign(f"warp_maximum({_combined('maximum', ['peaks', *scores])}, 1, {ACROSS})")
        weights = [self.assign(f"exp_of_negative(sub({score}, {best}))") for score in scores]
        self.line(f"peaks, scales = {best}, exp_of_negative(sub(peaks, {best}))")
        self.line(f"totals, sums = fma(totals, scales, {_combined('add', weights)}), scale_rows(sums, scales)")
        self.add_values(weights, tile)

    def _store_statistics(self, stores: Sequence[Scalar]) -> None:
        """By the first thread of each row."""
        nest, is_first = self.attention, scalar.inside([self.left + self.across], [1])
        with self.loop("held", self.held) as row:
            for number, name in enumerate(("peaks", "totals")):
                column = {nest.column: Index(nest.feature.extent + number)}
                self.store_row(stores, nest.total, name, row, column, Var("lane1", 1), is_first)


def _combined(op: str, names: list[str]) -> str:
    return f"{op}({names[0]}, {_combined(op, names[1:])})" if names[1:] else names[0]
