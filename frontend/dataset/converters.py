"""The classes of `mindspore.mindrecord` that convert other files to MindRecord. Small images are stored as JPEG."""

from __future__ import annotations

import itertools
import math
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ...ir.errors import FileError
from ..origins import blaming
from .images import MnistDataset, existing_folder, files_under, is_image
from .mindrecord import FileWriter
from .records import CSVDataset, text_lines
from .vision.decoding import encode_jpeg

__all__ = ["Cifar10ToMR", "Cifar100ToMR", "CsvToMR", "ImageNetToMR", "MnistToMR"]


def _write(
    path: str, count: int, types: Mapping[str, str], rows: Iterable[Sequence[Any]], indexed: Sequence[str] | None = None
) -> None:
    writer = FileWriter(path, count)
    writer.add_schema({name: {"type": kind} for name, kind in types.items()})
    if indexed:
        writer.add_index(indexed)
    records = (dict(zip(types, row, strict=True)) for row in rows)
    while some := list(itertools.islice(records, 64 * count)):
        writer.write_raw_data(some)
    writer.commit()


def _jpeg(image: np.ndarray) -> bytes:
    return encode_jpeg(np.ascontiguousarray(image), 95).tobytes()


class MnistToMR:
    """Writes `destination` with the endings `_train.mindrecord` and `_test.mindrecord`."""

    def __init__(self, source: Any, destination: Any, partition_number: int = 1) -> None:
        self._parts = {usage: MnistDataset(source, usage, shuffle=False) for usage in ("train", "test")}
        self.destination, self.partition_number = os.fspath(destination), partition_number

    def transform(self) -> None:
        for usage, data in self._parts.items():
            rows = ((int(label), _jpeg(image)) for image, label in data.create_tuple_iterator(output_numpy=True))
            path = f"{self.destination}_{usage}.mindrecord"
            _write(path, self.partition_number, {"label": "int64", "data": "bytes"}, rows)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays and nothing else, so that a downloaded file cannot run code."""

    _ALLOWED: ClassVar[dict[str, Any]] = {
        "ndarray": np.ndarray,
        "dtype": np.dtype,
        "_reconstruct": np.empty(0).__reduce__()[0],
        "_frombuffer": np.empty(0).__reduce_ex__(5)[0],
        "encode": str.encode,
    }

    def find_class(self, module: str, name: str) -> Any:
        if name not in self._ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}")
        return self._ALLOWED[name]


class _CifarToMR:
    """From the files of the Python version. Writes `destination`, and the test images to that name with `_test`."""

    _patterns: ClassVar[tuple[str, str]]  # of the files for training and for testing
    _labels: ClassVar[tuple[str, ...]]

    def __init__(self, source: Any, destination: Any) -> None:
        self.destination = os.fspath(destination)
        with blaming(type(self).__name__):
            self._files = [sorted(Path(existing_folder(source)).glob(pattern)) for pattern in self._patterns]
            if not all(self._files):
                raise FileError(source, f"needs the files {' and '.join(self._patterns)} of CIFAR's Python version")

    def _rows_in(self, path: Path) -> Iterator[Sequence[Any]]:
        try:
            with path.open("rb") as file:
                batch = _ArrayUnpickler(file, encoding="bytes").load()
            images = batch[b"data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            rows = list(zip(images, *(batch[f"{name}s".encode()] for name in self._labels), strict=True))
        except (AttributeError, EOFError, KeyError, pickle.UnpicklingError, TypeError, ValueError) as error:
            raise FileError(path, f"is not a batch of CIFAR's Python version: {error}") from None
        return ((_jpeg(image), *labels) for image, *labels in rows)

    def transform(self, fields: Sequence[str] | None = None) -> None:
        """`fields` are those to index."""
        types = {"id": "int64", "data": "bytes"} | dict.fromkeys(self._labels, "int64")
        with blaming(type(self).__name__):
            for ending, files in zip(("", "_test"), self._files, strict=True):
                rows = enumerate(itertools.chain.from_iterable(map(self._rows_in, files)))
                _write(self.destination + ending, 1, types, ((number, *row) for number, row in rows), fields)


class Cifar10ToMR(_CifarToMR):
    _patterns, _labels = ("data_batch_?", "test_batch"), ("label",)


class Cifar100ToMR(_CifarToMR):
    _patterns, _labels = ("train", "test"), ("fine_label", "coarse_label")


class ImageNetToMR:
    """Each line of `map_file` names a folder in `image_dir`, and gives the label of its images."""

    def __init__(self, map_file: Any, image_dir: Any, destination: Any, partition_number: int = 1) -> None:
        self.image_dir, self.destination = os.fspath(image_dir), os.fspath(destination)
        self.partition_number = partition_number
        with blaming("ImageNetToMR"):
            existing_folder(image_dir)
            lines = [words for line in text_lines(map_file) if (words := line.split())]
            try:
                self._classes = {folder: int(label) for folder, label, *_ in lines}
            except ValueError:
                raise FileError(map_file, "needs a folder's name and a label on each line") from None

    def transform(self) -> None:
        folders = {os.path.join(self.image_dir, name): label for name, label in self._classes.items()}
        present = filter(os.path.isdir, folders)  # a map of all classes also serves a subset of them
        files = [(path, folders[folder]) for folder in present for path in files_under(folder) if is_image(path)]
        with blaming("ImageNetToMR"):
            if not files:
                raise FileError(self.image_dir, "has no images in the folders that map_file names")
        rows = ((path, label, Path(path).read_bytes()) for path, label in files)
        types = {"file_name": "string", "label": "int32", "image": "bytes"}
        _write(self.destination, self.partition_number, types, rows)


_PARSERS = {
    "int64": int,
    "float64": lambda text: float(text) if text else math.nan,
    "int32": lambda text: ["false", "true"].index(text.lower()),
    "string": str,
}


def _parses(kind: str, text: str) -> bool:
    try:
        _PARSERS[kind](text)
    except ValueError:
        return False
    return kind == "string" or "_" not in text  # Python reads 1_2 as 12


class CsvToMR:
    """A column has the first type that fits all its fields: integers, floats (empty is NaN), booleans or strings."""

    def __init__(
        self, source: Any, destination: Any, columns_list: Sequence[str] | None = None, partition_number: int = 1
    ) -> None:
        data = CSVDataset(source, shuffle=False)
        self._data = data.project(columns_list) if columns_list else data
        self.destination, self.partition_number = os.fspath(destination), partition_number

    def _rows(self) -> Iterator[list[str]]:
        return ([field.item() for field in row] for row in self._data.create_tuple_iterator(output_numpy=True))

    def transform(self) -> None:
        names = self._data.get_col_names()
        fitting = [list(_PARSERS) for _ in names]
        for row in self._rows():
            fitting = [[k for k in kinds if _parses(k, text)] for kinds, text in zip(fitting, row, strict=True)]
        kinds = [each[0] for each in fitting]
        rows = ([_PARSERS[kind](text) for kind, text in zip(kinds, row, strict=True)] for row in self._rows())
        _write(self.destination, self.partition_number, dict(zip(names, kinds, strict=True)), rows)
