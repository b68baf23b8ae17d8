"""Writes the nodes of a graph, with its branches and loops, and the checks of what it requires of sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper

from .....ir import primitives as prims
from .....ir.conditions import Condition
from .....ir.errors import UnsupportedError
from .....ir.graph import Graph, Node
from .....ir.loops import Loop
from .....ir.sizes import at_most, with_zero
from .....ir.types import BOOL, I64, TensorType
from ...formulas import shortfall
from .composites import WHOLE, write_whole
from .interface import ExportOptions
from .nodes import NodeWriter
from .primitives import write_primitive

_TRUTH, _STEP = TensorType(BOOL, ()), TensorType(I64, ())
_Named = tuple[str, TensorType]


class GraphWriter:
    """`unchecked` has the requirements on sizes that the graph around the present one does not know."""

    def __init__(self, op: NodeWriter, interface: ExportOptions, required: Sequence[Condition]) -> None:
        self.op, self.interface, self.unchecked = op, interface, required

    def declared(self, name: str, type: TensorType) -> Any:
        dimensions = self.interface.dimensions(type.shape, name)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(type.dtype), dimensions)

    def write(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        """Returns the names of its outputs."""
        op, outer = self.op, self.unchecked
        op.names.update(zip(graph.inputs, inputs, strict=True))
        zeros = self._checks()
        for node in graph.ordered():
            op.scope = node.origin.scope
            if node.prim is prims.MEASURE:
                count = op("Unsqueeze", node.operands[0], (0,))
                op.formulas.define(node.attrs["name"], lambda count=count: count)
                zeros += self._checks()
                continue
            try:
                op.names.update(zip(node.results, self._write_node(node), strict=True))
            except UnsupportedError as error:
                raise error.at(node.origin) from None
        op.scope, self.unchecked = "", outer
        if not zeros:
            return list(map(op.name, graph.outputs))
        # Each output depends on the checks, so that no tool takes them for dead code.
        zero = op("ReduceSum", op("Concat", *zeros, axis=0), keepdims=0)
        return [op("Reshape", each, op("Add", op("Shape", each), zero), allowzero=1) for each in graph.outputs]

    def _checks(self) -> list[str]:
        """ONNX has no assertion. Each of these gives a zero, or else fails, and its name says what is required."""
        op, zeros = self.op, []
        for condition in filter(op.formulas.knows, self.unchecked):
            zeros.append(op("Gather", (0,), (shortfall(condition),)))
            op.nodes[-1].name = op.fresh(f"requires {self.interface.spelled(condition)}, check")
        self.unchecked = [each for each in self.unchecked if not op.formulas.knows(each)]
        return zeros

    def _write_node(self, node: Node) -> Sequence[str]:
        if node.prim is WHOLE:
            return write_whole(self.op, node)
        if node.prim not in prims.CONTROL:
            return [write_primitive(self.op, node)]
        if not node.results:  # it only checked indices or sizes
            return []
        return self._branch(node) if node.prim is prims.COND else self._loop(node)

    def _body(self, inputs: Sequence[_Named], types: Sequence[TensorType], write: Callable[[], Sequence[str]]) -> Any:
        """A body's outputs must be distinct results of its own nodes."""
        with self.op.body() as nodes:
            outputs = [self.op("Identity", name) for name in write()]
        declared = [self.declared(*each) for each in inputs], list(map(self.declared, outputs, types))
        return helper.make_graph(nodes, self.op.fresh("body"), *declared)

    def _branch(self, node: Node) -> list[str]:
        (test, *operands), types = list(map(self.op.name, node.operands)), [each.type for each in node.results]
        then, otherwise = (
            self._body([], types, lambda name=name: self.write(node.attrs[name], operands))
            for name in ("then", "otherwise")
        )
        return self.op.several(len(types), "If", test, then_branch=then, else_branch=otherwise)

    def _loop(self, node: Node) -> list[str]:
        op, loop = self.op, Loop.of(node)
        step, test, state = op.fresh("step"), op.fresh("test"), [op.fresh("state") for _ in loop.state]

        def write_step() -> list[str]:
            row = op("Sub", op.scalar(loop.count - 1), step) if loop.reverse else step
            rows = [op("Gather", stack, row) for stack in loop.stacks]
            outputs = self.write(loop.body, [*state, *rows, *map(op.name, loop.fixed)])
            return outputs if loop.test else [test, *outputs]

        inputs = [(step, _STEP), (test, _TRUTH), *zip(state, (each.type for each in loop.state), strict=True)]
        body = self._body(inputs, [_TRUTH, *(each.type for each in loop.outputs)], write_step)
        limits = (None, loop.test) if loop.test else (op.scalar(loop.count), np.True_)
        results = op.several(len(node.results), "Loop", *limits, *loop.state, body=body)
        for place, stack in list(enumerate(node.results))[len(state) :]:
            if not at_most(1, with_zero(loop.count)):  # without a step, a runtime cannot tell a row's shape
                results[place] = op("Reshape", results[place], stack.shape, allowzero=1)
            if loop.reverse:
                results[place] = op("Slice", results[place], (-1,), (-(2**63),), (0,), (-1,))
        return results
