"""Puts a graph and its weights together as a model, and stores that."""

import itertools
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from .....backends.formats.atomic import replacing
from .....ir.conditions import assumptions, check_all
from .....ir.errors import UnsupportedError
from .....ir.graph import Graph
from .....ir.printer import input_names
from .....ir.types import type_of
from .....passes.lowering.atomic_scatter import make_scatters_atomic
from .....passes.lowering.portable import decompose, make_portable
from .....passes.pipeline import named, run_passes
from .....passes.simplify.constant_folding import fold_constants
from ...formulas import requirements
from .composites import keep_whole
from .graphs import GraphWriter
from .interface import ExportOptions
from .nodes import NodeWriter
from .primitives import change_dtypes, has

OPSET, IR_VERSION = 20, 9
LARGEST = (1 << 31) - (1 << 20)  # bytes of a model that is one protobuf message
SMALL = 1024  # bytes of a constant that always stays in the model, where shape inference can read it
PAGE = 1 << 16  # external weights start at multiples of this, so that any system can map them


def write(path: Path, graph: Graph, weights: Sequence[np.ndarray], interface: ExportOptions) -> None:
    """The graph's last inputs are the `weights`."""
    interface.name_outputs(len(graph.outputs))
    if not graph.outputs:
        raise UnsupportedError("cannot write a model without a result to ONNX.")
    check_all(assumptions(graph), interface.examples | {f"{name}?": n for name, n in interface.examples.items()})
    required, own_names = requirements(graph), input_names(graph)
    run_passes(graph, named([keep_whole, decompose, _choose_last_updates]), trusted=True)
    required = list(dict.fromkeys([*required, *requirements(graph)]))  # ONNX's operators have some of their own
    make_portable(graph, has, has_control=True)
    run_passes(graph, named([change_dtypes, fold_constants]), trusted=True)

    public = [*interface.input_names, *interface.output_names]
    op, count = NodeWriter([*public, *own_names.values()]), len(interface.input_names)
    writer, arguments = (
        GraphWriter(op, interface, required),
        dict(zip(interface.input_names, graph.inputs, strict=False)),
    )
    captured = {op.fresh(name) if name in public else name: value for value, name in list(own_names.items())[count:]}
    for name, value in arguments.items():
        op.formulas.read_from(value.shape, lambda axis, name=name: op("Shape", name, start=axis, end=axis + 1))
    _name_outputs(op, writer.write(graph, [*arguments, *captured]), interface.output_names)

    parameters = {name: value for name, value in captured.items() if value.node.attrs["weight"]}
    inputs = arguments | parameters if interface.takes_parameters else arguments
    arrays = dict(zip(captured, weights, strict=True)) | op.constants
    arrays = {name: each for name, each in arrays.items() if name in (parameters if name in inputs else op.used)}
    arrays = {name: each for name, each in arrays.items() if interface.stores_parameters or name not in parameters}
    main = helper.make_graph(
        op.nodes,
        "main",
        [writer.declared(name, value.type) for name, value in inputs.items()],
        [writer.declared(name, value.type) for name, value in zip(interface.output_names, graph.outputs, strict=True)],
        [numpy_helper.from_array(each, name) for name, each in arrays.items() if each.nbytes <= SMALL],
    )
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(main, producer_name="cellc", ir_version=IR_VERSION, opset_imports=opsets)
    large = {name: each for name, each in arrays.items() if each.nbytes > SMALL}
    _check(model, [writer.declared(name, type_of(each)) for name, each in large.items() if name not in inputs])
    if model.ByteSize() + sum(each.nbytes + SMALL for each in large.values()) <= LARGEST:
        model.graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in large.items())
        large = {}
    _store(path, model, large)


def _choose_last_updates(graph: Graph) -> None:
    """ONNX does not say which of two assignments to one place wins."""
    make_scatters_atomic(graph, in_order=lambda _: False)


def _name_outputs(op: NodeWriter, results: Sequence[str], names: Sequence[str]) -> None:
    """A result that nothing else reads takes its name in the place of its own."""
    makers = {result: (node, place) for node in op.nodes for place, result in enumerate(node.output)}
    for result, name in zip(results, names, strict=True):
        if result in makers and result not in op.used and results.count(result) == 1:
            node, place = makers[result]
            node.output[place] = name
        else:
            op("Identity", result)
            op.nodes[-1].output[0] = name


def _check(model: Any, weights: Sequence[Any]) -> None:
    """The large weights are declared as inputs meanwhile, so that they are not copied."""
    count = len(model.graph.input)
    model.graph.input.extend(weights)
    try:
        onnx.checker.check_model(model, full_check=True)
    except onnx.shape_inference.InferenceError as error:
        raise UnsupportedError(f"cannot write this model to ONNX: {error}") from None
    del model.graph.input[count:]


def _store(path: Path, model: Any, external: Mapping[str, np.ndarray]) -> None:
    """External weights get a file that the old model does not use, so that is whole until the new one replaces it."""
    real = path.resolve()
    old = _data_files(real)
    if not external:
        _write_model(path, model)
    else:
        names = itertools.chain([f"{real.name}.data"], (f"{real.name}.{number}.data" for number in itertools.count(1)))
        data = next(each for each in map(real.with_name, names) if not each.exists() and not each.is_symlink())
        _write_weights(data, model, external)
        try:
            _write_model(path, model)
        except BaseException:
            if data not in _data_files(real):  # an interrupt may come just after the model is in place
                data.unlink()
            raise
    for file in old:
        file.unlink(missing_ok=True)


def _write_model(path: Path, model: Any) -> None:
    with replacing(path, private=True) as partial:
        partial.write_bytes(model.SerializeToString())


def _write_weights(path: Path, model: Any, arrays: Mapping[str, np.ndarray]) -> None:
    with replacing(path, private=True) as partial, partial.open("wb") as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % PAGE))
            code, place = helper.np_dtype_to_tensor_dtype(array.dtype), onnx.TensorProto.EXTERNAL
            tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=code, data_location=place)
            for key, value in {"location": path.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _data_files(path: Path) -> list[Path]:
    """Those that are named after the model at this path, and that it uses."""
    pattern = re.compile(re.escape(path.name) + r"(\.\d+)?\.data")
    with suppress(OSError, DecodeError):
        if path.is_file() and (found := [each for each in path.parent.iterdir() if pattern.fullmatch(each.name)]):
            tensors = onnx.ModelProto.FromString(path.read_bytes()).graph.initializer
            used = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
            return [each for each in found if each.name in used]
    return []
