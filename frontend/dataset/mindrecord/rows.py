"""A schema, and how a row that follows it is stored.

A row is two records. The raw record has its numbers and strings, as a MessagePack map. The blob has its bytes and
arrays; if there are several, each follows its length, in 8 big-endian bytes.
"""

import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgpack
import numpy as np

from ....backends.formats.reading import Damage
from ....ir.errors import ArgumentError, ArgumentTypeError

NUMBERS = ("int32", "int64", "float32", "float64")
TYPES = (*NUMBERS, "string", "bytes")


class Field(NamedTuple):
    type: str
    shape: tuple[int, ...] = ()  # -1 stands for any size

    def __str__(self) -> str:
        return f"{self.type} of shape {list(self.shape)}" if self.shape else self.type

    @property
    def is_blob(self) -> bool:
        return bool(self.shape) or self.type == "bytes"

    @property
    def is_packed(self) -> bool:
        return bool(self.shape) and self.type.startswith("int")

    def holds(self, count: int) -> bool:
        """Whether so many elements fill its shape."""
        size = math.prod(self.shape)
        return count % size == 0 if size < 0 else count == size


Schema = dict[str, Field]


def parse_schema(content: Any) -> Schema:
    """The fields come in the order of their names, which is also their order in a blob."""
    if not isinstance(content, Mapping) or not content:
        raise ArgumentError(f"needs a dict of one field or more as the schema, but got {reprlib.repr(content)}.")
    return dict(sorted((name, _parse_field(name, spec)) for name, spec in content.items()))


def _parse_field(name: Any, spec: Any) -> Field:
    if not isinstance(name, str) or not re.fullmatch(r"\w+", name, re.ASCII):
        raise ArgumentError(f"needs field names of ASCII letters, digits and underscores, but got {name!r}.")
    if not isinstance(spec, Mapping) or spec.keys() - {"type", "shape"} or spec.get("type") not in TYPES:
        wanted = f"a 'type' of {', '.join(TYPES)}, and at most a 'shape' besides"
        raise ArgumentError(f"needs {wanted}, for the field {name!r}, but got {reprlib.repr(spec)}.")
    if "shape" not in spec:
        return Field(spec["type"])
    shape = spec["shape"]
    if spec["type"] not in NUMBERS:
        raise ArgumentError(f"got a shape for the field {name!r}, but only numbers form arrays.")
    sizes = list(shape) if isinstance(shape, list | tuple) else []
    are_valid = all(isinstance(size, int | np.integer) and (size > 0 or size == -1) for size in sizes)
    if not 1 <= len(sizes) <= 32 or not are_valid or sizes.count(-1) > 1:
        wanted = "a list of positive sizes, of which one may be -1"
        raise ArgumentError(f"needs {wanted}, as the shape of {name!r}, but got {reprlib.repr(shape)}.")
    return Field(spec["type"], tuple(map(int, sizes)))


def describe_schema(schema: Schema) -> dict[str, dict[str, Any]]:
    return {
        name: {"shape": list(field.shape), "type": field.type} if field.shape else {"type": field.type}
        for name, field in schema.items()
    }


def blob_fields(schema: Schema) -> list[str]:
    return [name for name, field in schema.items() if field.is_blob]


class StoredRow(NamedTuple):
    raw: bytes
    blob: bytes
    saved: int  # the bytes that packing its integers has saved


def encode(schema: Schema, row: Any, number: int) -> StoredRow:
    """`number` is for errors. Keys that the schema lacks are left out, as in MindSpore."""
    if not isinstance(row, Mapping):
        raise ArgumentTypeError(f"needs a dict for each row, but row {number} is {reprlib.repr(row)}.")
    scalars, parts, saved = {}, [], 0
    for name, field in schema.items():
        if name not in row:
            raise ArgumentError(f"finds no {name!r} in row {number}.")
        if (value := _converted(field, row[name])) is None:
            given = row[name]
            found = f"{given.dtype} of shape {list(given.shape)}" if getattr(given, "ndim", 0) else ""
            raise ArgumentError(f"needs {field} as {name!r}, but row {number} has {found or reprlib.repr(given)}.")
        if field.is_packed:
            parts.append(pack_integers(value))
            saved += value.nbytes - len(parts[-1])
        elif field.is_blob:
            parts.append(value.tobytes() if field.shape else value)
        else:
            scalars[name] = value
    if len(parts) > 1:
        parts = [piece for part in parts for piece in (len(part).to_bytes(8, "big"), part)]
    # Neither record is ever left out: these fillers are MindSpore's.
    return StoredRow(msgpack.Packer().pack(scalars or {"id": 0}), b"".join(parts) if parts else bytes(4), saved)


def _converted(field: Field, value: Any) -> Any:
    """None if the field cannot hold the value. A float may be rounded, but no integer changes."""
    if field.type == "string":
        return str(value) if isinstance(value, str) else None
    if field.type == "bytes":
        return bytes(value) if isinstance(value, bytes | bytearray | memoryview) else None
    try:
        given = np.asarray(value)
    except ValueError:  # ragged
        return None
    is_integer = field.type.startswith("int")
    if given.dtype.kind not in ("iu" if is_integer else "iuf") and given.size:
        return None
    array = given.astype(field.type, copy=False)
    if not field.holds(array.size) or (is_integer and array is not given and not np.array_equal(array, given)):
        return None
    if field.shape:
        return array.ravel()
    return array.item() if is_integer else float(given.item())  # a lone float is stored in 64 bits, whatever its type


def decode_raw(schema: Schema, raw: bytes, names: Sequence[str]) -> dict[str, Any]:
    try:
        scalars = msgpack.unpackb(raw)
    except ValueError:
        raise Damage("its numbers and strings are not MessagePack") from None
    for name in names:
        kinds = {"string": str, "int32": int, "int64": int}.get(schema[name].type, int | float)
        if not isinstance(scalars, dict) or not isinstance(scalars.get(name), kinds):
            raise Damage(f"it has no {schema[name]} as {name!r}")
        if kinds is int and not (limits := np.iinfo(schema[name].type)).min <= scalars[name] <= limits.max:
            raise Damage(f"its {name!r} is {scalars[name]}, which is no {schema[name]}")
    return {name: scalars[name] for name in names}


def decode_blob(schema: Schema, blob: bytes, names: Sequence[str]) -> dict[str, Any]:
    stored, rest, values = blob_fields(schema), memoryview(blob), {}
    for name in stored:
        start, end = (8, 8 + int.from_bytes(rest[:8], "big")) if len(stored) > 1 else (0, len(rest))
        if end > len(rest):
            raise Damage(f"its {name!r} ends after the row does")
        if name in names:
            values[name] = _decode_part(schema[name], rest[start:end], name)
        rest = rest[end:]
    return values


def _decode_part(field: Field, part: memoryview, name: str) -> Any:
    if field.type == "bytes":
        return bytes(part)
    if field.is_packed:
        array = unpack_integers(part).astype(field.type)
    elif len(part) % np.dtype(field.type).itemsize:
        raise Damage(f"its {name!r} has {len(part)} bytes, which are no {field}")
    else:
        array = np.frombuffer(part, field.type).copy()
    if not field.holds(array.size):
        raise Damage(f"its {name!r} has {array.size} elements, which are no {field}")
    return array.reshape(field.shape)


_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
_BYTES_USED = np.arange(8) < np.array([[1], [2], [4], [8]])  # by width code


def pack_integers(array: np.ndarray) -> bytes:
    """The count in 4 big-endian bytes, a 2-bit code for the width of each, then each in 1, 2, 4 or 8 bytes."""
    wide = array.astype("<i8")
    codes = np.zeros(len(wide) + -len(wide) % 4, np.uint8)
    codes[: len(wide)] = np.searchsorted([1 << 7, 1 << 15, 1 << 31], np.maximum(wide, ~wide), "right")
    bitmap = (codes.reshape(-1, 4) << _SHIFTS).sum(1, dtype=np.uint8)
    digits = wide.view(np.uint8).reshape(-1, 8)[_BYTES_USED[codes[: len(wide)]]]
    return len(wide).to_bytes(4, "big") + bitmap.tobytes() + digits.tobytes()


def unpack_integers(part: memoryview) -> np.ndarray:
    count = int.from_bytes(part[:4], "big")
    start = 4 + -(-count // 4)
    if start + count > len(part):
        raise Damage(f"{len(part)} bytes cannot hold {count} integers")
    codes = (np.frombuffer(part[4:start], np.uint8)[:, None] >> _SHIFTS & 3).ravel()[:count]
    widths = 1 << codes.astype(np.int64)
    if start + widths.sum() != len(part):
        raise Damage(f"{count} integers do not fill their {len(part)} bytes")
    # Each is read as the high end of 8 bytes, so that shifting it down extends its sign.
    digits = bytes(8) + part[start:]
    windows = np.ndarray(len(digits) - 7, "<i8", digits, strides=(1,))
    return windows[widths.cumsum()] >> (64 - 8 * widths)
