"""Who shares random numbers with whom: modes, Programs, threads, processes and checkpoints."""

import pickle
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from support import Call, assert_same, python

import cellc
import mindspore as ms
from cellc.backends.runtime.random import drawing
from cellc.frontend.files import ckpt_format
from cellc.frontend.files.checkpoints import RANDOM_STATE
from mindspore import Tensor, nn, ops

ZEROS = np.zeros(4, np.float32)


def noisy(x):
    return x + ops.rand(4)


def draws(count, seed=1):
    """The shared stream's first ones."""
    ms.set_seed(seed)
    return [ops.rand(4).tolist() for _ in range(count)]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    cellc.compile(noisy, ZEROS).save(path := tmp_path_factory.mktemp("random") / "noisy.cellc")
    return path


def test_every_way_of_running_goes_on_along_one_stream(saved, mode, compile, tmp_path):
    ms.export(noisy, ZEROS, file_name=tmp_path / "noisy", file_format="MINDIR")
    loaded = [cellc.load(saved), cellc.load(tmp_path / "noisy.mindir")]
    programs = [compile(noisy, ZEROS), *loaded, pickle.loads(pickle.dumps(loaded[0]))]
    cells = [Call(noisy), *map(nn.GraphCell, loaded)]
    expected = draws(14)
    ms.set_seed(1)
    found = []
    for _ in range(2):
        found += [program(ZEROS).tolist() for program in programs] + [cell(Tensor(ZEROS)).tolist() for cell in cells]
    assert found == expected


def test_a_saved_file_does_not_depend_on_what_was_drawn(saved, tmp_path):
    (program := cellc.load(saved))(ZEROS)
    program.save(tmp_path / "again.cellc")
    assert (tmp_path / "again.cellc").read_bytes() == saved.read_bytes()


SERVES = """
import sys, numpy as np, cellc
x = np.zeros(4, np.float32)
program = cellc.load(sys.argv[1])
print(program(x).tolist())
cellc.set_seed(1)
print(program(x).tolist())
print(cellc.load(sys.argv[1])(x).tolist())
assert not {"cellc.frontend", "cellc.backends.cuda", "numba", "networkx"} & sys.modules.keys()
"""


def test_a_loaded_program_draws_anew_in_each_process_and_follows_the_seed_without_the_frontend(saved):
    runs = [python("-c", SERVES, saved) for _ in range(2)]
    assert [run.stderr for run in runs] == ["", ""]
    first, second = (run.stdout.splitlines() for run in runs)
    assert first[0] != second[0]
    assert first[1:] == second[1:] == list(map(str, draws(2)))


FORKS = """
import multiprocessing, sys, numpy as np, mindspore as ms

program = ms.load(sys.argv[1])
data = ms.dataset.NumpySlicesDataset(np.arange(30), ["x"], shuffle=True)

def draw(_=None):
    weight, order = ms.nn.Dense(3, 1).weight, [row[0].item() for row in data]
    return ms.ops.rand(4).tolist(), program(np.zeros(4, np.float32)).tolist(), weight.tolist(), order

def count_different():
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        results = pool.map(draw, range(2), 1)
    print([len(set(map(str, kind))) for kind in zip(*results, draw())])

draw()
count_different()
np.random.seed(0)
count_different()
ms.set_seed(0)
count_different()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a safe fork")
def test_forked_workers_share_only_what_was_seeded(saved):
    result = python("-c", FORKS, saved)
    assert result.stdout.splitlines() == ["[3, 3, 3, 3]", "[3, 3, 1, 1]", "[1, 1, 1, 1]"], result.stderr


def broken_in_two(x):
    first = ops.rand(4)
    return first if first.asnumpy().any() else x


def test_threads_never_draw_the_same(saved):
    shared, compiled, in_parts = cellc.load(saved), ms.jit(noisy), ms.jit(broken_in_two)
    ways = [lambda: ops.rand(4), lambda: shared(ZEROS), partial(cellc.load(saved), ZEROS)]
    ways += [lambda: compiled(Tensor(ZEROS)), lambda: in_parts(Tensor(ZEROS))]
    ways += [lambda: ms.grad(lambda x: (x * ops.rand(4)).sum())(Tensor(ZEROS))]
    ways += [partial(ms.jit(lambda x: x + float(ops.rand(1, dtype=ms.float64)) * 1.0), Tensor(np.zeros(1)))]
    for way in ways:
        way()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2 * len(ways)) as pool:
            batches = list(pool.map(lambda way: [np.asarray(way()).tobytes() for _ in range(25)], ways * 2))
    finally:
        sys.setswitchinterval(interval)
    assert len({each for batch in batches for each in batch}) == 50 * len(ways)


def test_a_thread_waits_for_no_other_and_calls_in_turn_form_one_sequence():
    def in_a_thread():
        (thread := threading.Thread(target=lambda: found.append(ops.rand(4).tolist()))).start()
        thread.join()

    expected, found = draws(3), []
    for _ in range(2):
        ms.set_seed(1)
        in_a_thread()
        with drawing():
            found.append(ops.rand(4).tolist())
            in_a_thread()
        in_a_thread()
    assert [found[0], found[1], found[3]] == expected and found[2] not in expected
    assert found[:4] == found[4:]


def test_a_refused_call_draws_nothing(mode):
    program = cellc.compile(lambda x, place: ops.gather(noisy(x), place, 0), ZEROS, np.int32([0]))
    expected = draws(1)
    ms.set_seed(1)
    with pytest.raises(IndexError):
        program(ZEROS, np.int32([4]))
    with pytest.raises(ValueError):
        ops.bernoulli(ops.ones(3), ops.ones(2))
    with pytest.raises(IndexError):
        ms.jit(lambda x, place: ops.gather(broken_in_two(x), place, 0))(Tensor(ZEROS), Tensor([4]))
    for seed in (-1, 2**32, 1.5, True, None):
        with pytest.raises((TypeError, ValueError), match="set_seed needs"):
            ms.set_seed(seed)
    assert ([ops.rand(4).tolist()], ms.get_seed()) == (expected, 1)


def test_python_reads_a_fresh_number_on_each_call(mode):
    net, expected = Call(lambda x: x + ops.rand(4).tolist()[0]), draws(3)
    ms.set_seed(1)
    assert [net(Tensor(ZEROS)).tolist()[0] for _ in range(3)] == [each[0] for each in expected]


def test_set_seed_inside_a_function_parts_the_draws_before_it_from_those_after(mode):
    def reseed():
        before = ops.rand(4)
        ms.set_seed(2)
        return before, ops.rand(4)

    net, (first, second), (start,) = Call(reseed), draws(2, seed=2), draws(1)
    ms.set_seed(1)
    assert [each.tolist() for _ in range(3) for each in net()] == [start, first, second, first, second, first]


def test_set_seed_seeds_pythons_generator():
    ms.set_seed(4)
    assert random.random() == random.Random(4).random()


def test_an_operators_own_seed_names_a_stream_that_a_loaded_program_shares():
    program = pickle.loads(pickle.dumps(cellc.compile(lambda: ops.rand(4, seed=9))))
    ms.set_seed(1)
    expected = [ops.rand(4, seed=9).tolist() for _ in range(2)]
    ms.set_seed(2)
    assert [program().tolist(), ops.rand(4, seed=9).tolist()] == expected != expected[::-1]


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: ops.randperm(20, seed=seed),
        lambda seed: ops.bernoulli(ops.ones(60), seed=seed),
        lambda seed: ops.Bernoulli(seed)(ops.ones(60), 0.5),
        lambda seed: ops.multinomial_with_replacement(ops.ones(9), seed, 0, 20, True),
    ],
)
def test_some_operators_repeat_for_a_seed_as_mindspores_do(draw):
    assert draw(3).tolist() == draw(3).tolist() != draw(4).tolist()


def training(seed):
    """Shuffling that drops rows and a validation both draw after an epoch's last step."""
    ms.set_seed(seed)
    net = nn.SequentialCell(nn.Dense(3, 8), nn.Dropout(p=0.5), nn.Dense(8, 1))
    rows = np.arange(33, dtype=np.float32).reshape(11, 3) / 33
    data = ms.dataset.NumpySlicesDataset((rows, rows[:, :1]), ["x", "y"], shuffle=True).shuffle(4).batch(4, True)
    return net, ms.Model(net, nn.MSELoss(), nn.Momentum(net.trainable_params(), 0.1, 0.9), {"mae"}), data


@pytest.mark.parametrize("format", ["ckpt", "safetensors"])
def test_a_training_checkpoint_resumes_dropout_and_shuffling(format, tmp_path):
    whole, model, data = training(1)
    saver = ms.ModelCheckpoint("run", tmp_path, ms.CheckpointConfig(2, format=format, crc_check=True))
    model.fit(3, data, data, callbacks=saver)
    resumed, model, data = training(2)
    loaded = ms.load_checkpoint(tmp_path / f"run-1_2.{format}", crc_check=True)
    assert ms.load_param_into_net(model.train_network, {**loaded}) == ([], [])
    model.fit(3, data, data, initial_epoch=1)
    for actual, expected in zip(resumed.get_parameters(), whole.get_parameters(), strict=True):
        assert_same(actual, expected.asnumpy())


def upcoming():
    return ops.rand(4).tolist(), ops.rand(4, seed=9).tolist(), np.random.normal(), random.random()


def test_only_loading_an_optimizers_step_resumes_the_random_state(tmp_path):
    net, model, _ = training(1)
    upcoming()
    ms.save_checkpoint(model.train_network, path := tmp_path / "train.ckpt")
    resumed = upcoming()
    ms.set_seed(2)
    seeded = upcoming()
    ms.set_seed(2)
    ms.load_checkpoint(path, net)
    ms.load_checkpoint(path, model.train_network, filter_prefix="global_step")
    with pytest.raises(RuntimeError):
        ms.load_param_into_net(model.train_network, ms.load_checkpoint(path) | {"0.bias": ops.ones(1)})
    assert upcoming() == seeded
    ms.load_checkpoint(path, model.train_network)
    assert upcoming() == resumed


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-1],
        lambda text: b"[]",
        lambda text: text.replace(b"[null, [", b"[null, [-"),
        lambda text: text.replace(b'"pos": ', b'"pos": 999'),
        lambda text: text.replace(b'"python": [3', b'"python": [9'),
    ],
)
def test_a_damaged_random_state_is_refused_before_anything_is_loaded(damage, tmp_path):
    ms.save_checkpoint(training(1)[1].train_network, path := tmp_path / "train.ckpt")
    entries, _ = ckpt_format.read(path)
    entries[RANDOM_STATE] = np.frombuffer(damage(entries[RANDOM_STATE].tobytes()), np.uint8)
    ckpt_format.write(path, entries, False)
    net, model, _ = training(2)
    before = net[0].weight.tolist()
    with pytest.raises(ValueError, match="cannot restore the random state"):
        ms.load_checkpoint(path, model.train_network)
    assert net[0].weight.tolist() == before
