"""`mindspore.export` and `mindspore.onnx.export`."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...ir.errors import ArgumentTypeError, ShapeError, UnsupportedError
from ...ir.types import type_of
from ..api.compile import trace_whole
from ..ops.arguments import one_of
from ..origins import blaming
from ..tensor import Tensor
from .onnx.writing.interface import ExportOptions


def export(
    net: Callable[..., Any], *inputs: Any, file_name: str | os.PathLike[str], file_format: str, **kwargs: Any
) -> None:
    """Write a Cell or a function, traced for inputs like these, as "MINDIR" or "ONNX". A missing suffix is added.

    A size varies if it is None in an input's shape, or in that which the Cell's `set_inputs` has declared.
    """
    with blaming("export"):
        if kwargs:
            raise UnsupportedError(f"does not support the option {min(kwargs)!r}.")
        is_onnx = one_of(file_format, ["mindir", "onnx"], "file_format") == "onnx"
        _write(net, inputs, os.fspath(file_name), ExportOptions() if is_onnx else None)


def export_onnx(
    net: Callable[..., Any],
    *inputs: Any,
    file_name: str | os.PathLike[str],
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    export_params: bool = True,
    keep_initializers_as_inputs: bool = False,
    dynamic_axes: Any = None,
) -> None:
    """`mindspore.onnx.export`. The names go to the first inputs and outputs.

    `dynamic_axes` names the sizes that vary, as in `{"x": {0: "batch"}}`. Equal names are equal sizes.
    Without `export_params`, the Parameters are further inputs. With `keep_initializers_as_inputs`, they are inputs
    that have their present values as defaults.
    """
    with blaming("onnx.export"):
        interface = ExportOptions(input_names, output_names, dynamic_axes, export_params, keep_initializers_as_inputs)
        _write(net, inputs, os.fspath(file_name), interface)


def _as_declared(example: Any, declared: Any) -> Any:
    """The example, with the placeholders of `set_inputs` in the place of the tensors that they stand for."""
    if isinstance(example, tuple | list) and isinstance(declared, tuple | list):
        if len(example) != len(declared):
            raise ArgumentTypeError(f"got {len(example)} inputs where set_inputs has declared {len(declared)}.")
        items = map(_as_declared, example, declared)
        return getattr(example, "_make", type(example))(items)
    if isinstance(example, dict) and isinstance(declared, dict):
        return {key: _as_declared(each, declared.get(key)) for key, each in example.items()}
    if not isinstance(example, Tensor | np.ndarray) or not isinstance(declared, Tensor) or -1 not in declared.shape:
        return example
    given, wanted = example.ir_type if isinstance(example, Tensor) else type_of(example), declared.ir_type
    sizes_fit = all(size in (-1, own) for own, size in zip(given.shape, wanted.shape, strict=False))
    if (given.dtype, given.rank) != (wanted.dtype, wanted.rank) or not sizes_fit:
        raise ShapeError(f"got {given} as an input for which set_inputs has declared {wanted}.")
    return declared


def _write(net: Callable[..., Any], inputs: Sequence[Any], name: str, onnx: ExportOptions | None) -> None:
    """Without an interface for ONNX, it writes MINDIR."""
    if onnx and not find_spec("onnx"):
        raise UnsupportedError("needs the onnx package for this format.", 'Install cellc with its extra "onnx".')
    if inputs and not isinstance(net, type) and (declared := getattr(net, "get_inputs", tuple)()):
        inputs = _as_declared(inputs, declared)
    traced, signature = trace_whole(net, inputs, exporting=onnx.input_types if onnx else lambda names, types: types)
    graph, slots, updates = traced.graph, traced.slots, traced.updates
    if traced.written:
        argument = graph.inputs[traced.written[0]].node.attrs["name"]
        hint = "Write to a copy of it, and return that."
        raise UnsupportedError(f"cannot write a model that assigns to its argument {argument}.", hint)
    if onnx and updates:
        raise UnsupportedError("cannot write a model that assigns to a Parameter to ONNX.", "Call set_train(False).")
    arrays = {slot.identity: np.asarray(slot.array) for slot in (*slots, *updates)}
    for array in list(arrays.values())[len(slots) :]:  # written and never read
        graph.add_input(type_of(array), "state")
    suffix = ".onnx" if onnx else ".mindir"
    path, weights = Path(name if name.lower().endswith(suffix) else name + suffix), list(arrays.values())
    path.parent.mkdir(parents=True, exist_ok=True)
    if onnx:
        import_module(".onnx.writing.model", __package__).write(path, graph, weights, onnx)
    else:
        numbers = {identity: number for number, identity in enumerate(arrays)}
        updated, single = [numbers[slot.identity] for slot in updates], isinstance(signature.results, int)
        import_module(".mindir.writer", __package__).write(path, graph, weights, updated, single)
