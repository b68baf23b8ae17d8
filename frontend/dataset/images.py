"""Sources that read the usual image collections."""

from __future__ import annotations

import functools
import gzip
import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, CellcError, FileError
from ..ops.arguments import one_of, require
from ..origins import blaming
from .pipeline import Epoch
from .rows import FileContent, Row, as_list
from .sources import MappableDataset
from .workers import Stage


def existing_folder(path: Any) -> str:
    if not isinstance(path, str | os.PathLike) or not os.path.isdir(path):
        raise ArgumentError(f"needs a folder as dataset_dir, but {path!r} is none.")
    return os.path.abspath(path)


class _PackedDataset(MappableDataset):
    """Small images of one size, in a few files. These are read whole when the first row or the size is wanted."""

    _names = ("image", "label")

    def __init__(
        self,
        dataset_dir: Any,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming(self._origin.operator):
            self.dataset_dir, self.usage = (
                existing_folder(dataset_dir),
                one_of(usage or "all", ("train", "test", "all"), "usage"),
            )

    def _read(self) -> Iterator[Sequence[np.ndarray]]:
        """The columns in each file."""
        raise NotImplementedError

    def _files(self, train: str, test: str, example: str) -> list[Path]:
        pattern = {"train": train, "test": test, "all": f"{train}|{test}"}[self.usage]
        files = Path(self.dataset_dir).iterdir()
        if not (found := [file for file in files if re.fullmatch(pattern, file.name, re.I) and file.is_file()]):
            raise FileError(self.dataset_dir, f"has no file for the usage {self.usage!r}, such as {example}")
        return sorted(found)

    @functools.cached_property
    def _arrays(self) -> list[np.ndarray]:
        images, *labels = [np.concatenate(parts) for parts in zip(*self._read(), strict=True)]
        arrays = [np.ascontiguousarray(images), *(each.astype(np.uint32) for each in labels)]
        for array in arrays:
            array.flags.writeable = False
        return arrays

    def _stored_size(self) -> int:
        return len(self._arrays[0])

    def _row_at(self, index: int) -> Row:
        return tuple([array[index, ...] for array in self._arrays])


def _read_idx(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """An idx file has its type, its sizes and then its bytes."""
    data, header = path.read_bytes(), struct.Struct(f">{2 + len(shape)}I")
    try:
        data = gzip.decompress(data) if path.suffix.lower() == ".gz" else data
        magic, count, *sizes = header.unpack_from(data)
    except (EOFError, OSError, struct.error, zlib.error) as error:
        raise FileError(path, f"is damaged: {error}") from None
    if magic != 0x801 + len(shape) or tuple(sizes) != shape:
        raise FileError(path, f"is not an idx file of {'28 by 28 images' if shape else 'labels'}")
    values = np.frombuffer(data, np.uint8, offset=header.size)
    if len(values) != count * np.prod(shape):
        raise FileError(path, f"is damaged: its {len(data)} bytes are not those of {count} items")
    return values.reshape(count, *shape)


class _IdxDataset(_PackedDataset):
    """From idx files, which may be gzipped."""

    def _by_part(self, kind: str) -> dict[str, Path]:
        ending = rf"-{kind}[-.]idx\d[-.]ubyte(\.gz)?"
        files = self._files(
            f"train{ending}", f"t10k{ending}", f"{'t10k' if self.usage == 'test' else 'train'}-{kind}-*"
        )
        return {file.name.lower().partition("-")[0]: file for file in reversed(files)}  # unpacked, if there are both

    def _read(self) -> Iterator[Sequence[np.ndarray]]:
        image_files, label_files = self._by_part("images"), self._by_part("labels")
        if alone := image_files.keys() ^ label_files.keys():
            raise FileError(self.dataset_dir, f"needs both images and labels for {min(alone)!r}")
        for part in sorted(image_files):
            images, labels = _read_idx(image_files[part], (28, 28)), _read_idx(label_files[part], ())
            if len(images) != len(labels):
                raise FileError(label_files[part], f"has {len(labels)} labels, for {len(images)} images")
            yield images[..., None], labels


class MnistDataset(_IdxDataset):
    """Handwritten digits."""


class FashionMnistDataset(_IdxDataset):
    """Clothes."""


class KMnistDataset(_IdxDataset):
    """Handwritten Japanese characters."""


def _read_cifar(path: Path, classes: Sequence[int]) -> list[np.ndarray]:
    """A record has a byte for each label, and then the red, the green and the blue plane."""
    data, size = np.fromfile(path, np.uint8), len(classes) + 3 * 32 * 32
    if not len(data) or len(data) % size:
        raise FileError(path, f"is damaged: its {len(data)} bytes are not whole records of {size}")
    labels, planes = np.split(data.reshape(-1, size), [len(classes)], axis=1)
    if (labels >= classes).any():
        raise FileError(path, "is damaged: it has a label that is out of range")
    return [planes.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), *labels.T]


class Cifar10Dataset(_PackedDataset):
    """From the files of the binary version."""

    def _read(self) -> Iterator[Sequence[np.ndarray]]:
        example = "test_batch.bin" if self.usage == "test" else "data_batch_1.bin"
        return (_read_cifar(file, [10]) for file in self._files(r"data_batch.*\.bin", r"test_batch.*\.bin", example))


class Cifar100Dataset(_PackedDataset):
    """From the files of the binary version."""

    _names = ("image", "coarse_label", "fine_label")

    def _read(self) -> Iterator[Sequence[np.ndarray]]:
        example = "test.bin" if self.usage == "test" else "train.bin"
        return (_read_cifar(file, [20, 100]) for file in self._files(r"train.*\.bin", r"test.*\.bin", example))


_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm")


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"


def files_under(folder: str) -> list[str]:
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if _is_visible(entry.name):
            found += files_under(entry.path) if entry.is_dir() else [entry.path]
    return found


def is_image(path: str) -> bool:
    """A file with an image's suffix counts even if it is damaged, so that it is reported and not passed over."""
    if path.lower().endswith(_IMAGE_SUFFIXES):
        return True
    from PIL import Image

    try:
        Image.open(path).close()
    except OSError:
        return False
    return True


class ImageFilesDataset(MappableDataset):
    """A source whose images are files of their own, which its workers read."""

    decode: bool = False
    decrypt: Callable[[str], bytes] | None = None

    def _image(self, path: str) -> np.ndarray:
        """The file's bytes, or with `decode`, its pixels."""
        try:
            image = FileContent.of(self.decrypt(path) if self.decrypt else Path(path).read_bytes(), path)
        except FileNotFoundError:
            raise FileError(path, "is listed, but does not exist").at(self._origin) from None
        if not self.decode:
            return image
        from .vision.decoding import decode

        try:
            return decode(np.asarray(image))
        except CellcError:
            raise FileError(path, "is damaged, or is not an image").at(self._origin) from None

    def _produce(self, epoch: Epoch) -> Iterable[Row] | Stage:
        indices = map(int, self._row_order(epoch))
        return Stage(indices, self._row_at, self._origin, self.num_parallel_workers, is_users=self.decrypt is not None)


class ImageFolderDataset(ImageFilesDataset):
    """Each folder in `dataset_dir` is a class. The classes are numbered in the order of their names."""

    _names = ("image", "label")

    def __init__(
        self,
        dataset_dir: Any,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        extensions: Sequence[str] | None = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("ImageFolderDataset"):
            self.dataset_dir = existing_folder(dataset_dir)
            require(isinstance(class_indexing, Mapping | None), "a dict as class_indexing")
        self.extensions, self.class_indexing = as_list(extensions or []), dict(class_indexing or {})
        self.decode, self.decrypt = decode, decrypt

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        names = sorted(each.name for each in os.scandir(self.dataset_dir) if each.is_dir() and _is_visible(each.name))
        if self.class_indexing:
            return {name: self.class_indexing[name] for name in names if name in self.class_indexing}
        return {name: number for number, name in enumerate(names)}

    @functools.cached_property
    def _files(self) -> list[tuple[str, int]]:
        folders = [(os.path.join(self.dataset_dir, name), label) for name, label in self._classes.items()]
        files = [(path, label) for folder, label in folders for path in files_under(folder)]
        if self.extensions:
            suffixes = tuple(each.lower() for each in self.extensions)
            files = [(path, label) for path, label in files if path.lower().endswith(suffixes)]
        else:  # without any image, the files are of a kind that the user's map reads
            files = [(path, label) for path, label in files if is_image(path)] or files
        if not files:
            raise FileError(self.dataset_dir, "has no images in folders that stand for their classes")
        return files

    def get_class_indexing(self) -> dict[str, int]:
        return dict(self.class_indexing or self._classes)

    def num_classes(self) -> int:
        return len(self.get_class_indexing())

    def _stored_size(self) -> int:
        return len(self._files)

    def _column_values(self, name: str) -> np.ndarray:
        require(name == "label", f"'label' as the class_column, but got {name!r}")
        return np.array([label for _, label in self._files])

    def _row_at(self, index: int) -> Row:
        path, label = self._files[index]
        return self._image(path), np.array(label, np.int32)
