"""Chooses the loops whose steps become the lanes of vectors, by counting instructions."""

from collections.abc import Iterable, Sequence

from ....ir.index import Var, trips, typical_trips
from ....ir.primitive import PRIMITIVES
from ....ir.scalar import Scalar, walk
from ....ir.sizes import Size, size_hint

SHUFFLE_STRIDE = 4  # up to this stride, one wide load and a shuffle beat a gather
FOLD_COST = 12  # of combining one vector's lanes


def is_short(stride: int | None) -> bool:
    return bool(stride) and not isinstance(stride, Size) and abs(stride or 0) <= SHUFFLE_STRIDE


def op_cost(each: Scalar) -> int:
    return PRIMITIVES[each.op].cost if each.op in PRIMITIVES else 1


def _cost(each: Scalar, vector: Var | None, lanes: int) -> float:
    """Of all evaluations of one expression, when vectors run along `vector`."""
    evaluations = typical_trips(each.vars) * typical_trips(each.over)
    if vector is None or (vector not in each.vars and vector not in each.over):
        return evaluations * op_cost(each)
    steps = evaluations / size_hint(vector.extent) * -(-size_hint(vector.extent) // lanes)
    stride = each.index.stride(vector)
    if each.op in ("load", "store") and stride != 1:
        shuffled = each.op == "load" and is_short(stride)
        return 2 * abs(stride or 0) * steps if shuffled else evaluations * (1.5 if each.op == "load" else 2)
    return steps * op_cost(each) + (FOLD_COST * typical_trips(each.vars) if vector in each.over else 0)


def reduction_vector(reduction: Scalar, lanes: int) -> Var:
    """For a reduction whose result is the same in every lane, one of its own loops."""
    scalars = walk([reduction])
    return min(reversed(reduction.over), key=lambda var: sum(_cost(each, var, lanes) for each in scalars))


def nest_cost(stores: Iterable[Scalar], vector: Var | None, lanes: int) -> float:
    scalars = walk(stores)
    own = [reduction_vector(each, lanes) for each in scalars if each.over and vector not in each.vars]

    def along(each: Scalar) -> Var | None:
        return next((var for var in (vector, *own) if var in each.vars or var in each.over), None)

    return sum(_cost(each, along(each), lanes) for each in scalars)


def instructions(stores: Sequence[Scalar], vector: Var | None, lanes: int) -> int:
    """`nest_cost` as a whole number. For run-time sizes, that of typical ones is scaled by the busiest loop."""
    busiest = max((each.vars for each in walk(stores)), key=typical_trips)
    return int(nest_cost(stores, vector, lanes)) * trips(busiest) // typical_trips(busiest)


def nest_vector(stores: Sequence[Scalar], loops: Sequence[Var], lanes: int) -> Var | None:
    """One of the nest's loops, or None if its reductions are better vectorized on their own."""
    return min([*reversed(loops), None], key=lambda var: nest_cost(stores, var, lanes))
