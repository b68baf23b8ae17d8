"""Collects the nodes and constants of an ONNX graph and of its bodies."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import helper

from .....ir.errors import UnsupportedError
from .....ir.graph import Value
from .....ir.sizes import Size, symbols_in
from .....ir.types import I64, DType
from ...formulas import Formulas


class NodeWriter:
    """A call writes one node, and gives the name of its result.

    An input is a name, a Value that has one, or None. An array becomes a constant, and a tuple of sizes a vector.
    """

    def __init__(self, reserved: Iterable[str]) -> None:
        self.names: dict[Value, str] = {}
        self.taken, self.used = set(reserved), set[str]()
        self.nodes: list[Any] = []
        self.constants: dict[str, np.ndarray] = {}  # all lie in the main graph, which each body can read
        self.formulas, self.scope = Formulas(self._arithmetic), ""
        self._by_content: dict[Any, str] = {}

    def fresh(self, stem: str) -> str:
        name = f"{stem}_{len(self.taken)}"
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def name(self, value: Any) -> str:
        if value is None or isinstance(value, Value | str):
            return self.names[value] if isinstance(value, Value) else value or ""
        if symbols_in(value):
            return self._vector(value)
        array = np.array(value, I64) if isinstance(value, tuple) else np.asarray(value)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._by_content:
            self._by_content[key] = name = self.fresh("constant")
            self.constants[name] = array
        return self._by_content[key]

    def _vector(self, sizes: tuple[int, ...]) -> str:
        parts: list[Any] = []
        for size in sizes:
            if isinstance(size, Size):
                parts.append(self.formulas.name(size))
            elif parts and isinstance(parts[-1], tuple):
                parts[-1] += (size,)
            else:
                parts.append((size,))
        return parts[0] if len(parts) == 1 else self("Concat", *parts, axis=0)

    def scalar(self, size: int) -> str:
        return self("Squeeze", (size,)) if isinstance(size, Size) else self.name(np.int64(size))

    def cast(self, x: Any, dtype: DType) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _arithmetic(self, operation: str, a: Any, b: Any) -> str:
        """A size is a vector of one element. `Div` rounds toward zero, but `Mod` has the divisor's sign."""
        a, b = (each if isinstance(each, str) else (each,) for each in (a, b))
        if operation == "//":
            return self("Div", self("Sub", a, self("Mod", a, b)), b)
        return self({"+": "Add", "*": "Mul", "min": "Min"}[operation], a, b)

    def __call__(self, op_type: str, *inputs: Any, **attrs: Any) -> str:
        return self.several(1, op_type, *inputs, **attrs)[0]

    def several(self, count: int, op_type: str, *inputs: Any, **attrs: Any) -> list[str]:
        """For a node with that many results."""
        if varying := [name for name, attr in attrs.items() if symbols_in(attr)]:
            raise UnsupportedError(f"cannot be written to ONNX, whose {op_type} needs fixed sizes as its {varying[0]}.")
        names = list(map(self.name, inputs))
        while names and not names[-1]:
            names.pop()
        self.used.update(names)
        results = [self.fresh(f"{self.scope}/{op_type}") for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, names, results, results[0], **attrs))
        return results

    @contextmanager
    def body(self) -> Iterator[list[Any]]:
        """Gives the list that holds the nodes which are written meanwhile."""
        outer, self.nodes = (self.nodes, self.scope), []
        with self.formulas.body():
            yield self.nodes
        self.nodes, self.scope = outer
