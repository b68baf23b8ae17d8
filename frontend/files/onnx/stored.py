"""The tensors, types and attributes that an ONNX file stores."""

import keyword
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ....backends.formats.reading import Damage, checked_booleans, stored_array, stored_type
from ....ir.errors import UnsupportedError
from ....ir.sizes import symbol
from ....ir.types import BF16, BOOL, C64, C128, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType, TensorType

DTYPES = {1: F32, 2: U8, 3: I8, 4: U16, 5: I16, 6: I32, 7: I64, 9: BOOL, 10: F16, 11: F64, 12: U32, 13: U64}
DTYPES |= {14: C64, 15: C128, 16: BF16}
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}

# The dtypes that no Tensor has: their bits, and a dtype that holds each of their values.
NARROW = {17: (8, F32), 18: (8, F32), 19: (8, F32), 20: (8, F32), 23: (4, F32)}
NARROW |= {21: (4, U8), 22: (4, I8), 25: (2, U8), 26: (2, I8)}

ReadExternal = Callable[[str, str, int, int], bytes]
"""Takes a tensor's name, and its file, offset and length."""


def dtype_name(number: int) -> str:
    if number not in TensorProto.DataType.values():
        raise Damage(f"there is no dtype with the number {number}")
    return TensorProto.DataType.Name(number).lower()


def dtype_of(number: int) -> DType:
    if number not in DTYPES:
        raise UnsupportedError(f"does not support the dtype {dtype_name(number)}.")
    return DTYPES[number]


def text_of(value: str | bytes) -> str:
    """Protobuf gives bytes for a name that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def as_array(tensor: TensorProto, external: ReadExternal) -> np.ndarray:
    """A dtype that no Tensor has is widened."""
    bits, dtype = NARROW.get(tensor.data_type) or (0, dtype_of(tensor.data_type))
    type = stored_type(dtype, tensor.dims)
    length = -(-type.size * bits // 8) if bits else type.nbytes
    if tensor.HasField("segment"):
        raise UnsupportedError(f"does not support the segment of the tensor {tensor.name!r}.")
    if tensor.data_location == TensorProto.EXTERNAL:
        content = external(tensor.name, *_place(tensor, length))
    else:
        content = tensor.raw_data if tensor.HasField("raw_data") else None
    if content is not None and not bits:
        return stored_array(type, content)
    if content is not None:
        if len(content) != length:
            raise Damage(f"{type.size:,} numbers of {bits} bits take {length:,} bytes, but there are {len(content):,}")
        tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=content)
    elif type.size > 8 * tensor.ByteSize():  # NumPy would make room before it counts them
        raise Damage(f"{type} lacks values")
    try:
        return checked_booleans(np.asarray(numpy_helper.to_array(tensor), dtype, order="C"))
    except (ValueError, TypeError, OverflowError):
        raise Damage(f"its values do not make {type}") from None


def _place(tensor: TensorProto, length: int) -> tuple[str, int, int]:
    given = {text_of(each.key): text_of(each.value) for each in tensor.external_data}
    numbers = given.get("offset", "0"), given.get("length", str(length))
    if "location" not in given or not all(re.fullmatch("[0-9]{1,19}", each) for each in numbers):
        raise Damage("it does not say where its values are")
    return given["location"], int(numbers[0]), int(numbers[1])


def input_types(inputs: Iterable[Any]) -> dict[str, TensorType]:
    """An unnamed size that may vary is -1. An input that states no rank gets one such axis."""
    symbols: dict[str, int] = {}

    def size_of(dimension: Any) -> int:
        if dimension.HasField("dim_value"):
            return max(dimension.dim_value, -1)
        # Some converters write one of these for all sizes that they do not know.
        if (name := text_of(dimension.dim_param)).lower() in ("", "?", "-1", "none", "unk", "unknown", "dynamic"):
            return -1
        if name not in symbols:
            own = re.sub(r"\W+", "_", name[:100], flags=re.ASCII).strip("_")
            own = own if own[:1].isalpha() and not keyword.iskeyword(own) and own != "min" else f"size_{own}"
            while symbol(own) in symbols.values():
                own += f"_{len(symbols)}"
            symbols[name] = symbol(own)
        return symbols[name]

    types = {}
    for each in inputs:
        stated = tensor_type(each)
        shape = tuple(map(size_of, stated.shape.dim)) if stated.HasField("shape") else (-1,)
        stored_type(dtype := dtype_of(stated.elem_type), [1 if size == -1 else size for size in shape])
        types[text_of(each.name)] = TensorType(dtype, shape)
    return types


def tensor_type(info: Any) -> Any:
    """Of a model's input or output."""
    if (kind := info.type.WhichOneof("value")) not in ("tensor_type", None):
        raise UnsupportedError(f"takes and gives tensors only, but {info.name!r} is of the {kind.replace('_', ' ')}.")
    return info.type.tensor_type


def type_message(type: TensorType) -> Any:
    return helper.make_tensor_type_proto(NUMBERS[type.dtype], [n if isinstance(n, int) else None for n in type.shape])
