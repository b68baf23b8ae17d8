"""How MINDIR spells dtypes, tensors and constants, in both directions."""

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
    """A number, a string, an array, None, or a tuple of these. Order tokens and bare dtypes become None and dtypes."""
    kind = attribute.type
    if kind in (TUPLE, LIST):
        return tuple(map(as_value, attribute.values))
    if kind in (TENSOR, TENSORS):
        tensor, *others = attribute.tensors or [attribute.t]
        if others:
            raise Damage(f"a constant holds {len(others) + 1} tensors")
        return as_array(tensor, tensor.raw_data) if tensor.HasField("raw_data") else type_of(tensor).dtype
    if kind in (STATE_TOKEN, IO_TOKEN, NONE):
        return None
    if kind == STRING:
        return (attribute.strings or [attribute.s])[0].decode(errors="replace")
    if kind in (FLOAT, DOUBLE):
        return (attribute.floats or attribute.doubles or [attribute.d if attribute.HasField("d") else attribute.f])[0]
    if kind not in DATA_TYPES:
        raise UnsupportedError(f"cannot read constants of MINDIR's type {kind}.")
    number = (attribute.ints or [attribute.i])[0]
    return bool(number) if kind == BOOL else number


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
