"""What a back end makes of a graph, and its executor runs. All of it is plain data, which a file can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from ...ir.conditions import Condition
from ...ir.errors import ArgumentTypeError, Origin, ShapeError
from ...ir.frozen import FrozenGraph
from ...ir.sizes import Values
from ...ir.types import TensorType
from .buffers import Array, Memory
from .recipes import Recipe
from .signature import Signature
from .slots import Slot
from .transfers import Start, Wait
from .undo import Save, UndoLog


class Model(NamedTuple):
    """What a Program computes, on any target.

    graph      as it was traced. Its inputs are the arguments, then the slots; its outputs are the results, then the
               new values of the arguments in `written`, then those of the slots in `updates`
    slots      the Parameters and other arrays that it reads beside its arguments
    signature  how a call names and nests those arguments and results
    written    the numbers of the arguments that a call writes into
    """

    graph: FrozenGraph
    slots: Sequence[Slot]
    updates: Sequence[Slot]
    signature: Signature
    written: Sequence[int] = ()

    @property
    def state(self) -> list[Slot]:
        """The slots that its Executable takes: those that the graph reads, then those that it only writes."""
        read = {slot.identity for slot in self.slots}
        return [*self.slots, *{slot.identity: slot for slot in self.updates if slot.identity not in read}.values()]

    def with_slots(self, replacements: Mapping[int, Slot]) -> Model:
        """Takes other slots by the identities of those that they replace."""
        slots, updates = ([replacements.get(s.identity, s) for s in each] for each in (self.slots, self.updates))
        return self._replace(slots=slots, updates=updates)


class Target(Protocol):
    """A kind of device, and what code for it may assume."""

    @property
    def name(self) -> str: ...

    @property
    def arch(self) -> str: ...

    @property
    def memory(self) -> Memory: ...

    def obstacle(self) -> str:
        """Why this machine cannot run such code, or "" if it can."""
        ...


@dataclass(frozen=True, repr=False)
class Kernel:
    """`node` counts the graph's fused nodes. `flops` and `traffic`, in bytes, are those of one launch.

    `sizes` are passed to it: those that its source does not have as literals. Each of its buffers starts that
    many bytes into a value: its `offsets`.
    """

    name: str
    source: str
    origin: Origin
    node: int
    flops: int
    traffic: int
    sizes: Sequence[int]
    offsets: Sequence[int]

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self}>"


K = TypeVar("K", bound=Kernel, covariant=True)


class Place(NamedTuple):
    """A buffer, as an offset in an array: a persistent one, or one of (the arena, *the arrays that a call passes).

    A row of a stack `moves`: for each loop, the offset of its counter in the arena, and the bytes for each count.
    """

    persistent: bool
    number: int
    offset: int
    moves: tuple[tuple[int, int], ...] = ()


class Copy(NamedTuple):
    """Copies this many bytes from its first place to its second."""

    size: int


class Jump(NamedTuple):
    """Goes on at another step. If it has a place, then only when the byte there is zero."""

    target: int


class Count(NamedTuple):
    """Adds 1 to the counter at its place, and goes on at another step, unless that would pass the limit.

    Then the counter becomes 0, as it does from any value if the limit is 0.
    """

    target: int
    limit: int


class Measure(NamedTuple):
    """Pauses the call. The int64 at its place, which is in the arena, becomes the value of this symbol."""

    name: str


class Step(NamedTuple, Generic[K]):
    action: K | Copy | Jump | Count | Measure | Save | Start | Wait
    places: Sequence[Place]


class Packer(NamedTuple):
    """Computes values of a Recipe on a device. Each of its `jobs` has a value's number, and its arguments' slots."""

    executable: Executable[Any]
    jobs: Sequence[tuple[int, Sequence[int]]]


@dataclass(frozen=True)
class Executable(Generic[K]):
    """
    inputs      the arguments, then the Model's `state`
    outputs     the results. New values of the inputs are written into those
    stores      the numbers of the steps that write into an input with no Save before them. No call fails or
                pauses once it has run one
    arena_ends  of the parts of the arena. Which is the last may depend on run-time sizes
    needs       what the graph takes for granted about its run-time sizes, and where
    assigned    where the inputs lie that it writes into
    runtime     the executor's own machine code, if it has any
    persistent  gives each array that outlives a call: a slot's own, a constant or a packed weight
    packers     compute those of them that come from weights. On the host, NumPy does
    """

    target: Target
    graph: FrozenGraph
    inputs: Sequence[tuple[str, TensorType]]
    outputs: Sequence[TensorType]
    steps: Sequence[Step[K]]
    stores: Sequence[int]
    arena_ends: Sequence[int]
    needs: Sequence[tuple[Condition, Origin]]
    assigned: Sequence[Place]
    runtime: Any
    persistent: Recipe = field(repr=False)
    packers: Sequence[Packer] = field(default=(), repr=False)

    @property
    def arena_bytes(self) -> int:
        return max(self.arena_ends)

    def check_state(self, state: Sequence[Slot]) -> None:
        """A Parameter may have been given another shape or dtype since it was compiled."""
        for (name, expected), slot in zip(self.inputs[len(self.inputs) - len(state) :], state, strict=True):
            if (found := slot.type).dtype != expected.dtype:
                message = f"The program was compiled for {name}: {expected}, but got the dtype {found.dtype}."
                raise ArgumentTypeError(message)
            if found != expected:
                raise ShapeError(f"The program was compiled for {name}: {expected}, but got {found}.")


class Sizing(NamedTuple):
    """A number for each symbol of an Executable, and what its arena and its results then take."""

    values: Values
    arena_bytes: int
    result_bytes: int


class Pause(NamedTuple):
    """A call that has run up to a Measure, and found `value`."""

    step: int
    value: int
    arena: Any


Clock: TypeAlias = Callable[[int], object] | None


class Launch(Protocol):
    """For an Executable and one Sizing."""

    def __call__(
        self,
        passed: tuple[Array, ...],
        persistent: tuple[Array, ...],
        clock: Clock,
        pause: Pause | None = None,
        log: UndoLog | None = None,
        /,
    ) -> Pause | None:
        """Run every step on (*arguments, *outputs) and the arrays that outlive a call. It raises for a bad index.

        `clock` is called with each step's number once all before it have finished, and with -1 at the end.
        Given the `pause` of a launch for other sizes, it takes over that arena's contents and goes on after that step.
        An Executable with a Save needs the call's `log`, which the caller rolls back if anything raises.
        """
