"""How MINDIR spells dtypes, tensors and constants, in both directions."""

import re
from itertools import accumulate
from typing import Any

import numpy as np

from ....backends.formats.reading import Damage, stored_array, stored_type
from ....ir import types
from ....ir.errors import UnsupportedError
from ....ir.types import DType, TensorType
from .. import messages

DATA_TYPES: dict[int, DType] = {
    **dict(enumerate([types.F32, types.U8, types.I8, types.U16, types.I16, types.I32, types.I64], 1)),
    **{9: types.BOOL, 10: types.F16, 11: types.F64, 12: types.U32, 13: types.U64, 16: types.BF16, 17: types.F64},
}
CODES = {dtype: code for code, dtype in DATA_TYPES.items()}
# As an operator's input, a dtype has other numbers.
TYPE_IDS = dict(zip((30, 32, 33, 34, 35, 37, 38, 39, 40, 42, 43, 44, 45), types.ALL, strict=True))
FLOAT, INT64, STRING, BOOL, DOUBLE = 1, 7, 8, 9, 11
TENSOR, TENSORS, TUPLE, LIST, STATE_TOKEN, IO_TOKEN, NONE = 17, 19, 20, 21, 23, 24, 25
PRIMITIVE, PRIMITIVE_FUNCTION = 1, 2
TOKEN = object()  # the value of an order token


def type_of(tensor: Any) -> TensorType:
    """A size that may vary is -1."""
    if tensor.data_type not in DATA_TYPES:
        raise UnsupportedError(f"cannot read tensors of MINDIR's data type {tensor.data_type}.")
    dtype, _ = stored_type(DATA_TYPES[tensor.data_type], [max(size, 0) for size in tensor.dims])
    return TensorType(dtype, tuple(max(size, -1) for size in tensor.dims))


def as_array(tensor: Any, content: bytes) -> np.ndarray:
    if tensor.compression_type:
        raise UnsupportedError(f"cannot read {tensor.name!r}, which is compressed or quantized.")
    return stored_array(stored_type(*type_of(tensor)), content)


def as_value(attribute: Any) -> Any:
    """A number, a string, an array, a dtype, None, an order token, or a tuple of these."""
    kind, (form, _, layout) = attribute.type, attribute.ref_attr_name.partition(":")
    if kind in (TUPLE, LIST):
        return tuple(map(as_value, attribute.values))
    if kind in (STATE_TOKEN, IO_TOKEN) or form == "Monad":
        return TOKEN
    if kind == NONE or form == "none":
        return None
    items = _items(attribute) if kind else []
    if layout.startswith(("Tuple[", "List[")):
        return _nested(layout, items)
    if len(items) != 1:
        raise Damage(f"a constant holds {len(items)} values, and does not say how they are arranged")
    return items[0]


def _items(attribute: Any) -> list[Any]:
    if (kind := attribute.type) in (TENSOR, TENSORS):
        tensors = attribute.tensors or [attribute.t]
        return [as_array(each, each.raw_data) if each.HasField("raw_data") else type_of(each).dtype for each in tensors]
    if kind == STRING:
        return [each.decode(errors="replace") for each in attribute.strings or [attribute.s]]
    if kind in (FLOAT, DOUBLE):
        return list(attribute.floats or attribute.doubles or [attribute.d if attribute.HasField("d") else attribute.f])
    if kind not in DATA_TYPES:
        raise UnsupportedError(f"cannot read constants of MINDIR's type {kind}.")
    return list(map(bool if kind == BOOL else int, attribute.ints or [attribute.i]))


def _nested(layout: str, items: list[Any]) -> tuple[Any, ...]:
    """MindSpore 1.x lists a tuple's items flat, and describes it as "Tuple[Tuple[value1,value2,],value3,]"."""
    marks, unplaced, opened = re.findall(r"[][]|value", layout), iter(items), [[]]
    depths = list(accumulate({"[": 1, "]": -1}.get(mark, 0) for mark in marks))
    if marks.count("value") != len(items) or depths[-1] or not all(0 < depth <= 32 for depth in depths[:-1]):
        raise Damage(f"{len(items)} values of one type cannot form {layout[:80]!r}")
    for mark in marks:
        if mark == "[":
            opened.append([])
        else:
            item = tuple(opened.pop()) if mark == "]" else next(unplaced)
            opened[-1].append(item)
    return opened[0][0]


def described_types(attribute: Any) -> Any:
    """For an attribute that describes a result: a tensor's type, a tuple for a tuple, and None for anything else."""
    if attribute.type in (TUPLE, LIST):
        return tuple(map(described_types, attribute.values))
    if attribute.type != TENSORS or len(attribute.tensors) != 1:
        return None
    tensor = attribute.tensors[0]
    return type_of(tensor) if tensor.data_type in DATA_TYPES and min(tensor.dims, default=0) >= -1 else None


def as_tensor(type: TensorType, **fields: Any) -> Any:
    return messages.Tensor(dims=type.shape, data_type=CODES[type.dtype], **fields)


def as_attribute(value: Any, name: str | None = None) -> Any:
    """Without a name, as an item of a tuple."""
    match value:
        case np.ndarray():
            fields = {
                "type": TENSORS,
                "tensors": [as_tensor(types.type_of(value), name="value0", raw_data=value.tobytes())],
            }
        case tuple():
            fields = {"type": TUPLE, "values": list(map(as_attribute, value))}
        case str():
            fields = {"type": STRING} | ({"s": value.encode()} if name else {"strings": [value.encode()]})
        case None:
            fields = {"type": STATE_TOKEN}
        case _:
            kind = BOOL if isinstance(value, bool) else INT64
            fields = {"type": kind} | ({"i": int(value)} if name else {"ints": [int(value)]})
    return messages.Attribute(name=name, **fields)
