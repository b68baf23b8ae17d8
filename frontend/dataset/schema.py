"""The names, dtypes and shapes of a source's columns."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError, FileError
from ..dtype import Type, to_numpy
from ..ops.arguments import as_int, as_ints, one_of, require
from ..origins import blaming
from .rows import distinct_names

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TYPES = ["bool", *_INTEGERS, "float16", "float32", "float64", "string"]


class Schema:
    """Each of `columns` is a dict with a name, a type, a rank and, if it is known, a shape."""

    def __init__(self, schema_file: Any = None) -> None:
        self.columns: list[dict[str, Any]] = []
        self.num_rows, self.dataset_type = 0, ""
        if schema_file is None:
            return
        with blaming("Schema"):
            try:
                with open(schema_file, encoding="utf-8-sig") as file:
                    document = json.load(file)
            except (OSError, ValueError) as error:
                raise FileError(schema_file, f"cannot be read as JSON: {error}") from None
        self.from_json(document)

    def add_column(self, name: str, de_type: Any, shape: Sequence[int] | None = None) -> None:
        """One size may be -1, for as many as there are."""
        with blaming("Schema"):
            kind = to_numpy(de_type).name if isinstance(de_type, Type) else de_type
            column: dict[str, Any] = {"name": name, "type": one_of(kind, _TYPES, "type"), "rank": 1}
            distinct_names([*(each["name"] for each in self.columns), name], "column names")
            if shape is not None:
                sizes = list(as_ints(shape, "shape"))
                require(min(sizes, default=0) >= -1 and sizes.count(-1) <= 1, f"at most one -1 in a shape, not {sizes}")
                column |= {"rank": len(sizes), "shape": sizes}
        self.columns.append(column)

    def parse_columns(self, columns: Any) -> None:
        """Replaces the columns by those of a list of dicts, or of a dict of them, in the order of their names."""
        parsed = Schema()
        with blaming("Schema"):
            try:
                if isinstance(columns, dict):
                    columns = [columns[name] | {"name": name} for name in sorted(columns)]
                for each in columns:
                    parsed.add_column(each["name"], each["type"], [] if each.get("rank") == 0 else each.get("shape"))
            except (KeyError, TypeError):
                raise ArgumentError(f"needs a name and a type for each column, but got {columns!r:.200}.") from None
        self.columns = parsed.columns

    def from_json(self, json_obj: Mapping[str, Any]) -> None:
        with blaming("Schema"):
            require(isinstance(json_obj, Mapping) and "columns" in json_obj, "a JSON object with 'columns'")
            require(as_int(count := json_obj.get("numRows", 0), "numRows") >= 0, "a numRows that is not negative")
        self.parse_columns(json_obj["columns"])
        self.num_rows, self.dataset_type = count, json_obj.get("datasetType", "")

    def to_json(self) -> str:
        options = {"datasetType": self.dataset_type, "numRows": self.num_rows}
        return json.dumps({"columns": self.columns} | {key: value for key, value in options.items() if value}, indent=2)

    def get_num_rows(self) -> int:
        return self.num_rows


def as_schema(given: Any) -> Schema:
    if isinstance(given, str | os.PathLike):
        return Schema(given)
    if not isinstance(given, Schema):
        raise ArgumentTypeError(f"needs a Schema or the path of one, but got {given!r}.")
    return given


def dtype_of(column: Mapping[str, Any]) -> np.dtype:
    return np.dtype(str if column["type"] == "string" else column["type"])
