"""Writes a pipeline's rows as MindRecord files."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, UnsupportedError
from .mindrecord import FileWriter
from .rows import Row


def _field(name: str, value: Any) -> dict[str, Any]:
    """The narrowest of the format's types that holds the column's. The first axis may vary from row to row."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "SU" and value.size == 1:
            return {"type": "bytes" if value.dtype.kind == "S" else "string"}
        choices = ("float32", "float64") if value.dtype.kind == "f" else ("int32", "int64")
        if value.dtype.kind in "biuf":
            type = choices[0] if np.can_cast(value.dtype, choices[0]) else choices[1]
            return {"type": type, "shape": [-1, *value.shape[1:]]} if value.ndim else {"type": type}
    raise UnsupportedError(f"can store numbers, arrays of them and single strings, which {name!r} does not hold.")


def _stored(value: np.ndarray) -> Any:
    if value.dtype.kind in "SU":
        return value.item()
    return value.astype(np.int32) if value.dtype.kind == "b" else value


def save(rows: Iterator[Row], names: Sequence[str], file_name: Any, num_files: int) -> None:
    if (first := next(rows, None)) is None:
        raise ArgumentError("got a dataset without rows.")
    writer = FileWriter(file_name, num_files)
    writer.add_schema({name: _field(name, value) for name, value in zip(names, first, strict=True)})
    records = (dict(zip(names, map(_stored, row), strict=True)) for row in itertools.chain([first], rows))
    while some := list(itertools.islice(records, 64 * num_files)):
        writer.write_raw_data(some)
    writer.commit()
