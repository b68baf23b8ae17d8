"""A steady step calls the driver a few times, wherever its arrays lie, and gives what single launches give."""

import copy

import numpy as np
import pytest
from support import assert_same, normal, numbers
from support.cuda import on_cuda, only_emulated

import cellc
import mindspore as ms
from cellc.backends.cuda.compiler import copier_for
from cellc.backends.cuda.runtime import driver, pool, staging, table
from cellc.backends.cuda.runtime.copier import BLOCK_BYTES, COPIES, Copier
from cellc.backends.runtime.undo import Save
from cellc.ir.errors import BoundsError
from cellc.passes.planning import in_place
from mindspore import Parameter, ParameterTuple, Tensor, context, nn, ops

pytestmark = pytest.mark.cuda
MOST_CALLS, WARM_UP = 10, 4


def counted(function, *args):
    before = driver.calls.copy()
    return function(*args), driver.calls - before


def run_steps(step, batches):
    """All inputs and results stay alive, so no address comes twice. Returns the results, and the steady calls."""
    inputs = [[Tensor(each) for each in batch] for batch in batches]
    results, calls = zip(*(counted(step, *each) for each in inputs), strict=True)
    return results, calls[WARM_UP:]


def test_adam_on_many_parameters(graph_mode):
    def train(target):
        context.set_context(device_target=target)
        weights = ParameterTuple([Parameter(normal(5, seed=n), name=f"w{n}") for n in range(12)])
        adam = nn.Adam(weights, 0.1)
        batches = [[normal(5, seed=n + step) for n in range(12)] for step in range(6)]
        return run_steps(lambda *gradients: adam(gradients), batches)[1], np.stack([w.asnumpy() for w in weights])

    (_, expected), (calls, actual) = train("CPU"), train("GPU")
    assert_same(actual, expected, 1e-5, 1e-5)
    assert max(each.total() for each in calls) <= MOST_CALLS


class Tagger(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table, self.dropout = Parameter(normal(6, 4)), nn.Dropout(p=0.5)

    def construct(self, tokens, labels):
        return ops.cross_entropy(self.dropout(self.table[tokens]), labels)


def test_a_step_with_index_checks_and_dropout(graph_mode):
    batches = [np.int32([[n % 6, 2, 5], [1, n % 4, 0]]) for n in range(7)]

    def train(target):
        context.set_context(device_target=target)
        ms.set_seed(1)
        step = nn.TrainOneStepCell(net := Tagger(), nn.SGD(net.trainable_params(), 0.5)).set_train()
        losses, calls = run_steps(step, batches)
        with pytest.raises(BoundsError, match="index 6"):  # which must draw nothing, and change no weight
            step(Tensor(batches[0][0] + 1), Tensor(batches[0][1]))
        losses += run_steps(step, batches[:1])[0]
        return calls, np.array([*(loss.item() for loss in losses), *net.table.asnumpy().flat])

    (_, expected), (calls, actual) = train("CPU"), train("GPU")
    assert_same(actual, expected, 1e-5, 1e-5)
    assert max(each.total() for each in calls) <= MOST_CALLS


def test_a_cache_is_rolled_back_after_a_replay(gpu, monkeypatch):
    """The last index depends on what was stored, so the store keeps an undo log."""
    monkeypatch.setattr(in_place, "WORTH_LOGGING", 0)
    cache = Parameter(np.zeros((8, 4), "i4"))

    def decode(row, position):
        cache[position] = row
        return ops.gather(row, cache.amax(0), 0)

    program, expected = on_cuda(decode, "i32[4]", "i32[]"), np.zeros((8, 4), "i4")
    assert any(isinstance(step.action, Save) for step in program.executable.steps)
    batches = [(np.roll(np.int32([n % 4, 0, 1, 0]), n), np.int32(n)) for n in range(7)]
    results, calls = run_steps(program, batches)
    for result, (row, position) in zip(results, batches, strict=True):
        expected[position] = row
        assert_same(result, row[expected.max(0)])
    assert max(each.total() for each in calls) <= MOST_CALLS
    replays = gpu.counts["replays"]
    with pytest.raises(BoundsError, match="index 9"):
        program(Tensor(np.int32([1, 9, 1, 1])), Tensor(np.int32(2)))
    assert gpu.counts["replays"] > replays
    assert_same(cache, expected)


def three_kernels(x):
    x[...] = x + x.sum(0)
    return (x - x.sum(1, keepdims=True)).sum(0) + x


@pytest.mark.parametrize("is_large", [False, True])
def test_an_argument_that_is_written_is_copied_only_if_that_pays(gpu, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(staging, "BYTES_PER_LAUNCH", 1)
        monkeypatch.setattr(staging, "SMALL", 1)
    program, starts = on_cuda(three_kernels, "f32[3,5]"), [numbers(3, 5, seed=n) for n in range(6)]
    arrays, replays = [gpu.put(each) for each in starts], gpu.counts["replays"]
    for start, array, result in zip(starts, arrays, [*map(program, arrays)], strict=True):
        assert_same(result, three_kernels(start))
        assert_same(array, start)
    assert (gpu.counts["replays"] == replays) == is_large


def test_new_sizes_reuse_the_table_and_the_memory(gpu, monkeypatch):
    program, past = on_cuda(lambda past: ops.cat((past, past[-1:] + 1)), "f32[N,2]"), gpu.put(np.zeros((1, 2), "f4"))
    for _ in range(3):
        past = program(past)
    monkeypatch.delattr(table.Table, "position")  # which laying one out takes
    for _ in range(5):
        past, calls = counted(program, past)
        assert calls == {"cuCtxGetCurrent": 1, "cuLaunchKernel": len(program.kernels)}
    assert_same(past, np.arange(9, dtype="f4").repeat(2).reshape(9, 2))


def test_an_eager_operator_takes_two_calls(gpu):
    x = Tensor(numbers(7))
    for _ in range(3):
        _, calls = counted(ops.add, x, x)
    assert calls == {"cuCtxGetCurrent": 1, "cuLaunchKernel": 1}


def test_the_copier_takes_any_number_and_any_sizes(gpu):
    sizes = [1, 15, 16, 17, BLOCK_BYTES, BLOCK_BYTES + 1, 2 * BLOCK_BYTES + 21, *range(1, COPIES)]
    values = [np.random.default_rng(size).integers(0, 255, size, "u1") for size in sizes]
    sources, targets = [*map(gpu.put, values)], [gpu.put(np.zeros_like(each)) for each in values]
    copier = Copier(gpu, binary := copier_for(gpu.arch), np.array(sizes))
    _, calls = counted(copier, *([each.address for each in side] for side in (sources, targets)))
    assert calls["cuLaunchKernel"] == 2
    assert_same(np.concatenate(targets), np.concatenate(values))
    assert not binary.spills and ".local" not in binary.ptx


@only_emulated
def test_spare_memory_is_bounded_and_yields_to_a_large_request(gpu, monkeypatch):
    used, own = gpu.driver.used, pool.MemoryPool(gpu)
    start = used[0]
    monkeypatch.setattr(pool, "SPARE_BYTES", 0)
    for size in range(1 << 16, 1 << 20, 1 << 16):
        own.take(size)
        assert used[0] - start <= 2 * size
    own.keep_arena(own.take_arena(1 << 20))
    monkeypatch.setattr("cellc.backends.cuda.emulator.driver.MEMORY_BYTES", start + (3 << 19))
    own.take(3 << 19)


def test_weights_are_packed_on_the_device(gpu, tmp_path):
    net = nn.SequentialCell(nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3)).set_train(False)
    program, x = on_cuda(net, "f32[1,2,3,3]"), gpu.put(normal(1, 2, 3, 3))
    assert program.executable.packers
    program(x)
    for seed, weight in enumerate([net[0].weight, net[1].gamma]):
        weight.set_data(Tensor(normal(*weight.shape, seed=seed)))
        before = gpu.counts.copy()
        result = program(x)
        assert set(gpu.counts - before) <= {"kernels", "replays"}
    context.set_context(device_target="CPU")
    assert_same(result, copy.deepcopy(net)(Tensor(np.asarray(x))), 1e-5, 1e-5)
    program.save(path := tmp_path / "net.cellc")
    assert_same(cellc.load(path)(x), np.asarray(result), 1e-5, 1e-5)
