"""What a user says about a model's inputs and outputs: their names, and the sizes that vary."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from .....ir.errors import ArgumentError
from .....ir.sizes import Size, symbol, symbols_in
from .....ir.types import Shape, TensorType
from ....ops.arguments import require


class ExportOptions:
    """The options of `mindspore.onnx.export`."""

    def __init__(
        self,
        input_names: Any = None,
        output_names: Any = None,
        dynamic_axes: Any = None,
        export_params: bool = True,
        keep_initializers_as_inputs: bool = False,
    ) -> None:
        self.input_names, self.output_names = _names(input_names, "input_names"), _names(output_names, "output_names")
        for name, flag in (
            ("export_params", export_params),
            ("keep_initializers_as_inputs", keep_initializers_as_inputs),
        ):
            require(isinstance(flag, bool), f"True or False as {name}, but got {flag!r}")
        self.stores_parameters, self.takes_parameters = export_params, keep_initializers_as_inputs or not export_params
        require(isinstance(dynamic_axes, Mapping | None), f"a dict as dynamic_axes, but got {dynamic_axes!r}")
        self.axes = {name: _labelled(name, axes) for name, axes in (dynamic_axes or {}).items()}
        self.symbols: dict[str, str] = {}  # by the user's names for them, which need not be identifiers
        self.examples: dict[str, int] = {}  # by the symbols' names

    def input_types(self, own_names: Sequence[str], types: Sequence[TensorType]) -> list[TensorType]:
        """The examples' types, with a symbol for each size that varies. It also completes `input_names`."""
        if len(self.input_names) > len(types):
            raise ArgumentError(f"needs distinct names for {len(types)} inputs, not {self.input_names}.")
        for name in own_names[len(self.input_names) :]:
            while name in self.input_names or name in self.output_names:
                name += "_"
            self.input_names.append(name)
        return list(map(self._varying, self.input_names, types))

    def _varying(self, name: str, type: TensorType) -> TensorType:
        shape = list(type.shape)
        for axis, label in self._axes_of(name, type.rank).items():
            is_plain = re.fullmatch(r"(?!size\d)[a-zA-Z]\w*", label, re.ASCII)
            own = self.symbols.setdefault(label, label if is_plain else f"size{len(self.symbols)}")
            if (
                shape[axis] != -1
                and not symbols_in(shape[axis])
                and self.examples.setdefault(own, shape[axis]) != shape[axis]
            ):
                sizes = f"{self.examples[own]} and {shape[axis]}"
                raise ArgumentError(f"got the name {label!r} in dynamic_axes for two sizes that differ: {sizes}.")
            shape[axis] = symbol(own)
        return type._replace(shape=tuple(shape))

    def _axes_of(self, name: str, rank: int) -> dict[int, str]:
        for axis in (axes := self.axes.get(name, {})):
            require(-rank <= axis < rank, f"one of the {rank} axes of {name!r} in dynamic_axes, but got {axis}")
        return {axis % rank: label for axis, label in axes.items()}

    def name_outputs(self, count: int) -> None:
        """Completes `output_names` with output0, output1 and so on, and checks that all names are used."""
        given = [*self.input_names, *self.output_names]
        if len(self.output_names) > count or len(set(given)) < len(given):
            counts = f"{len(self.input_names)} inputs and {count} outputs"
            raise ArgumentError(f"needs distinct names for {counts}, not {given}.")
        for number in range(len(self.output_names), count):
            name = f"output{number}"
            while name in given:
                name += "_"
            self.output_names.append(name)
        known = [*self.input_names, *self.output_names]
        for name in self.axes:
            require(name in known, f"one of {', '.join(known)} as a key of dynamic_axes, but got {name!r}")

    def dimensions(self, shape: Shape, name: str = "") -> list[int | str]:
        """As the file states them for the input or output of this name."""
        found = [self.spelled(size) if isinstance(size, Size) else size for size in shape]
        for axis, label in self._axes_of(name, len(shape)).items():
            if label in self.symbols and found[axis] != label:  # a runtime plans its memory by equal names
                raise ArgumentError(
                    f"got {label!r} in dynamic_axes for axis {axis} of {name!r}, which is {found[axis]}."
                )
            found[axis] = label
        return found

    def spelled(self, formula: Any) -> str:
        """A size or a condition, with the user's names."""
        labels = {own: label for label, own in self.symbols.items()}
        return re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), str(formula).replace("?", ""))


def _names(names: Any, what: str) -> list[str]:
    are_names = isinstance(names, list | tuple) and all(each and isinstance(each, str) for each in names)
    require(names is None or are_names, f"a list of names as {what}, but got {names!r}")
    return list(names or ())


def _labelled(name: Any, axes: Any) -> dict[int, str]:
    """As in PyTorch, a list of axes leaves their names open."""
    labels = {axis: f"{name}_{axis}" for axis in axes if type(axis) is int} if isinstance(axes, list | tuple) else axes
    is_valid = isinstance(labels, Mapping) and len(labels) == len(axes)
    is_valid = is_valid and all(type(axis) is int and each and isinstance(each, str) for axis, each in labels.items())
    require(is_valid, f"a dict from axes to names for {name!r} in dynamic_axes, but got {axes!r}")
    return dict(labels)
