"""The sources that read files, on folders as people have them."""

import gzip
import struct

import numpy as np
import pytest
from PIL import Image

from mindspore import dataset as ds
from mindspore.dataset import vision

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)


def table(data):
    rows = [[value.tolist() for value in row] for row in data.create_tuple_iterator(output_numpy=True)]
    assert len(rows) == len(data)
    return rows


def column(data, place=0):
    return [row[place] for row in table(data)]


@pytest.mark.parametrize("kind", [ds.MnistDataset, ds.FashionMnistDataset, ds.KMnistDataset])
def test_idx_files_may_be_gzipped(kind, tmp_path):
    digits = PIXELS[:, :28, :28, :1]
    for part, places, suffix, pack in ("train", [0, 1, 2], ".gz", gzip.compress), ("t10k", [3, 4], "", bytes):
        images = struct.pack(">4i", 2051, len(places), 28, 28) + digits[places].tobytes()
        (tmp_path / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(images))
        (tmp_path / f"{part}-labels.idx1-ubyte").write_bytes(struct.pack(">2i", 2049, len(places)) + bytes(places))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    assert table(kind(tmp_path, shuffle=False)) == [[digits[n].tolist(), n] for n in (3, 4, 0, 1, 2)]
    data = kind(str(tmp_path), "train")
    assert (len(data), data.output_shapes(), data.output_types()) == (3, [[28, 28, 1], []], [np.uint8, np.uint32])
    for usage, name in ("train", "train-images-idx3-ubyte.gz"), ("test", "t10k-images-idx3-ubyte"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
        with pytest.raises(ValueError, match=f"{name} is damaged"):
            table(kind(tmp_path, usage))


def test_cifar(tmp_path):
    planes = [image.transpose(2, 0, 1).tobytes() for image in PIXELS]
    for number, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        (tmp_path / f"{name}.bin").write_bytes(bytes([number]) + planes[number])
    assert table(ds.Cifar10Dataset(tmp_path, shuffle=False)) == [[PIXELS[n].tolist(), n] for n in range(3)]
    assert column(ds.Cifar10Dataset(tmp_path, "test"), 1) == [2]
    with pytest.raises(ValueError, match=r"has no file for the usage 'train', such as train\.bin"):
        len(ds.Cifar100Dataset(tmp_path, "train"))
    (tmp_path / "train.bin").write_bytes(bytes([19, 99]) + planes[0])
    assert table(ds.Cifar100Dataset(tmp_path, "train")) == [[PIXELS[0].tolist(), 19, 99]]
    (tmp_path / "test_batch.bin").write_bytes(planes[0])
    with pytest.raises(ValueError, match=r"test_batch\.bin is damaged"):
        len(ds.Cifar10Dataset(tmp_path))


@pytest.fixture
def folder(tmp_path):
    files = {"Zebra/a.JPG": "RGB", "ant/10.png": "L", "ant/2.png": "RGBA", "ant/more/bare": "P", "élan/a.bmp": "RGB"}
    for width, (name, mode) in enumerate(files.items(), 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new(mode, (width, 2)).save(tmp_path / name, None if "." in name else "PNG")
    for name in "README.md", "ant/Thumbs.db", "ant/._2.png", ".ipynb_checkpoints/a.png":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("not an image")
    return tmp_path


def test_an_image_folder_passes_over_stray_files(folder):
    data = ds.ImageFolderDataset(folder, shuffle=False, decode=True)
    assert [(np.shape(image), label) for image, label in table(data)] == [
        ((2, width, 3), label) for width, label in enumerate([0, 1, 1, 1, 2], 1)
    ]
    assert (data.batch(2).get_class_indexing(), data.num_classes()) == ({"Zebra": 0, "ant": 1, "élan": 2}, 3)
    assert data.output_types() == [np.uint8, np.int32]
    assert table(ds.ImageFolderDataset(folder, extensions=[".jpg"])) == [[[*(folder / "Zebra/a.JPG").read_bytes()], 0]]
    assert column(ds.ImageFolderDataset(folder, shuffle=False, class_indexing={"élan": 0, "Zebra": 7}), 1) == [7, 0]
    assert column(ds.ImageFolderDataset(folder, sampler=ds.PKSampler(2)), 1) == [0, 0, 1, 1, 2, 2]
    assert column(ds.ImageFolderDataset(folder, 1, decrypt=lambda path: b"ab")) == [[97, 98]]


def test_a_damaged_image_is_named_wherever_it_is_decoded(folder):
    (folder / "ant/cut.png").write_bytes((folder / "ant/2.png").read_bytes()[:20])
    later = ds.ImageFolderDataset(folder).shuffle(2).map(np.copy, "label").rename("image", "file")
    for data in (
        ds.ImageFolderDataset(folder, decode=True),
        later.map(vision.Decode()),
        later.map([vision.Decode(), abs]),
    ):
        with pytest.raises(ValueError, match=r"(?s)(?=.*cut\.png)(?=.*test_sources\.py)"):
            table(data)


def test_text_files(tmp_path):
    (tmp_path / "1 [é].txt").write_bytes("\ufeffa\r\n\r\n é \r\nc".encode())
    (tmp_path / "2.txt").write_text("d\ne\n")
    lines, files = ["a", " é ", "c", "d", "e"], [tmp_path / "2.txt", tmp_path / "1 [é].txt"]
    assert column(ds.TextFileDataset(files, shuffle=False)) == lines
    assert sorted(column(ds.TextFileDataset(f"{tmp_path}/*.txt"))) == sorted(lines)
    assert column(ds.TextFileDataset(files, shuffle=ds.Shuffle.FILES)) in (lines, lines[3:] + lines[:3])
    assert column(ds.TextFileDataset(files, shuffle=False, num_shards=2, shard_id=1)) == ["d", "e", "a"]
    assert column(ds.TextFileDataset(files, 2, shuffle=False)) == lines[:2]
    files[0].write_text("d", "utf-16")
    with pytest.raises(ValueError, match=r"2\.txt is not text in UTF-8"):
        len(ds.TextFileDataset(files))
    with pytest.raises(ValueError, match="finds no file that matches"):
        ds.TextFileDataset(f"{tmp_path}/*.csv")


def test_csv_files(tmp_path):
    (path := tmp_path / "a.csv").write_bytes('\ufeffp,q,r\r\n1.0,"x,\n""y",.5\r\n\r\n7,,2\r\n'.encode())
    typed = ds.CSVDataset(path, column_defaults=[0, "-", 0.0], shuffle=False)
    assert (typed.get_col_names(), table(typed)) == (["p", "q", "r"], [[1, 'x,\n"y', 0.5], [7, "", 2]])
    assert typed.output_types()[::2] == [np.int32, np.float32]
    assert column(ds.CSVDataset(path, column_names=["u", "v", "w"], shuffle=False)) == ["p", "1.0", "7"]
    for text, problem in ("p,q\n1\n", "1 fields at line 2"), ("p,q\n1,2\n3,", "'' at line 3"), ('p,q\n1,"2', "CSV"):
        path.write_text(text)
        with pytest.raises(ValueError, match=rf"a\.csv .*{problem}"):
            table(ds.CSVDataset(path, column_defaults=[0, 0]))


def test_what_is_saved_is_read_back(tmp_path):
    rows = [(n, f"é{n}", np.full((n + 1, 2), n, np.uint8), n > 2) for n in range(6)]
    source, path = ds.GeneratorDataset(rows, ["n", "text", "grid", "flag"], shuffle=False), str(tmp_path / "m")
    source.save(path, 2)
    names = source.get_col_names()
    assert sorted(table(ds.MindDataset(f"{path}0", names))) == table(source)
    first, second = (column(ds.MindDataset([f"{path}{n}"], "n", shuffle=False)) for n in range(2))
    assert column(ds.MindDataset(f"{path}0", "n", shuffle=ds.Shuffle.FILES)) in (first + second, second + first)
    assert sorted(column(ds.MindDataset(f"{path}0", "n", shuffle=ds.Shuffle.INFILE))[:3]) == first
    padded = ds.MindDataset(f"{path}0", "n", None, False, 4, 3, padded_sample={"n": -1}, num_padded=2)
    assert column(padded) == [second[0], -1]
    with pytest.raises(ValueError, match="got the column 'z'"):
        ds.MindDataset(f"{path}0", ["z"])
