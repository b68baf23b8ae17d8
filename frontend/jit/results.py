"""How a function's result is put together again from a graph's outputs, with the aliasing that it had in Python."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...ir.graph import Value
from ...ir.primitives import SIZE
from ...ir.sizes import Size, symbols_in
from ...ir.types import Shape
from ..parameter import Parameter
from ..tensor import Tensor, along_steps, apply, base_of, untracked, view_of, wrap
from ..tracing.aliasing import aliases_of, bases_of
from ..tracing.functionalizer import links_of
from ..tracing.reshaping import end_reshapes
from ..tracing.trace import Trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves
from ..views import View


@dataclass(frozen=True)
class _Output:
    number: int
    is_python_number: bool = False
    is_int_if: "_Output | None" = None


@dataclass(frozen=True)
class _Argument:
    number: int


@dataclass(frozen=True)
class _ViewOf:
    """`base` may also be a captured tensor. The sizes and positions in `steps` may be outputs.

    `shapes` has the one after each step, if neither they nor the steps vary.
    """

    base: Any
    steps: Any
    shapes: list[Shape] | None


@dataclass(frozen=True)
class _Chosen:
    """What a branch or loop chose: the source beside the first of the `tests` that is true, or else `fresh`."""

    tests: list[tuple[_Output, Any]]
    fresh: _Output


class Results:
    """`template` is the result with a description in the place of each tensor. The graph must compute `outputs`."""

    def __init__(self, trace: Trace, result: Any, copies_parameters: bool = True) -> None:
        self._copies_parameters = copies_parameters  # or views of them, which arguments may be
        self.outputs: list[Tensor] = []
        numbers: dict[int, int] = {}
        chosen: dict[int, list[tuple[_Output, Any]]] = {}
        arguments = {id(each): _Argument(number) for number, each in enumerate(trace.arguments)}
        distinct = {id(leaf): leaf for leaf in leaves(result) if isinstance(leaf, Tensor)}

        def is_outer(tensor: Tensor) -> bool:
            return not trace.has_made(base_of(tensor))

        def count_sharing() -> Counter[int]:
            return Counter(key for each in distinct.values() for key in bases_of(each, is_outer))

        def is_seen_elsewhere(tensor: Tensor) -> bool:
            return any(is_outer(each) or sharing[id(each)] > 1 for each in bases_of(tensor, is_outer).values())

        def is_visible(tensor: Tensor) -> bool:
            """Whether the caller could tell a view of it from a copy. One of a Parameter is returned as a copy."""
            bases = bases_of(tensor, is_outer).values()
            return any(not isinstance(each, Parameter) and (is_outer(each) or sharing[id(each)] > 1) for each in bases)

        def is_an_end(tensor: Tensor) -> bool:
            """Whether `aliases_of` has not gone on to all that this tensor may be, or it is a result's base too."""
            return not links_of(tensor) or sharing[id(tensor)] > 1

        def output(tensor: Tensor) -> _Output:
            if id(tensor) not in numbers:
                numbers[id(tensor)] = len(self.outputs)
                self.outputs.append(tensor)
            if not isinstance(tensor, Number):
                return _Output(numbers[id(tensor)])
            return _Output(numbers[id(tensor)], True, None if tensor.is_int_if is None else output(tensor.is_int_if))

        def choices(base: Tensor) -> list[tuple[_Output, Any]]:
            if id(base) not in chosen:
                is_open = any(is_seen_elsewhere(link.source) for link in links_of(base))
                aliases = aliases_of(trace, base, is_outer).values() if is_open else ()
                if any(condition is None and is_visible(source) for source, condition in aliases):
                    trace.restart("it returns what may be a view of another tensor, after a branch or loop")
                chosen[id(base)] = [
                    (output(Number.of(wrap(condition))), describe(source))
                    for source, condition in aliases
                    if isinstance(condition, Value) and is_an_end(source) and is_seen_elsewhere(source)
                ]
            return chosen[id(base)]

        def describe(leaf: Any) -> Any:
            if isinstance(leaf, Size):
                return output(Number.of(apply(SIZE, value=leaf)))
            if not isinstance(leaf, Tensor):
                return leaf
            if id(base := base_of(leaf)) in arguments:
                source = arguments[id(base)]
            elif not trace.has_made(base):
                source = base
            elif tests := choices(base):
                source = _Chosen(tests, output(base))
            elif sharing[id(base)] > 1:
                source = output(base)
            else:
                return output(leaf)
            if type(view := leaf._data) is not View:
                return source
            shapes = [each.shape for each in view.chain()]
            is_fixed = not view.layout.shifts and not symbols_in((shapes, view.steps()))
            return _ViewOf(source, map_leaves(describe, view.steps()), shapes if is_fixed else None)

        sharing = count_sharing()
        if end_reshapes(trace, lambda tensor, source: id(tensor) in sharing and is_visible(source)):
            sharing = count_sharing()
        with trace.active():
            self.template = map_leaves(describe, result)
        self._is_one_output = type(self.template) is _Output and not self.template.is_python_number

    def take_outputs(self) -> list[Tensor]:
        """Whoever keeps this object must not keep the trace's tensors with it."""
        outputs, self.outputs = self.outputs, []
        return outputs

    def build(
        self, outputs: Sequence[Any], arguments: Sequence[Tensor], make: Callable[[Any], Tensor] = untracked
    ) -> Any:
        """The outputs are arrays, unless `make` takes values of a trace."""
        if self._is_one_output:
            return make(outputs[0])
        tensors = list(map(make, outputs))
        if type(self.template) is _ViewOf:  # as of many eager operators
            return self._returned(_built(self.template, tensors, arguments))
        return map_leaves(lambda leaf: self._returned(_built(leaf, tensors, arguments)), self.template)

    def _returned(self, leaf: Any) -> Any:
        is_state = self._copies_parameters and isinstance(leaf, Tensor) and isinstance(base_of(leaf), Parameter)
        return leaf.snapshot() if is_state else leaf


def _built(leaf: Any, outputs: list[Tensor], arguments: Sequence[Tensor]) -> Any:
    if (kind := type(leaf)) is _Argument:
        return arguments[leaf.number]
    if kind is _Output:
        if not leaf.is_python_number:
            return outputs[leaf.number]
        number = outputs[leaf.number].item()
        return int(number) if _built(leaf.is_int_if, outputs, arguments) else number
    if kind is _ViewOf:
        base = _built(leaf.base, outputs, arguments)
        if leaf.shapes is None:
            return along_steps(base, map_leaves(lambda each: _built(each, outputs, arguments), leaf.steps))
        for step, shape in zip(leaf.steps, leaf.shapes, strict=True):
            base = view_of(base, step, shape)
        return base
    if kind is _Chosen:
        source = next((each for test, each in leaf.tests if _built(test, outputs, arguments)), leaf.fresh)
        return _built(source, outputs, arguments)
    return leaf
