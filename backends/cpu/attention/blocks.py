"""What the kernels of attention and of its gradient share: matrices in the thread's workspace, and their products."""

from collections.abc import Callable, Iterator

from ....ir import scalar
from ....ir.index import Var
from ....ir.scalar import Scalar
from ....ir.types import DType
from ...codegen.writer import type_name
from ..codegen.loop_writer import LoopWriter, Pointer, widths
from ..runtime.pool import WORKSPACE_BYTES
from ..target import Target

SPAN = 16  # keys that are skipped together or not at all
TILE_ROWS = 6


def rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


class BlockWriter(LoopWriter):
    """`place` runs over the keys. The workspace must have `scales`, which multiply a product's earlier sums."""

    def __init__(self, target: Target, dtype: DType, place: Var) -> None:
        super().__init__(target)
        self.dtype, self.place = dtype, place
        self.width = target.lanes(dtype)  # of a register
        self.panel = self.width * (4 if target.registers >= 32 else 2)

    def _reserve(self, **sizes: int) -> None:
        for name, size in sizes.items():
            self.prologue.append(f"{name} = {type_name(self.dtype)}_at(workspace + {self.workspace})")
            self.workspace += size * self.dtype.itemsize
        assert self.workspace <= WORKSPACE_BYTES

    def _constant(self, number: float) -> str:
        return f"{type_name(self.dtype)}({float(number)!r})"

    def _pointer(self, buffer: str, offset: str | int = 0) -> Pointer:
        return Pointer(f"advance({buffer}, {offset})" if offset else buffer, self.dtype)

    def _each_key(self, start: str, stop: str, body: Callable[[int], None]) -> None:
        """Keys as the lanes of vectors. `body` gets their number. Only the last key of all can end a span early."""
        place, done = self.place, None
        for lanes in widths(place.extent, SPAN):
            first = f"{stop} - ({stop} - {start}) % {done}" if done else start
            with self.scope(f"for {place.name} in range({first}, {stop} - {lanes - 1}, {lanes})", {place: lanes}):
                body(lanes)
            done = lanes

    def _copy(self, element: Scalar, along: Var, buffer: str, offset: str) -> None:
        """Stores it, widened, for each step of the variable."""
        element = scalar.cast(element, self.dtype)

        def step() -> None:
            self.emit([element])
            self.line(f"store({buffer}, {offset} + {along.name}, {self.lanes[along]}, {self.names[element]})")

        self.emit([element])
        self.loop(along, self.panel, step)

    def _columns(self, columns: int, most: int) -> Iterator[tuple[str, int]]:
        """The first column and the width of each tile across a matrix. Those of one width are a loop."""
        width = min(columns, rounded(-(-columns // -(-columns // most)), self.width))
        with self.scope(f"for column in range(0, {columns - columns % width}, {width})"):
            yield "column", width
        if columns % width:
            yield str(columns - columns % width), columns % width

    def _multiply(
        self,
        height: int,
        width: int,
        is_added: bool,
        sums: tuple[Pointer, int],
        a: tuple[Pointer, int],
        b: tuple[Pointer, str],
        depth: str,
        ahead: dict[str, int | str] | None = None,
        rows: str = "rows",
        a_step: int = 1,
    ) -> None:
        """Each matrix comes with its pitch."""
        call = self.call(
            "multiply_rows",
            height=height,
            width=width,
            lanes=self.width,
            natively=int(self.converts_half),
            is_added=int(is_added),
            sums=sums[0],
            pitch=sums[1],
            scales=self._pointer("scales"),
            a=a[0],
            a_pitch=a[1],
            a_step=a_step,
            rows=rows,
            b=b[0],
            b_pitch=b[1],
            depth=depth,
            **ahead or {"ahead": 0, "ahead_pitch": 0, "ahead_bytes": 0},
        )
        self.line(call)
