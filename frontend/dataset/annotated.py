"""Sources that read images beside files of annotations: CelebA, Pascal VOC, COCO and manifests."""

from __future__ import annotations

import contextlib
import functools
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np

from ...ir.errors import CellcError, FileError, UnsupportedError
from ..ops.arguments import one_of, require
from ..origins import blaming
from .images import ImageFilesDataset, existing_folder
from .records import text_lines
from .rows import METADATA, Row, as_list

Entry = tuple[str, Sequence[Any]]  # an image's path, and the values of the other columns


@contextlib.contextmanager
def _parsing(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except CellcError:
        raise
    except FileNotFoundError:
        raise FileError(path, "does not exist") from None
    except KeyError as error:
        raise FileError(path, f"is not {kind}: {error} is missing") from None
    except (ElementTree.ParseError, IndexError, OverflowError, TypeError, ValueError) as error:
        raise FileError(path, f"is not {kind}: {error}") from None


def _words(path: str) -> list[list[str]]:
    """Those of each line that has any."""
    return [words for line in text_lines(path) if (words := line.split())]


def _column(values: Sequence[Any], dtype: Any = np.uint32) -> np.ndarray:
    return np.array(values, dtype).reshape(-1, 1)


class _AnnotatedDataset(ImageFilesDataset):
    """Its annotations are read when the first row or the size is wanted."""

    extra_metadata = False

    def _read(self) -> list[Entry]:
        raise NotImplementedError

    @functools.cached_property
    def _entries(self) -> list[Entry]:
        return self._read()

    def _column_list(self) -> list[str]:
        return [*self._names, f"{METADATA}filename"] if self.extra_metadata else list(self._names)

    def _stored_size(self) -> int:
        return len(self._entries)

    def _annotation(self, value: Any) -> np.ndarray:
        return np.array(value)

    def _row_at(self, index: int) -> Row:
        path, values = self._entries[index]
        row = self._image(path), *map(self._annotation, values)
        return (*row, np.array(os.path.splitext(os.path.basename(path))[0])) if self.extra_metadata else row


class CelebADataset(_AnnotatedDataset):
    """Faces, each with a 0 or a 1 for every attribute in `list_attr_celeba.txt`."""

    _names = ("image", "attr")
    _PARTS = ("train", "valid", "test")  # as `list_eval_partition.txt` numbers them

    def __init__(
        self,
        dataset_dir: Any,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        usage: str = "all",
        sampler: Any = None,
        decode: bool = False,
        extensions: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("CelebADataset"):
            self.dataset_dir = existing_folder(dataset_dir)
            self.usage = one_of(usage or "all", (*self._PARTS, "all"), "usage")
        self.extensions, self.decode, self.decrypt = as_list(extensions or []), decode, decrypt

    def _read(self) -> list[Entry]:
        path = os.path.join(self.dataset_dir, "list_attr_celeba.txt")
        with _parsing(path, "a list of CelebA's attributes"):
            _, attributes, *rows = _words(path)
            for name, *values in rows:
                if len(values) != len(attributes) or not set(values) <= {"1", "0", "-1"}:
                    raise ValueError(f"{name} needs a 1 or a -1 for each of {len(attributes)} attributes")
        if self.usage != "all":
            path = os.path.join(self.dataset_dir, "list_eval_partition.txt")
            with _parsing(path, "a list of CelebA's parts"):
                chosen = {name for name, part in _words(path) if self._PARTS[int(part)] == self.usage}
            rows = [row for row in rows if row[0] in chosen]
        suffixes = tuple(each.lower() for each in self.extensions) or ""
        return [
            (os.path.join(self.dataset_dir, name), [np.array([value == "1" for value in values], np.uint32)])
            for name, *values in rows
            if name.lower().endswith(suffixes)
        ]


class VOCDataset(_AnnotatedDataset):
    """Pascal VOC: images with their class masks, or with their objects' boxes as x, y, width and height."""

    def __init__(
        self,
        dataset_dir: Any,
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: Mapping[str, int] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("VOCDataset"):
            self.dataset_dir = existing_folder(dataset_dir)
            self.task = one_of(task or "Segmentation", ("segmentation", "detection"), "task").capitalize()
            self._has_masks = self.task == "Segmentation"
            require(isinstance(class_indexing, Mapping | None), "a dict as class_indexing")
            require(not (class_indexing and self._has_masks), "the task 'Detection' for a class_indexing")
        self._names = ("image", "target") if self._has_masks else ("image", "bbox", "label", "difficult", "truncate")
        self.usage, self.class_indexing = usage or "train", dict(class_indexing or {})
        self.decode, self.decrypt, self.extra_metadata = decode, decrypt, extra_metadata

    def _path(self, *parts: str) -> str:
        return os.path.join(self.dataset_dir, *parts)

    def _image_names(self) -> list[str]:
        folder = "Segmentation" if self._has_masks else "Main"
        return [words[0] for words in _words(self._path("ImageSets", folder, f"{self.usage}.txt"))]

    def _objects_in(self, name: str) -> Iterator[tuple[str, list[float], int, int]]:
        """The class, the box and the two flags of each."""
        with _parsing(path := self._path("Annotations", f"{name}.xml"), "a VOC annotation"):
            for each in ElementTree.parse(path).iterfind("object"):
                fields = {field.tag: (field.text or "").strip() for field in [*each, *each.iterfind("bndbox/*")]}
                left, top, right, bottom = (float(fields[side]) for side in ("xmin", "ymin", "xmax", "ymax"))
                if right < left or bottom < top:
                    raise ValueError("a box ends before it starts")
                difficult, truncated = (int(fields.get(flag) or 0) for flag in ("difficult", "truncated"))
                if not self.class_indexing or fields["name"] in self.class_indexing:
                    yield fields["name"], [left, top, right - left, bottom - top], difficult, truncated

    @functools.cached_property
    def _objects(self) -> list[tuple[str, list[Any]]]:
        """Of each image that has any."""
        return [(name, found) for name in self._image_names() if (found := list(self._objects_in(name)))]

    def get_class_indexing(self) -> dict[str, int]:
        if self._has_masks:
            raise UnsupportedError("has class indices only for the task 'Detection'.").at(self._origin)
        with self._blame():
            names = sorted({kind for _, objects in self._objects for kind, *_ in objects})
        return dict(self.class_indexing) or {name: number for number, name in enumerate(names)}

    def _read(self) -> list[Entry]:
        if self._has_masks:
            values = [(name, [self._path("SegmentationClass", f"{name}.png")]) for name in self._image_names()]
        else:
            labels, values = self.get_class_indexing(), []
            for name, objects in self._objects:
                kinds, boxes, *flags = zip(*objects, strict=True)
                numbers = [[labels[kind] for kind in kinds], *flags]
                values.append((name, [np.array(boxes, np.float32), *map(_column, numbers)]))
        return [(self._path("JPEGImages", f"{name}.jpg"), own) for name, own in values]

    def _annotation(self, value: Any) -> np.ndarray:
        return self._image(value) if self._has_masks else np.array(value)


_COCO_FIELDS = {
    "detection": ("bbox", "category_id", "iscrowd"),
    "stuff": ("segmentation", "iscrowd"),
    "keypoint": ("keypoints", "num_keypoints"),
    "panoptic": ("bbox", "category_id", "iscrowd", "area"),
    "captioning": ("captions",),
}


def _coco_column(name: str, annotations: Sequence[Mapping[str, Any]]) -> np.ndarray:
    if name == "captions":
        return _column([each["caption"] for each in annotations], str)
    values = [each[name] for each in annotations]
    if name == "segmentation":  # a row for each polygon or run-length code, padded with -1
        rows = [row for value in values for row in ([value["counts"]] if isinstance(value, dict) else value)]
        width = max(map(len, rows), default=0)
        return np.array([row + [-1] * (width - len(row)) for row in rows], np.float32)
    return np.array(values, np.float32) if name in ("bbox", "keypoints") else _column(values)


class CocoDataset(_AnnotatedDataset):
    """The images that have annotations in a JSON file of COCO's format."""

    def __init__(
        self,
        dataset_dir: Any,
        annotation_file: Any,
        task: str = "Detection",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("CocoDataset"):
            self.dataset_dir, self.annotation_file = existing_folder(dataset_dir), os.path.abspath(annotation_file)
            self.task = one_of(task or "Detection", list(_COCO_FIELDS), "task").capitalize()
        self._names = ("image", *_COCO_FIELDS[self.task.lower()])
        self.decode, self.decrypt, self.extra_metadata = decode, decrypt, extra_metadata

    @contextlib.contextmanager
    def _document(self) -> Iterator[Any]:
        with _parsing(self.annotation_file, f"a COCO file for the task {self.task!r}"):
            yield json.loads("".join(text_lines(self.annotation_file)))

    def _read(self) -> list[Entry]:
        with self._document() as document:
            by_image = defaultdict(list)
            for each in document["annotations"]:
                by_image[each["image_id"]] += each["segments_info"] if self.task == "Panoptic" else [each]
            return [
                (os.path.join(self.dataset_dir, image["file_name"]), [_coco_column(n, own) for n in self._names[1:]])
                for image in document["images"]
                if (own := by_image[image["id"]])
            ]

    def get_class_indexing(self) -> dict[str, Any]:
        """A list for each category: its id, and for the task "Panoptic", whether it is a thing."""
        if "category_id" not in self._names:
            raise UnsupportedError("has class indices only for the tasks 'Detection' and 'Panoptic'.").at(self._origin)
        fields = ("id", "isthing") if self.task == "Panoptic" else ("id",)
        with self._blame(), self._document() as document:
            return {each["name"]: [each[field] for field in fields] for each in document["categories"]}


class ManifestDataset(_AnnotatedDataset):
    """From a file with a line of JSON for each image, which gives its path, its usage and its classes."""

    _names = ("image", "label")

    def __init__(
        self,
        dataset_file: Any,
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        class_indexing: Mapping[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(num_parallel_workers, sampler, num_samples, shuffle, num_shards, shard_id, cache)
        with blaming("ManifestDataset"):
            self.usage = one_of(usage or "train", ("train", "eval", "inference"), "usage")
            require(isinstance(class_indexing, Mapping | None), "a dict as class_indexing")
        self.dataset_file, self.decode = os.path.abspath(dataset_file), decode
        self.class_indexing = dict(class_indexing or {})

    @functools.cached_property
    def _classes_by_image(self) -> list[tuple[str, list[str]]]:
        with _parsing(self.dataset_file, "a manifest"):
            records = [json.loads(line) for line in text_lines(self.dataset_file) if line.strip()]
            chosen = [each for each in records if str(each["usage"]).lower() == self.usage]
            return [(each["source"], [label["name"] for label in each["annotation"]]) for each in chosen]

    def get_class_indexing(self) -> dict[str, int]:
        with self._blame():
            names = sorted({name for _, own in self._classes_by_image for name in own})
        return dict(self.class_indexing) or {name: number for number, name in enumerate(names)}

    def num_classes(self) -> int:
        return len(self.get_class_indexing())

    def _read(self) -> list[Entry]:
        labels = self.get_class_indexing()
        return [
            (path, [np.array(own, np.int32).squeeze()])
            for path, names in self._classes_by_image
            if (own := [labels[name] for name in names if name in labels])
        ]
