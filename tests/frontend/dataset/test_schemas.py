"""The sources that take a Schema, and the converters to MindRecord."""

import gzip
import os
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import mindspore as ms
from mindspore import dataset as ds
from mindspore import mindrecord


def rows(data):
    found = [{name: value.tolist() for name, value in row.items()} for row in data.create_dict_iterator(1, True)]
    assert len(found) == len(data)
    return found


def schema(*columns):
    made = ds.Schema()
    for column in columns:
        made.add_column(*column)
    return made


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def record(number):
    lists = {b"ids": (3, bytes([number, 2, 3, 4])), b"score": (2, struct.pack("<f", 0.5)), b"word": (1, b"ab")}
    entries = [field(1, name) + field(2, field(kind, field(1, value))) for name, (kind, value) in lists.items()]
    example = field(1, b"".join(field(1, each) for each in entries))
    return struct.pack("<QI", len(example), 0xEF8C574F) + example + bytes(4)  # the checksum of that length


def test_tfrecord(tmp_path):
    first, second, pattern = tmp_path / "a.tf", tmp_path / "b.tf", str(tmp_path / "*.tf")
    first.write_bytes(record(0) + record(1) + record(2)), second.write_bytes(record(3))
    plain = [{"ids": [3, 2, 3, 4], "score": [0.5], "word": [97, 98]}]
    assert rows(ds.TFRecordDataset(second)) == plain
    typed = schema(("ids", ms.int32, [-1, 2]), ("word", "string", []))
    assert rows(data := ds.TFRecordDataset(second, typed)) == [{"ids": [[3, 2], [3, 4]], "word": "ab"}]
    assert data.output_types()[0] == np.int32
    (file := tmp_path / "s.json").write_text('{"numRows": 2, "columns": {"score": {"type": "float32", "rank": 0}}}')
    assert rows(ds.TFRecordDataset(first, file)) == [{"score": 0.5}] * 2
    for is_equal, expected in (False, [3]), (True, [2, 3]):
        shard = ds.TFRecordDataset(pattern, shuffle=False, num_shards=2, shard_id=1, shard_equal_rows=is_equal)
        assert [row["ids"][0] for row in rows(shard)] == expected
    with pytest.raises(ValueError, match=r"b\.tf does not fit the schema for 'ids' in record 0"):
        rows(ds.TFRecordDataset(second, schema(("ids", "float32"))))
    for name, pack in ("GZIP", gzip.compress), ("ZLIB", zlib.compress):
        second.write_bytes(pack(record(3)))
        assert rows(ds.TFRecordDataset(second, compression_type=name)) == plain
    for content in record(3)[:-6], gzip.compress(record(3)):
        second.write_bytes(content)
        with pytest.raises(ValueError, match=r"b\.tf is damaged"):
            ds.TFRecordDataset(second)


def test_generated_sources():
    columns = schema(("a", "float16", [2]), ("b", ms.uint8))
    data = ds.RandomDataset(4, columns, ["b", "a"], shuffle=False)
    assert (data.output_shapes(), data.output_types()) == ([[], [2]], [np.uint8, np.float16])
    assert rows(data) == rows(data) and rows(data)[0] != rows(data)[1]
    data = ds.GeneratorDataset([([1, 2], 3)], schema=columns)
    assert (rows(data), data.output_types(), data.source_len) == ([{"a": [1, 2], "b": 3}], [np.float16, np.uint8], 1)
    data = ds.FakeImageDataset(20, (4, 2, 3), 2)
    assert data.output_shapes() == [[4, 2, 3], []] and {row["label"] for row in rows(data)} == {0, 1}


def test_converters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text("id,code,score,ok\n1,1_2,,True\n2,3,9,false\n")
    mindrecord.CsvToMR("t.csv", "csv").transform()
    table = rows(ds.MindDataset("csv", shuffle=False))
    assert table[1] == {"id": 2, "code": "3", "score": 9, "ok": 0} and np.isnan(table[0]["score"])

    colour = np.uint8([200, 100, 0])
    for name, label, protocol in ("data_batch_1", 3, 2), ("data_batch_2", 4, 5), ("test_batch", 5, 4):
        (tmp_path / name).write_bytes(pickle.dumps({b"data": colour.repeat(1024)[None], b"labels": [label]}, protocol))
    mindrecord.Cifar10ToMR(".", "cifar").transform(["label"])
    table = rows(ds.MindDataset(["cifar", "cifar_test"], shuffle=False).map(ds.vision.Decode(), "data"))
    assert [(row["id"], row["label"]) for row in table] == [(0, 3), (1, 4), (0, 5)]
    np.testing.assert_allclose(table[0]["data"], np.broadcast_to(colour, (32, 32, 3)), atol=2)
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(os.getcwd))
    with pytest.raises(ValueError, match=r"data_batch_1 is not a batch .* it refers to \w+\.getcwd"):
        mindrecord.Cifar10ToMR(".", "other").transform()

    for part in "train", "t10k":
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 1, 28, 28) + bytes(784))
        (tmp_path / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2iB", 2049, 1, len(part)))
    mindrecord.MnistToMR(".", "mnist").transform()
    assert rows(ds.MindDataset("mnist_test.mindrecord", ["label"])) == [{"label": 4}]

    (tmp_path / "n1").mkdir(), Image.new("RGB", (2, 2)).save("n1/a.png"), (tmp_path / "map").write_text("n1 5\nn2 7\n")
    mindrecord.ImageNetToMR("map", ".", "net").transform()
    image = list((tmp_path / "n1/a.png").read_bytes())
    assert rows(ds.MindDataset("net")) == [{"file_name": os.path.join(".", "n1", "a.png"), "image": image, "label": 5}]
