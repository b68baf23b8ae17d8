"""Workers: that they work ahead and side by side, change no result, and end."""

import multiprocessing.connection
import os
import random
import sys
import threading
import traceback

import numpy as np
import pytest
from support import python

import mindspore as ms
from cellc.frontend.dataset import workers
from mindspore import dataset as ds
from mindspore.dataset import vision

forking = pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
KINDS = [
    {},
    {"num_parallel_workers": 3},
    pytest.param({"num_parallel_workers": 2, "python_multiprocessing": True}, marks=forking),
]


def numbers(count=40):
    return ds.NumpySlicesDataset(np.arange(count), "x", shuffle=False)


def column(data):
    return [row[0].tolist() for row in data]


def seeded(data):
    ms.set_seed(3)
    return [(value, np.random.rand()) for _ in range(2) for (each,) in data for value in [each.tolist()]]


def pool_threads():
    return [each for each in threading.enumerate() if each.name.startswith("cellc-dataset")]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    yield
    for worker in pool_threads():
        worker.join(20)
    for worker in multiprocessing.active_children():
        assert multiprocessing.connection.wait([worker.sentinel], 20)
    assert not pool_threads()


def test_random_transforms_draw_the_same_wherever_they_run(monkeypatch):
    def results(count, least):
        monkeypatch.setattr(workers, "_WORTH_A_THREAD", least)
        images = ds.NumpySlicesDataset(np.tile(np.arange(36, dtype=np.uint8).reshape(6, 6, 1), (50, 1, 1, 1)), "x")
        operations = [vision.RandomCrop(4), np.copy, vision.RandomCrop(1)]
        data = images.map(operations, num_parallel_workers=count, python_multiprocessing=count == 2)
        return seeded(data.batch(25))

    inline = results(1, np.inf)
    assert inline == results(1, 0) == results(2, 0) == results(5, 0)
    assert inline[0][0] != inline[2][0] and len(np.unique(inline[0][0])) > 8


def test_a_seed_keeps_images_and_their_masks_together():
    def images(name):
        return ds.NumpySlicesDataset(np.arange(240, dtype=np.uint8).reshape(15, 4, 4, 1), name)

    def reseeded(*columns):
        seed = np.random.randint(1000)
        return tuple(ms.set_seed(seed) or vision.RandomCrop(1)(each) for each in columns)

    ms.set_seed(3)
    pairs, steps = ds.zip((images("image"), images("mask"))), [vision.RandomHorizontalFlip(), vision.RandomCrop(1)]
    mapped = pairs.map([vision.RandomVerticalFlip(0), *steps], "image").map([np.copy, *steps], "mask")
    for data in mapped, pairs.map(reseeded, ["image", "mask"]):
        first, second = (np.array([[each.item() for each in row] for row in data]).T for _ in range(2))
        assert first[0].tolist() == first[1].tolist() != second[0].tolist() and len(set(first[0] % 16)) > 3
    ms.set_seed(3)
    rows = iter(mapped.repeat(2))
    epochs = column(rows), column(rows)
    ms.set_seed(3)  # a resumed run has a new iterator
    assert epochs == (column(mapped.repeat(2)), column(mapped.repeat(2))) and epochs[0][:15] != epochs[0][15:]
    twice = images("image").map(steps[0]).map(steps[0])  # alike, the second flip would undo the first
    assert {bool(image[0, 0] < image[0, 1]) for (image,) in twice} == {False, True}


def test_code_that_draws_from_global_generators_draws_the_same_with_threads():
    def results(count):
        data = numbers().map(lambda x: x + np.random.rand(), num_parallel_workers=count)
        return seeded(data.map(lambda x: x + random.random() + np.random.rand(), num_parallel_workers=count))

    assert results(None) == results(4)


class Noise:
    def __len__(self):
        return 30

    def __getitem__(self, index):
        return np.array([np.random.rand(), random.random(), ms.ops.rand(1).item(), index]), os.getpid()


@forking
def test_processes_draw_from_every_generator_anew_for_each_row():
    two, three = (ds.GeneratorDataset(Noise(), ["x", "id"], num_parallel_workers=n, shuffle=False) for n in (2, 3))
    results = seeded(two.project("x"))
    values = np.array([value for value, _ in results])
    assert results == seeded(three.project("x")) and len(np.unique(values[:, :3])) == 180
    assert values[:30, 3].tolist() == list(range(30)) and os.getpid() not in column(two.project("id"))


class Keeper:
    def __init__(self, file):
        self.file, self.draws = file, (np.random.RandomState(0), np.random.default_rng(0), random.Random(0))

    def __len__(self):
        return 20

    def __getitem__(self, index):
        self.file.seek(index)
        return np.array([*self.file.read(1), *(each.random() for each in self.draws)])


@forking
def test_processes_share_neither_a_sources_generators_nor_its_place_in_a_file(tmp_path):
    (tmp_path / "rows").write_bytes(bytes(range(20)))
    with open(tmp_path / "rows", "rb", buffering=0) as file:
        results = seeded(ds.GeneratorDataset(Keeper(file), "x", num_parallel_workers=2, shuffle=False))
        assert file.tell() == 0
    values = np.array([value for value, _ in results])
    assert values[:, 0].tolist() == 2 * list(range(20)) and len(np.unique(values[:, 1:])) == 120


class Counter:
    def __iter__(self):
        self.count = 0
        return self

    def __next__(self):
        self.count += 1
        if self.count > 3:
            raise StopIteration
        return self.count


def test_an_epoch_survives_another_pass_over_a_source_that_is_its_own_iterator():
    data = ds.GeneratorDataset(source := Counter(), "x")
    assert [(int(x), len(data), column(data)) for (x,) in data] == [(n, 3, [1, 2, 3]) for n in (1, 2, 3)]
    source.lock = threading.Lock()
    with pytest.raises(Exception, match="restarted in the middle of an epoch"):
        [data.output_shapes() for _ in data]


def test_threads_work_side_by_side_but_only_when_asked():
    meeting = threading.Barrier(4, timeout=20)
    assert sorted(column(numbers(4).map(lambda _: meeting.wait(), num_parallel_workers=4))) == [0, 1, 2, 3]
    assert set(column(numbers().map(lambda _: threading.current_thread().name))) == {"MainThread"}


def test_workers_go_ahead_of_the_consumer_but_not_far():
    def note(x):
        seen.append(x)
        if x == 28:
            ahead.set()
        return x

    seen, ahead = [], threading.Event()
    rows = iter(numbers(1000).map(note, num_parallel_workers=2).batch(10))
    next(rows)
    assert ahead.wait(20) and len(seen) <= 10 + 10 + ds.config.get_prefetch_size()


class Refusal(Exception):
    def __init__(self, row, reason):
        super().__init__(f"row {row} is {reason}")


def refuse(x):
    if x == 21:
        raise Refusal(x, "bad")
    return x


@pytest.mark.parametrize("options", KINDS)
def test_an_error_comes_after_the_rows_before_it(options):
    data, seen = numbers().map(np.copy, num_parallel_workers=2).map(refuse, **options).map(np.copy), []
    with pytest.raises(RuntimeError if len(options) == 2 else Refusal, match="row 21 is bad") as raised:
        seen.extend(int(x) for (x,) in data)
    report = "".join(traceback.format_exception(raised.value))
    assert seen == list(range(21)) and "map(refuse" in report and "in refuse" in report
    with pytest.raises(RuntimeError, match="StopIteration"):
        column(numbers().map(lambda x: next(iter(())), **options))


@pytest.mark.parametrize("options", KINDS[1:])
def test_an_abandoned_iterator_ends_its_workers(options):
    rows = iter(numbers().map(np.copy, **options).repeat())
    next(rows)
    assert pool_threads() or multiprocessing.active_children()


@forking
def test_a_process_that_dies_is_reported():
    with pytest.raises(RuntimeError, match="map has lost a worker process"):
        column(numbers().map(lambda _: os._exit(1), num_parallel_workers=2, python_multiprocessing=True))


INTERRUPTED = """
import os, signal, sys, time, numpy as np, cellc, mindspore.dataset as ds

os.setsid()
signal.signal(signal.SIGINT, signal.default_int_handler)
assert not {"cv2", "PIL"} & set(sys.modules)

def stall(x):
    if x == 5:
        os.killpg(0, signal.SIGINT)
        time.sleep(600)
    return x

def rows(function, forks):
    data = ds.NumpySlicesDataset(np.arange(99), shuffle=False)
    return iter(data.map(function, num_parallel_workers=2, python_multiprocessing=forks))

try:
    list(rows(stall, True))
except KeyboardInterrupt:
    print("interrupted")
unfinished = rows(abs, True), rows(abs, False)
print(*(next(each)[0] for each in unfinished))
"""


@forking
def test_ctrl_c_and_unfinished_epochs_end_quietly():
    result = python("-c", INTERRUPTED)
    assert (result.returncode, result.stdout, result.stderr) == (0, "interrupted\n0 0\n", "")
