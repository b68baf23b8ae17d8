"""The readers of annotated images and of text collections. The expected rows are those of MindSpore."""

import json

import numpy as np
import pytest
from PIL import Image

from mindspore import dataset as ds

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


@pytest.fixture
def write(tmp_path):
    """Saves text as Windows does, and images losslessly whatever their names."""

    def save(name, text=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            Image.fromarray(PIXELS).save(path, "png")
        else:
            path.write_text(text, "utf-8-sig", newline="\r\n")
        return path

    return save


def rows(data, start=1):
    found = [[value.tolist() for value in row[start:]] for row in data.create_tuple_iterator(output_numpy=True)]
    assert len(found) == len(data)
    return found


def test_celeba(write, tmp_path):
    write("1.jpg"), write("2.PNG")
    write("list_attr_celeba.txt", "2\nBald Young\n1.jpg -1  1\n2.PNG  1 -1\n\n")
    assert rows(ds.CelebADataset(tmp_path, shuffle=False)) == [[[0, 1]], [[1, 0]]]
    assert rows(ds.CelebADataset(tmp_path, decode=True, extensions=[".png"]), 0) == [[PIXELS.tolist(), [1, 0]]]
    with pytest.raises(ValueError, match=r"list_eval_partition\.txt does not exist"):
        len(ds.CelebADataset(tmp_path, usage="valid"))
    write("list_eval_partition.txt", "1.jpg 1\n2.PNG 0\n")
    assert rows(ds.CelebADataset(tmp_path, usage="valid")) == [[[0, 1]]]
    write("list_attr_celeba.txt", "1\nBald Young\n1.jpg -1\n")
    with pytest.raises(ValueError, match=r"1\.jpg needs a 1 or a -1 for each of 2"):
        len(ds.CelebADataset(tmp_path))
    write("list_attr_celeba.txt", "1\nBald\n3.jpg -1\n")
    with pytest.raises(ValueError, match=r"3\.jpg is listed, but does not exist"):
        rows(ds.CelebADataset(tmp_path))


def test_voc(write, tmp_path):
    box = "<bndbox><xmin>1.5</xmin><ymin>2</ymin><xmax>5</xmax><ymax>3</ymax></bndbox>"
    dog = f"<object><name>dog</name><difficult>1</difficult>{box}<part><name>head</name></part></object>"
    cat = f"<object><name>cat</name><truncated>1</truncated>{box}</object>"
    for name, objects in {"a": dog + cat, "b": "", "c": cat}.items():
        write(f"Annotations/{name}.xml", f"<annotation>{objects}</annotation>"), write(f"JPEGImages/{name}.jpg")
    write("ImageSets/Main/train.txt", "c\nb\na\n"), write("ImageSets/Segmentation/val.txt", "a\n")
    write("SegmentationClass/a.png")
    assert rows(ds.VOCDataset(tmp_path, usage="val", decode=True), 0) == [[PIXELS.tolist()] * 2]
    data, size = ds.VOCDataset(tmp_path, "Detection", shuffle=False), [1.5, 2, 3.5, 1]
    assert rows(data) == [[[size], [[0]], [[0]], [[1]]], [[size, size], [[1], [0]], [[1], [0]], [[0], [1]]]]
    assert data.get_class_indexing() == {"cat": 0, "dog": 1}
    assert data.output_types()[1:] == [np.float32, np.uint32, np.uint32, np.uint32]
    dogs = ds.VOCDataset(tmp_path, "Detection", class_indexing={"dog": 5}, extra_metadata=True)
    assert rows(dogs, 2) == [[[[5]], [[1]], [[0]]]]
    assert rows(dogs.rename("_meta-filename", "name"), 5) == [["a"]]
    write("Annotations/b.xml", "<annotation><object>")
    with pytest.raises(ValueError, match=r"b\.xml is not a VOC annotation"):
        len(ds.VOCDataset(tmp_path, "Detection"))


def test_coco(write, tmp_path):
    images = [{"id": number, "file_name": write(f"{number}.jpg").name} for number in (3, 7)]
    shared = {"image_id": 7, "bbox": [1, 2, 3, 4.5], "category_id": 2, "iscrowd": 0, "area": 9, "caption": "é"}
    annotations = [shared | {"segmentation": each} for each in ([[1, 2], [3, 4, 5]], {"counts": [6]})]
    document = {"images": images, "annotations": annotations, "categories": [{"id": 2, "name": "dog", "isthing": 1}]}
    file = write("a.json", json.dumps(document))
    assert rows(data := ds.CocoDataset(tmp_path, file)) == [[[[1, 2, 3, 4.5]] * 2, [[2], [2]], [[0], [0]]]]
    assert data.get_class_indexing() == {"dog": [2]}
    assert rows(ds.CocoDataset(tmp_path, file, "Stuff")) == [[[[1, 2, -1], [3, 4, 5], [6, -1, -1]], [[0], [0]]]]
    assert rows(ds.CocoDataset(tmp_path, file, "Captioning")) == [[[["é"], ["é"]]]]
    with pytest.raises(ValueError, match="is not a COCO file for the task 'Keypoint': 'keypoints' is missing"):
        len(ds.CocoDataset(tmp_path, file, "Keypoint"))
    write("a.json", json.dumps(document | {"annotations": [{"image_id": 3, "segments_info": [shared]}]}))
    assert rows(data := ds.CocoDataset(tmp_path, file, "Panoptic"), 2) == [[[[2]], [[0]], [[9]]]]
    assert data.get_class_indexing() == {"dog": [2, 1]}


def test_manifest(write):
    source, records = str(write("a.jpg")), [("TRAIN", ["dog"]), ("train", ["dog", "cat"]), ("eval", ["ant"])]
    lines = [{"source": source, "usage": usage, "annotation": [{"name": n} for n in names]} for usage, names in records]
    file = write("m", "\n".join(map(json.dumps, lines)))
    assert rows(data := ds.ManifestDataset(file, shuffle=False)) == [[1], [[1, 0]]]
    assert data.num_classes() == 2
    assert rows(ds.ManifestDataset(file, class_indexing={"cat": 4})) == [[4]]


def test_text_collections(write, tmp_path):
    for part in "train", "test":
        write(f"{part}/pos/0_9.txt", f"{part} good\n"), write(f"{part}/neg/0_1.txt", f"{part} bad")
        write(f"{part}.csv", f'"1","a, b","{part}"\n'), write(f"ptb.{part}.txt", f" {part} \n")
    assert rows(ds.IMDBDataset(tmp_path, "test", shuffle=False), 0) == [["test good", 1], ["test bad", 0]]
    assert len(ds.IMDBDataset(tmp_path)) == 4
    data = ds.AGNewsDataset(tmp_path, shuffle=False)
    assert rows(data, 0) == [["1", "a, b", "test"], ["1", "a, b", "train"]]
    assert data.get_col_names() == ["index", "title", "description"]
    assert rows(ds.PennTreebankDataset(tmp_path, "train"), 0) == [[" train "]]
    with pytest.raises(ValueError, match=r"ptb\.valid\.txt does not exist, and the usage 'all' needs it"):
        ds.PennTreebankDataset(tmp_path)
