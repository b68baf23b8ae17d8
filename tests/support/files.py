"""Builds checkpoints and MINDIR files from their parts."""

import mindspore as ms
from cellc.frontend.files import messages
from cellc.frontend.files.mindir.values import as_attribute, as_tensor
from cellc.ir.types import type_of
from support import numbers


def model_of(*nodes, primitives=(), functions=()):
    """Nodes are (output, operator, *inputs), or (output, constant). The input is "x" and the last node the result."""
    model = messages.Model(producer_name="test", model_version="2.10.0", primitives=primitives)
    for graph, name, listed in [(model.graph, "main", nodes), *((model.functions.add(), *each) for each in functions)]:
        graph.name = name
        graph.input.add(name="x", tensor=[as_tensor(type_of(numbers(2, 3)))])
        for output, operator, *inputs in listed:
            constant = [] if isinstance(operator, str) else [as_attribute(operator, "value")]
            graph.node.add(
                output=[output], input=inputs, op_type="Constant" if constant else operator, attribute=constant
            )
        graph.output.add(name=listed[-1][0])
    return model


def loaded(model, folder):
    (folder / "model.mindir").write_bytes(model.SerializeToString())
    return ms.load(folder / "model.mindir")


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def record(name, dims, kind, content):
    tensor = b"".join(bytes([8, size]) for size in dims) + field(2, kind.encode()) + field(3, content)
    return field(1, field(1, name.encode()) + field(2, tensor))
