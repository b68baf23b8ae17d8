"""`mindspore.export`."""

import os
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ...ir.errors import UnsupportedError
from ...ir.types import type_of
from ..api.compile import trace_whole
from ..ops.arguments import one_of, only_default, require
from ..origins import blaming

_WRITERS = {"mindir": ".mindir.writer", "onnx": ".onnx.writer"}


def export(
    net: Callable[..., Any], *inputs: Any, file_name: str | os.PathLike[str], file_format: str, **kwargs: Any
) -> None:
    """Write a Cell or a function, traced for inputs like these, as "MINDIR" or "ONNX". A missing suffix is added."""
    with blaming("export"):
        if kwargs:
            raise UnsupportedError(f"does not support the option {min(kwargs)!r}.")
        _write(net, inputs, os.fspath(file_name), one_of(file_format, list(_WRITERS), "file_format"))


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
    """`mindspore.onnx.export`. The names go to the first inputs and outputs."""
    with blaming("onnx.export"):
        only_default(
            export_params=(export_params, True),
            keep_initializers_as_inputs=(keep_initializers_as_inputs, False),
            dynamic_axes=(dynamic_axes or None, None),
        )
        for names in input_names, output_names:
            are_names = isinstance(names, list | tuple) and all(each and isinstance(each, str) for each in names)
            require(names is None or are_names, f"a list of names, but got {names!r}")
        _write(
            net, inputs, os.fspath(file_name), "onnx", named_inputs=input_names or (), named_outputs=output_names or ()
        )


def _write(net: Callable[..., Any], inputs: Sequence[Any], name: str, format: str, **options: Any) -> None:
    if format == "onnx" and not find_spec("onnx"):
        raise UnsupportedError("needs the onnx package for this format.", 'Install cellc with its extra "onnx".')
    traced, signature = trace_whole(net, inputs, pins=False)  # the formats have no checks
    graph, slots, updates = traced.graph, traced.slots, traced.updates
    if traced.written:
        argument = graph.inputs[traced.written[0]].node.attrs["name"]
        hint = "Write to a copy of it, and return that."
        raise UnsupportedError(f"cannot write a model that assigns to its argument {argument}.", hint)
    arrays = {slot.identity: np.asarray(slot.array) for slot in (*slots, *updates)}
    for array in list(arrays.values())[len(slots) :]:  # written and never read
        graph.add_input(type_of(array), "state")
    numbers = {identity: number for number, identity in enumerate(arrays)}
    path = Path(name if name.lower().endswith(f".{format}") else f"{name}.{format}")
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = import_module(_WRITERS[format], __package__)
    single = isinstance(signature.results, int)
    writer.write(path, graph, list(arrays.values()), [numbers[slot.identity] for slot in updates], single, **options)
