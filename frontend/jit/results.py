"""How a function's result is put together again from a graph's outputs, with the aliasing that it had in Python."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...backends.runtime.buffers import Array
from ...ir.graph import Value
from ...ir.primitives import SIZE
from ...ir.sizes import Size
from ..parameter import Parameter
from ..tensor import Tensor, along_steps, apply, base_of, steps_of, untracked, wrap
from ..tracing.aliasing import aliases_of, bases_of
from ..tracing.trace import Trace
from ..tracing.traced_number import Number
from ..trees import leaves, map_leaves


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
    """`base` may also be a captured tensor. The sizes and positions in `steps` may be outputs."""

    base: Any
    steps: Any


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

        sharing = Counter(key for each in distinct.values() for key in bases_of(each, is_outer))

        def is_seen_elsewhere(tensor: Tensor) -> bool:
            base = base_of(tensor)
            return not isinstance(base, Parameter) and (is_outer(base) or sharing[id(base)] > 1)

        def output(tensor: Tensor) -> _Output:
            if id(tensor) not in numbers:
                numbers[id(tensor)] = len(self.outputs)
                self.outputs.append(tensor)
            if not isinstance(tensor, Number):
                return _Output(numbers[id(tensor)])
            return _Output(numbers[id(tensor)], True, None if tensor.is_int_if is None else output(tensor.is_int_if))

        def choices(base: Tensor) -> list[tuple[_Output, Any]]:
            if not any(is_seen_elsewhere(each) for each in bases_of(base, is_outer).values() if each is not base):
                return []
            return [
                (output(Number.of(wrap(condition))), describe(source))
                for source, condition in aliases_of(trace, base, is_outer).values()
                if isinstance(condition, Value) and is_seen_elsewhere(source)
            ]

        def describe(leaf: Any) -> Any:
            if isinstance(leaf, Size):
                return output(Number.of(apply(SIZE, value=leaf)))
            if not isinstance(leaf, Tensor):
                return leaf
            if id(base := base_of(leaf)) in arguments:
                source = arguments[id(base)]
            elif not trace.has_made(base):
                source = base
            elif tests := chosen[id(base)] if id(base) in chosen else chosen.setdefault(id(base), choices(base)):
                source = _Chosen(tests, output(base))
            elif sharing[id(base)] > 1:
                source = output(base)
            else:
                return output(leaf)
            return source if leaf is base else _ViewOf(source, map_leaves(describe, steps_of(leaf)))

        with trace.active():
            self.template = map_leaves(describe, result)
        self._is_one_output = type(self.template) is _Output and not self.template.is_python_number

    def take_outputs(self) -> list[Tensor]:
        """Whoever keeps this object must not keep the trace's tensors with it."""
        outputs, self.outputs = self.outputs, []
        return outputs

    def build(self, outputs: list[Array], arguments: Sequence[Tensor]) -> Any:
        if self._is_one_output:
            return untracked(outputs[0])
        tensors = list(map(untracked, outputs))

        def built(leaf: Any) -> Any:
            if (kind := type(leaf)) is _Output:
                if not leaf.is_python_number:
                    return tensors[leaf.number]
                number = tensors[leaf.number].item()
                return int(number) if leaf.is_int_if and built(leaf.is_int_if) else number
            if kind is _Argument:
                return arguments[leaf.number]
            if kind is _Chosen:
                return built(next((source for test, source in leaf.tests if built(test)), leaf.fresh))
            if kind is _ViewOf:
                return along_steps(built(leaf.base), map_leaves(built, leaf.steps) if tensors else leaf.steps)
            return leaf

        def returned(leaf: Any) -> Any:
            is_state = isinstance(result := built(leaf), Tensor) and isinstance(base_of(result), Parameter)
            return result.snapshot() if is_state and self._copies_parameters else result

        return map_leaves(returned, self.template)
