"""`vmap`, and maps over tuples."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from ...ir.builder import Term
from ...ir.errors import ArgumentError, ShapeError, UnsupportedError
from ...ir.graph import outline
from ...ir.types import TensorType
from ...passes.transforms.batching import inline_batched
from ..control.calls import callee
from ..ops.arguments import as_axis
from ..origins import blaming, user_origin
from ..tensor import Tensor, base_of, wrap
from ..tracing.trace import CannotStage, active_trace
from ..trees import is_sequence, leaves, map_leaves
from .transformed import Transformed


def _axes_of_leaves(axes: Any, tree: Any, what: str) -> list[Any]:
    """One axis may stand for a whole part of the tree."""
    if not is_sequence(axes):
        return [axes] * len(leaves(tree))
    if not is_sequence(tree) or len(tree) != len(axes):
        raise ArgumentError(f"got {len(axes)} {what}, for {len(tree) if is_sequence(tree) else 1} values.")
    return [axis for each, part in zip(axes, tree, strict=True) for axis in _axes_of_leaves(each, part, what)]


class _Mapped(Transformed):
    def __init__(self, function: Any, in_axes: Any, out_axes: Any) -> None:
        super().__init__(function)
        self.in_axes, self.out_axes = in_axes, out_axes

    def trace(self, *args: Any) -> Any:
        trace, origin = active_trace(), user_origin("vmap")
        assert trace
        with blaming("vmap"):
            given = list(zip(leaves(args), _axes_of_leaves(self.in_axes, args, "in_axes"), strict=True))
            places = [n for n, (leaf, axis) in enumerate(given) if isinstance(leaf, Tensor) and axis is not None]
            whole = [
                Term(trace.graph, origin, trace.value_of(given[n][0])).move_axes(as_axis(*given[n]), 0) for n in places
            ]
            if len(sizes := {each.shape[0] for each in whole}) != 1:
                raise ShapeError(f"needs mapped axes of one size, but got {sorted(sizes) or 'none'}.")
        elements = [trace.placeholder(TensorType(each.dtype, each.shape[1:])) for each in whole]
        stand_ins = dict(zip(places, map(wrap, elements), strict=True))
        arguments, stages = (stand_ins.get(number, leaf) for number, (leaf, _) in enumerate(given)), trace.stages
        trace.mapping += 1
        trace.stages = True
        with trace.subtrace() as inner:
            try:
                result = callee(self.function)(*map_leaves(lambda _: next(arguments), args))
                written = [number for number, each in stand_ins.items() if id(each) in inner.all_writes]
                if len(inner.writes()) > len(written):
                    raise CannotStage("it assigns to a tensor that is not mapped, or draws random numbers")
                bases = Counter(id(base_of(leaf)) for leaf, _ in given if isinstance(leaf, Tensor))
                if any(bases[id(base_of(given[number][0]))] > 1 for number in written):
                    raise CannotStage("it assigns to an argument that shares memory with another")
                tensors = [leaf for leaf in leaves(result) if isinstance(leaf, Tensor)]
                outputs = list(map(trace.value_of, [*(stand_ins[number] for number in written), *tensors]))
                (body,), captured = outline(trace.graph, [(inner.nodes(), outputs)], elements)
            except CannotStage as reason:
                raise UnsupportedError(f"cannot map this function: {reason}.").at(origin) from None
            finally:
                trace.mapping -= 1
                trace.stages = stages
                trace.graph.remove([*inner.nodes(), *(value.node for value in elements)])
        mapped, (size,) = {each.value for each in whole}, sizes
        values = iter(inline_batched(trace.graph, body, [*(each.value for each in whole), *captured], mapped, size))
        with blaming("vmap"):

            def stacked(axis: Any) -> Tensor:
                term = Term(trace.graph, origin, next(values))
                term = term if term.value in mapped else term.broadcast((size, *term.shape))
                return wrap(term.move_axes(0, as_axis(wrap(term.value), axis)).value)

            def finish(leaf: Any) -> Any:
                axis = next(axes)
                if not isinstance(leaf, Tensor):
                    return leaf
                if axis is not None:
                    return stacked(axis)
                if (value := next(values)) in mapped:
                    raise ArgumentError("got None among its out_axes, for a result that depends on the mapped axis.")
                return wrap(value)

            for leaf, axis in (given[number] for number in written):
                leaf.assign(stacked(axis))
            axes = iter(_axes_of_leaves(self.out_axes, result, "out_axes"))
            return map_leaves(finish, result)


def vmap(fn: Any, in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`fn` for each element along an axis of its arguments, as one computation. None is for one that all share."""
    with blaming("vmap"):
        return _Mapped(fn, in_axes, out_axes)


class Map:
    """Calls a function on the items of tuples or lists side by side."""

    def __init__(self, ops: Any = None, reverse: bool = False) -> None:
        self.ops, self.reverse = ops, reverse

    def __call__(self, *args: Any) -> Any:
        function, *sequences = args if self.ops is None else (self.ops, *args)
        return self._map(callee(function), *sequences)

    def _map(self, function: Callable[..., Any], *sequences: Any) -> Any:
        step = -1 if self.reverse else 1
        results = [self._apply(function, *items) for items in list(zip(*sequences, strict=True))[::step]][::step]
        return results if isinstance(sequences[0], list) else tuple(results)

    def _apply(self, function: Callable[..., Any], *items: Any) -> Any:
        return function(*items)


class HyperMap(Map):
    """Also goes into nested ones."""

    def _apply(self, function: Callable[..., Any], *items: Any) -> Any:
        return self._map(function, *items) if isinstance(items[0], tuple | list) else function(*items)


class MultitypeFuncGraph:
    """A function with one body for each combination of argument types, such as `register("Number", "Tensor")`."""

    _TYPES = {"Tensor": Tensor, "Number": int | float, "Bool": bool, "Tuple": tuple, "List": list, "String": str}  # noqa: RUF012

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name, self.bodies = name, list[tuple[tuple[str, ...], Callable[..., Any]]]()

    def register(self, *type_names: str) -> Callable[[Any], Any]:
        return lambda function: self.bodies.append((type_names, function)) or function

    def _fits(self, name: str, value: Any) -> bool:
        return callable(value) if name == "Function" else isinstance(value, self._TYPES.get(name, ()))

    def __call__(self, *args: Any) -> Any:
        for names, function in self.bodies:
            if len(names) == len(args) and all(map(self._fits, names, args)):
                return callee(function)(*args)
        raise ArgumentError(f"{self.name} has no body for {', '.join(type(arg).__name__ for arg in args)}.").at(
            user_origin()
        )


FUNCTIONS = {"partial": partial, "Partial": lambda: partial, "hyper_map": HyperMap()}
