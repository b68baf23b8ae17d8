"""The kinds of loop nest. Each is one kernel, and each back end has a writer for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ...ir.index import Index, Var, index_of, listed_vars, typical_trips
from ...ir.primitives.attention_gradient import Pair
from ...ir.scalar import Scalar, substitute, walk
from ...ir.sizes import at_most

SORT_PARTS = 8
LONGEST_UNSHARED_SORT = 1 << 14


@dataclass(frozen=True)
class Nest:
    """Loops, outermost first, around stores. Loads and stores number the node's operands, results and `record_parts`.

    Iterations are independent, unless a subclass says otherwise.
    """

    loops: tuple[Var, ...]
    stores: tuple[Scalar, ...]

    @property
    def roots(self) -> tuple[Scalar, ...]:
        """Every expression that it holds: the stores, and then those of its kind."""
        return self.stores

    def with_roots(self, roots: Sequence[Scalar]) -> Self:
        return replace(self, stores=tuple(roots))

    @property
    def overwritten(self) -> set[int]:
        """The buffers that it both reads and writes. It must not compute one of their elements twice."""
        return {each.detail for each in walk(self.stores) if each.op == "load"} & {each.detail for each in self.stores}

    def substitute(self, values: dict[Var, Index]) -> Self:
        loops = listed_vars(values.get(var, index_of(var)) for var in self.loops)
        return replace(self.with_roots(substitute(self.roots, values)), loops=loops)


@dataclass(frozen=True)
class ScatterNest(Nest):
    """`loops[0]` walks the updates in order, and each goes to the row that `destination` gives, out of `rows`."""

    destination: Scalar
    rows: int

    @property
    def roots(self) -> tuple[Scalar, ...]:
        return *self.stores, self.destination

    def with_roots(self, roots: Sequence[Scalar]) -> Self:
        return replace(self, stores=tuple(roots[:-1]), destination=roots[-1])


@dataclass(frozen=True)
class ScanNest(Nest):
    """Each step of `loops[-1]` stores `op` of what the one before has stored and its own `term`, or at first that."""

    op: str

    @property
    def term(self) -> Scalar:
        return self.stores[0].args[0].args[-1]


@dataclass(frozen=True)
class SortNest(Nest):
    """An argsort of whole lines along `loops[-1]`, with the primitive's attributes. The store's value is the key.

    Threads share a long line as several `parts`. That takes one kernel for each phase, of which this is one.
    """

    count: int = 0
    segment: int = 0
    merges: int = 0
    parts: int = 1
    phase: int = 0

    @property
    def phases(self) -> int:
        """One that sorts the parts, and two for each level of merges."""
        return 2 * self.parts.bit_length() - 1

    def in_phases(self) -> list[Self]:
        is_few = typical_trips(self.loops[:-1]) < SORT_PARTS // 2
        if self.count or self.segment or not is_few or at_most(self.loops[-1].extent, LONGEST_UNSHARED_SORT):
            return [self]
        shared = replace(self, parts=SORT_PARTS)
        return [replace(shared, phase=phase) for phase in range(shared.phases)]


@dataclass(frozen=True)
class Patches:
    """What a `winograd` has beyond a convolution: loads of a `pixel` at a `place`, and of a transformed `weight`.

    Those go by `channel` and by the variable "position", and by the nest's own for the image and the column.
    """

    pixel: Scalar
    weight: Scalar
    channel: Var
    place: tuple[Var, ...]
    padding: tuple[int, ...]  # before each axis


@dataclass(frozen=True)
class Images:
    """A load from a batch of images, with a variable for each of its axes."""

    load: Scalar
    axes: tuple[Var, ...]

    @property
    def strides(self) -> list[int | None]:
        return [self.load.index.stride(var) for var in self.axes]


@dataclass(frozen=True)
class PatchPairs:
    """What a `winograd_gradient` has beyond a sum of products: its operands as images."""

    x: Images
    g: Images
    padding: tuple[int, ...]  # before each axis


@dataclass(frozen=True)
class QuantizedLoads:
    """What a `quantized_matmul` has beyond a sum of products: a load from each operand, at the start of a `group`.

    That of `b` also goes by the `step` of a dot product in the group.
    """

    a: Scalar
    a_scale: Scalar
    b: Scalar
    b_scale: Scalar
    a_offset: Scalar
    group: Var
    step: Var
    bits: int


@dataclass(frozen=True)
class Product:
    """A sum of products inside a nest, whose second factor is packed in panels along `column`.

    `room` has the size of each buffer. It is `streamed` if fetching that factor is worth waking other threads for.
    `loads` has the operands as the kernels of Winograd's and of quantized products read them.
    """

    total: Scalar
    column: Var
    panel: int
    room: tuple[int, ...]
    loads: Patches | PatchPairs | QuantizedLoads | None
    streamed: bool
    convolves: bool

    @property
    def factors(self) -> tuple[Scalar, ...]:
        return self.total.args[0].args

    def is_packed(self, load: Scalar, interleave: int = 1) -> bool:
        """Whether the columns of every panel follow each other in memory, each with that many elements."""
        return self._in_panels(load).stride(Var("lane", self.panel)) == interleave

    def is_padded(self, load: Scalar) -> bool:
        """Whether the last panel may be read whole, although it has fewer columns."""
        return self._in_panels(load).within(self.room[load.detail])

    def _in_panels(self, load: Scalar) -> Index:
        count = -(-self.column.extent // self.panel)
        column = index_of(Var("panel", count)) * self.panel + index_of(Var("lane", self.panel))
        return load.index.substitute({self.column: column})


@dataclass(frozen=True)
class ProductNest(Nest):
    """Its loops run over the elements of a product, and its stores are that product's epilogue."""

    product: Product

    @property
    def roots(self) -> tuple[Scalar, ...]:
        return *self.stores, self.product.total

    def with_roots(self, roots: Sequence[Scalar]) -> Self:
        return replace(self, stores=tuple(roots[:-1]), product=replace(self.product, total=roots[-1]))


@dataclass(frozen=True)
class AttentionNest(Nest):
    """Its loops run over the elements of an attention, `total`, and its stores are that attention's epilogue.

    `query` goes by `depth`, `key` by `place` and `depth`, and `value` by `place` and `feature`. `score` goes by
    `place`, and reads a `product` that has no definition: a kernel supplies it. Of the result's axes, `column` is the
    last, and `part` the first if the attention has `parts`. A variable with one step is in no loop and no index.
    """

    total: Scalar
    query: Scalar
    key: Scalar
    value: Scalar
    product: Scalar
    score: Scalar
    depth: Var
    place: Var
    feature: Var
    column: Var
    part: Var | None

    @property
    def roots(self) -> tuple[Scalar, ...]:
        return *self.stores, self.total, self.query, self.key, self.value, self.product, self.score

    def with_roots(self, roots: Sequence[Scalar]) -> Self:
        *stores, total, query, key, value, product, score = roots
        named = {"total": total, "query": query, "key": key, "value": value, "product": product, "score": score}
        return replace(self, stores=tuple(stores), **named)

    @property
    def batch(self) -> list[Var]:
        """The loops that lead to other keys or values."""
        return [var for var in self.loops if var in self.key.vars or var in self.value.vars]

    @property
    def rows(self) -> list[Var]:
        """The loops that share their keys and values: over the queries, and over the heads of a group."""
        return [var for var in self.loops if var not in (*self.batch, self.column, self.part)]


@dataclass(frozen=True)
class GroupedNest(Nest):
    """Its loops run over the `results` of a two-dimensional `conv` whose panels go across groups.

    The stores are the epilogue of its `total`. `weight_room` is the size of the buffer that `w` is in.
    """

    total: Scalar
    results: tuple[Var, ...]
    x: Images
    w: Images
    weight_room: int
    panel: int
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: tuple[int, ...]  # before each axis


@dataclass(frozen=True)
class AttentionGradientNest(Nest):
    """Its loops run over the batch. It has a store for each letter in `of`, whose value sums over `row` or `place`.

    The gradient for q has a term for each step of `part`, which sums over some of the keys.
    """

    of: str
    pair: Pair
    row: Var
    place: Var
    depth: Var
    feature: Var
    part: Var

    @property
    def roots(self) -> tuple[Scalar, ...]:
        return *self.stores, *self.pair

    def with_roots(self, roots: Sequence[Scalar]) -> Self:
        return replace(self, stores=tuple(roots[: len(self.of)]), pair=Pair(*roots[len(self.of) :]))
