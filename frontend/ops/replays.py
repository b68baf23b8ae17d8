"""Spares an eager call the checks that an earlier one with the same signature has passed.

On small tensors, an operator's Python costs many times its arithmetic. Once a signature has come often enough, the
operator is traced, and later calls run its primitives with NumPy straight away. No pass runs and nothing is compiled,
so the results keep every bit.
"""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...backends.runtime.buffers import HOST
from ...ir.errors import CellcError
from ...ir.graph import Graph
from ...ir.primitive import Kind
from ...ir.primitives import CONST
from ..jit.arguments import StandIns
from ..jit.results import Results
from ..jit.signature import is_plain, signature_of
from ..tensor import Tensor
from ..tracing.trace import Trace
from ..trees import leaves

CALLS_BEFORE = 16  # they cost about as much as tracing does
MOST_SIGNATURES = 256  # of one operator
MOST_ELEMENTS = 1 << 18  # in all the values of a call. Beyond that, Python's share is small


class _Replay(NamedTuple):
    """Values are numbered: the arguments, the constants, and then each step's result."""

    constants: list[np.ndarray]
    steps: list[tuple[Callable[..., Any], list[int]]]
    outputs: list[int]
    results: Results

    def run(self, arguments: list[Tensor]) -> Any:
        """An operator that only takes views reads nothing."""
        outputs = self._compute([each._read(HOST) for each in arguments]) if self.steps or self.outputs else []
        return self.results.build(outputs, arguments)

    @np.errstate(all="ignore")
    def _compute(self, values: list[Any]) -> list[Any]:
        values += self.constants
        taken = set(map(id, values))
        for step, operands in self.steps:
            values.append(np.asarray(step(*map(values.__getitem__, operands)), order="C"))
        outputs = []
        for array in map(values.__getitem__, self.outputs):  # each has memory of its own
            outputs.append(array if array.base is None and id(array) not in taken else array.copy())
            taken.add(id(array))
        return outputs


class Replays:
    """Runs an operator's function on the host, outside any trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._known: dict[Hashable, _Replay | None] = {}
        self._calls: Counter[int] = Counter()  # by a signature's hash, which keeps no argument alive

    def __call__(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        signature, tensors = signature_of(args, attrs, None, False, {})
        if replay := self._known.get(signature):
            try:
                return replay.run([*tensors.values()])
            except CellcError:  # such as a bad index, which the function reports with the user's line
                pass
        result = self.function(*args, **attrs)
        if len(self._calls) >= MOST_SIGNATURES * CALLS_BEFORE or len(self._known) >= MOST_SIGNATURES:
            self._calls, self._known = Counter(), {}
        self._calls[number := hash(signature)] += 1
        if self._calls[number] == CALLS_BEFORE and tensors and is_plain(signature):
            self._known[signature] = self._record(args, attrs)
        return result

    def _record(self, args: tuple[Any, ...], attrs: dict[str, Any]) -> _Replay | None:
        """None unless the results are views, or tensors that simple primitives make from the arguments alone."""
        trace = Trace(None)
        try:
            arguments = StandIns(trace, self.function, args, attrs, False, {})
            with trace.active():
                result = self.function(*arguments.args, **arguments.kwargs)
            if not (found := leaves(result)) or not all(type(each) is Tensor for each in found):
                return None
            if trace.written_arguments() or trace.captured()[1]:
                return None
            results = Results(trace, result, copies_parameters=False)
            graph, slots, *_ = trace.finish(results.take_outputs())
        except Exception:  # such as when Python needs a value. The call itself has succeeded
            return None
        trace.guard_builder.finish()
        if slots or not trace.guards.are_empty() or trace.guard_builder.obstacle or not _is_simple(graph):
            return None
        constants, nodes = graph.ordered(CONST), [node for node in graph.ordered() if node.prim is not CONST]
        numbers = {value: n for n, value in enumerate([*graph.inputs, *(node.result for node in constants + nodes)])}
        steps = [(partial(node.prim.eager, **node.attrs), [numbers[each] for each in node.operands]) for node in nodes]
        outputs = [numbers[each] for each in graph.outputs]
        return _Replay([node.attrs["value"] for node in constants], steps, outputs, results)


def _is_simple(graph: Graph) -> bool:
    if any(node.prim.kind is Kind.STRUCTURE or node.symbols for node in graph.operations()):
        return False
    return not graph.operations() or sum(value.type.size for node in graph for value in node.results) <= MOST_ELEMENTS
