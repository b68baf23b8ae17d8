"""MindRecord files: those that MindSpore 2.10 wrote, our own, and damaged ones."""

import sqlite3
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from cellc.frontend.dataset.mindrecord import FileReader, FileWriter
from cellc.frontend.dataset.mindrecord.reader import BLOB, Reader

SCHEMA = {
    **{"name": {"type": "string"}, "z": {"type": "bytes"}, "label": {"type": "int32"}, "l": {"type": "int64"}},
    **{"f": {"type": "float32"}, "d": {"type": "float64"}, "fa": {"type": "float32", "shape": [2]}},
    **{"ia": {"type": "int32", "shape": [-1]}, "la": {"type": "int64", "shape": [2, -1]}},
}


def row(n, **changes):
    arrays = {"ia": np.int32([1, -2, 300, 70000, -128, 128]), "la": np.int64([[1, 2**40], [-1, -40000]])}
    scalars = {"name": f"é{n}", "label": n - 1, "f": 0.1 * n, "d": 0.1, "l": 2**40}
    return arrays | scalars | {"fa": np.float32([1, 2]), "z": b"ZZZ"} | changes


def writer_of(path, shards=1, schema=SCHEMA, **options):
    writer = FileWriter(path, shards, **options)
    writer.set_header_size(1 << 14)
    writer.set_page_size(1 << 15)
    writer.add_schema(schema, "rows")
    return writer


def read(files, column=None):
    return [each[column] if column else each for each in FileReader(files).get_next()]


@pytest.fixture
def theirs(tmp_path):
    """a.mr has rows 0, 1 and 0. b.mr0 and b.mr1 have 30 rows on several pages."""
    with zipfile.ZipFile(Path(__file__).parents[2] / "fixtures" / "mindrecord.zip") as archive:
        archive.extractall(tmp_path / "földer #1")
    return tmp_path / "földer #1"


def test_what_mindspore_wrote(theirs):
    for suffix in ("", ".db"):
        (theirs / f"a.mr{suffix}").rename(theirs / f"renamed{suffix}")
    reader = Reader(theirs / "renamed")
    np.testing.assert_equal(read(theirs / "renamed"), [row(0), row(1), row(0)])
    assert (reader.names, FileReader(theirs / "renamed").schema()) == (sorted(SCHEMA), SCHEMA)
    found = [(each.dtype.str, each.shape) for each in reader.row(1, ["z", "name", "f", "label", "la"])]
    assert found == [("|u1", (3,)), ("<U2", ()), ("<f4", ()), ("<i4", ()), ("<i8", (2, 2))]
    first, second = [*range(12), 25, 26], [*range(12, 25), 27, 28, 29]
    assert read(theirs / "b.mr1", "i") == first + second
    assert read([theirs / "b.mr1"], "i") == second
    assert set(read(theirs / "b.mr0", "z")) == {b"A" * 9000}


def test_we_write_the_blobs_and_the_index_that_mindspore_does(theirs, tmp_path):
    def index(path):
        with closing(sqlite3.connect(f"{path}.db")) as database:
            rows = database.execute("SELECT * FROM INDEXES")
            return [each[0] for each in rows.description], [(each[0], *each[4:]) for each in rows]

    (writer := writer_of(tmp_path / "a.mr")).add_index(["name", "label", "f"])
    writer.write_raw_data([row(0), row(1), row(0)])
    writer.commit()
    ours, real = (Reader(folder / "a.mr").shards[0] for folder in (tmp_path, theirs))
    assert (ours.record(1, BLOB), ours.saved, index(ours.path)) == (real.record(1, BLOB), real.saved, index(real.path))


def test_many_pages_and_shards_read_by_threads_and_appended_to(tmp_path):
    limits = [sign * 2**bits + step for bits in (7, 15, 31) for sign in (1, -1) for step in (-1, 0)]
    wide = np.int64([*limits, 2**63 - 1, -(2**63)]).reshape(2, -1)
    rows = [row(n, z=bytes(n * 200), name="x" * (9000 - 100 * n), ia=np.int32(range(n)), la=wide) for n in range(60)]
    writer = writer_of(tmp_path / "set", 3)
    writer.write_raw_data(rows[:31])
    for each in rows[31:50]:
        writer.write_raw_data([each])
    assert not list(tmp_path.glob("set*"))
    writer.commit()
    (writer := FileWriter.open_for_append(tmp_path / "set1")).write_raw_data(rows[50:])
    writer.commit()
    reader = Reader(tmp_path / "set0")
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda n: reader.values(n, reader.names), range(len(reader))))
    np.testing.assert_equal(sorted(found, key=lambda each: each["label"]), rows)
    assert ([shard.count for shard in reader.shards], len(list(tmp_path.iterdir()))) == ([20] * 3, 6)


def test_a_refused_call_changes_nothing(tmp_path):
    (writer := writer_of(tmp_path / "f")).write_raw_data([row(1)])
    faults = [{"label": 1.5}, {"label": 2**31}, {"name": 3}, {"z": "text"}, {"fa": np.ones(3)}, {"la": [1, 2, 3]}]
    for fault in [*faults, {"ia": np.ones(2)}, {"ia": [[1], [1, 2]]}, {"z": bytes(1 << 15)}]:
        with pytest.raises(ValueError, match=r"(?s)row 1.*test_mindrecord\.py"):
            writer.write_raw_data([row(2), row(3, **fault)])
    with pytest.raises(ValueError, match="before the first rows"):
        writer.set_page_size(1 << 20)
    writer.commit()
    with pytest.raises(ValueError, match="have been committed"):
        writer.write_raw_data([row(2)])
    with pytest.raises(ValueError, match="would replace"):
        writer_of(tmp_path / "f").write_raw_data([row(2)])
    writer_of(tmp_path / "f", overwrite=True).write_raw_data([row(2)])  # and never committed
    assert (read(tmp_path / "f", "label"), len(list(tmp_path.iterdir()))) == ([0], 2)
    for spec in ({"type": "uint8"}, {"type": "string", "shape": [1]}, {"type": "int32", "shape": [-1, -1]}):
        with pytest.raises(ValueError, match="'a'"):
            writer_of(tmp_path / "g", schema={"a": spec})


def test_a_damaged_file_is_named(theirs):
    path, rng = theirs / "a.mr", np.random.default_rng(0)
    content, opened = path.read_bytes(), Reader(path)
    header_end = 8 + int.from_bytes(content[:8], "little")
    for damaged in (b"", content[:500], content[:-1], b"\xff" * 8 + content[8:], content.replace(b"32768", b"99999")):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"a\.mr is "):
            read(path)
    with pytest.raises(ValueError, match="has changed since"):
        opened.row(0, ["z"])
    refused = 0
    for place in rng.choice(np.r_[:header_end, 16384:16471, 49152:49206], 150):
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        try:
            read(path)
        except ValueError as error:
            refused += 1
            assert "a.mr" in str(error)
    assert refused > 75
    (theirs / "b.mr1.db").replace(theirs / "b.mr0.db")
    for files, message in [(theirs / "b.mr0", "lists 16 rows"), ([theirs / "b.mr1"], "lacks its index")]:
        with pytest.raises(ValueError, match=message):
            read(files)
