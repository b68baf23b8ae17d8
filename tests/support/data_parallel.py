"""What each rank of a test's job runs: `python -m support.data_parallel CHECK...`. Rank 0 prints those that pass."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import mindspore as ms
import mindspore.dataset as ds
from cellc.backends.runtime import cores
from mindspore import Tensor, amp, communication, nn, ops, train
from mindspore.communication import comm_func
from mindspore.mint import distributed as dist
from support import assert_same, normal, python

communication.init()
RANK, SIZE = communication.get_rank(), communication.get_group_size()
ROWS, STEPS = 4, 3  # of each rank
X, Y = normal(STEPS, SIZE * ROWS, 3) + np.float32(2), normal(STEPS, SIZE * ROWS, 2)
OWN = slice(RANK * ROWS, (RANK + 1) * ROWS)


def data_parallel(**options):
    ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True, **options)


def of_all(value):
    dist.all_gather_object(found := [], value)
    return found


def network(norm=nn.SyncBatchNorm, seed=RANK):
    ms.set_seed(seed)
    return nn.SequentialCell(norm(3), nn.Dense(3, 2)).set_train()


def sgd(net):
    return nn.Momentum(net.trainable_params(), 0.1, 0.9)


def values(net):
    return [each.asnumpy().copy() for each in net.get_parameters()]


def alone():
    """One process on whole batches, from rank 0's weights."""
    net = network(nn.BatchNorm1d, 0)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), sgd(net))
    for x, y in zip(X, Y, strict=True):
        step(Tensor(x), Tensor(y))
    return values(net)


EXPECTED = alone()


def assert_follows(net):
    for got, want, others in zip(values(net), EXPECTED, zip(*of_all(values(net)), strict=True), strict=True):
        assert_same(got, want, atol=1e-5)
        assert all(np.array_equal(got, each) for each in others)


def model(mode=ms.PYNATIVE_MODE, **options):
    ms.set_context(mode=mode)
    data_parallel()
    net = network()
    rows = {"x": X.reshape(-1, 3), "y": Y.reshape(-1, 2)}
    source = ds.NumpySlicesDataset(rows, shuffle=False, num_shards=SIZE, shard_id=RANK)
    ms.Model(net, nn.MSELoss(), sgd(net), **options).train(1, source.batch(ROWS), dataset_sink_mode=True)
    assert_follows(net)


def compiled_model():
    model(ms.GRAPH_MODE)


def scaled_model():
    model(loss_scale_manager=amp.DynamicLossScaleManager(1024))


def own_loop():
    net = network()
    optimizer = sgd(net)
    reducer = nn.DistributedGradReducer(optimizer.parameters, mean=True)
    gradient = ms.grad(lambda x, y: nn.MSELoss()(net(x), y), None, optimizer.parameters)
    for x, y in zip(X, Y, strict=True):
        optimizer(reducer(gradient(Tensor(x[OWN]), Tensor(y[OWN]))))
    assert_follows(net)


def reducers():
    shared, own = (ms.Parameter(Tensor([float(RANK)]), layerwise_parallel=each) for each in (False, True))
    gradients, total = (Tensor([RANK + 1.0]),) * 2, SIZE * (SIZE + 1) / 2
    for options, expected in [({}, total), ({"mean": True, "degree": 8}, total / 8)]:
        assert [*map(float, nn.DistributedGradReducer([shared, own], **options)(gradients))] == [expected, RANK + 1]
    assert (float(shared), float(own)) == (0, RANK)
    stand_alone = nn.TrainOneStepCell(nn.WithLossCell(net := network(nn.BatchNorm1d), nn.MSELoss()), sgd(net))
    if RANK == 1:
        stand_alone(Tensor(X[0]), Tensor(Y[0]))  # it waits for nobody


def parameter_broadcast():
    data_parallel(parameter_broadcast=True)
    net = network()
    net[0].moving_mean.set_data(Tensor(np.full(3, RANK + 5, np.float32)))
    outputs = net.set_train(False)(Tensor(X[0])).asnumpy()
    assert all(np.array_equal(outputs, each) for each in of_all(outputs))
    net[0].moving_mean.set_data(Tensor(np.full(3, RANK, np.float32)))
    net(Tensor(X[0]))
    assert float(net[0].moving_mean[0]) == RANK  # only the first call broadcasts
    ms.parameter_broadcast(net, net.parameter_layout_dict)
    assert float(net[0].moving_mean[0]) == 0


def overflow():
    data_parallel()
    assert not amp.all_finite([Tensor([1.0, np.inf if RANK == 1 else 0])])
    net = nn.Dense(3, 2)
    scale = nn.DynamicLossScaleUpdateCell(1024, 2, 100)
    step = nn.TrainOneStepWithLossScaleCell(nn.WithLossCell(net, nn.MSELoss()), sgd(net), scale)
    first = of_all(values(net))[0]
    _, has_overflowed, now = step(Tensor(X[0, OWN] * np.float32(1e36 if RANK == 1 else 1)), Tensor(Y[0, OWN]))
    assert (bool(has_overflowed), float(now)) == (True, 512)
    assert all(map(np.array_equal, values(net), first))


def sync_batch_norm():
    """The shares are uneven, and the mean dwarfs the spread. With four ranks there are two groups."""
    groups = [[0, 1]] if SIZE == 2 else [[0, 2], [3, 1]]
    ranks = sorted(next(each for each in groups if RANK in each))
    shares = [normal(1 + 2 * rank, 3, 2, 2) + np.float32(1000 + rank) for rank in ranks]
    weights = [normal(*each.shape, seed=1) for each in shares]

    def results(layer, x, weight):
        def loss(x):
            return ((y := layer.set_train()(x)) * Tensor(weight)).sum(), y

        (_, y), (dx, (dgamma, _)) = ms.value_and_grad(loss, 0, layer.trainable_params(), has_aux=True)(Tensor(x))
        return [each.asnumpy() for each in (y, dx, dgamma, layer.moving_mean, layer.moving_variance)]

    whole = [np.concatenate(each).astype(np.float64) for each in (shares, weights)]
    y, dx, dgamma, *moving = results(nn.BatchNorm2d(3, dtype=ms.float64), *whole)
    place = ranks.index(RANK)
    got = results(nn.SyncBatchNorm(3, process_groups=groups), shares[place], weights[place])
    rows = slice(len(shares[0]), None) if place else slice(len(shares[0]))
    got[2] = sum(each for rank, each in enumerate(of_all(got[2])) if rank in ranks)
    for actual, expected in zip(got, [y[rows], dx[rows], dgamma, *moving], strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3, rtol=1e-6)  # float32 holds the mean to 6e-5


def groups():
    assert (communication.get_local_rank(), communication.get_local_rank_size()) == (RANK, SIZE)
    assert (os.environ["RANK_ID"], ms.get_auto_parallel_context("device_num")) == (str(RANK), SIZE)
    communication.create_group("last and first", [SIZE - 1, 0])
    if RANK in (0, SIZE - 1):
        assert communication.get_rank("last and first") == int(RANK == 0)
        assert ops.AllGather("last and first")(Tensor([RANK])).tolist() == [SIZE - 1, 0]
    else:
        with pytest.raises(RuntimeError, match=f"Rank {RANK} is not in the group 'last and first'"):
            communication.get_rank("last and first")
    for mode in ("semi_auto_parallel", "auto_parallel", "hybrid_parallel"):
        with pytest.raises(NotImplementedError, match=mode):
            ms.set_auto_parallel_context(parallel_mode=mode)
    with pytest.raises(ValueError, match=f"device_num of 1, but the job has {SIZE}"):
        data_parallel(device_num=1)


def calls():
    ranks, whole = list(range(SIZE)), Tensor(np.arange(SIZE) + 10 * RANK)
    total = [SIZE * each + 10 * sum(ranks) for each in ranks]
    assert comm_func.all_reduce(whole)[0].tolist() == total
    assert comm_func.scatter_tensor(whole, 1).tolist() == [10 + RANK]
    one, parts = Tensor([RANK]), [Tensor([-1]) for _ in ranks]
    dist.all_gather(parts, one, async_op=True).wait()
    assert [*map(int, parts)] == ranks
    dist.reduce_scatter_tensor(one, whole)
    assert one.tolist() == [total[RANK]]
    dist.scatter(one, parts[::-1] if RANK == 1 else None, 1)
    assert one.tolist() == [SIZE - 1 - RANK]
    dist.reduce(one, 0, dist.ReduceOp.MIN)
    assert one.tolist() == [SIZE - 1 - RANK if RANK else 0]
    dist.barrier()
    dist.broadcast(whole, 1)
    assert whole.tolist() == [10 + each for each in ranks]
    dist.broadcast_object_list(names := [f"from {RANK}"], 1)
    assert names == ["from 1"]


def shards():
    def source(**options):
        return ds.NumpySlicesDataset({"row": np.arange(24)}, **options)

    def of_each_rank(dataset):
        return of_all([int(row) for (row,) in dataset])

    ms.set_seed(RANK)
    added = source()
    added.add_sampler(ds.DistributedSampler(SIZE, RANK, shuffle=False))
    for dataset in (source(num_shards=SIZE, shard_id=RANK), added):
        found = of_each_rank(dataset)
        assert sorted(np.ravel(found)) == list(range(24))
    for whole in (source(), source().shuffle(24)):
        assert len({frozenset(each) for each in of_each_rank(whole.split([0.5, 0.5])[0])}) == 1


def callbacks():
    data_parallel()
    net, batches = nn.Dense(3, 2), [(x[OWN], y[OWN]) for x, y in zip(X, Y, strict=True)]
    trainer = ms.Model(net, nn.MSELoss(), sgd(net), {"loss"})
    with pytest.raises(ValueError, match=r"their datasets have \[3, 2"):
        trainer.train(1, batches[min(RANK, 1) :])

    class Impatient(train.Callback):
        def on_train_step_end(self, run_context):
            if RANK == 1 and run_context.original_args().cur_step_num == 5:
                run_context.request_stop()

    saver = train.ModelCheckpoint("net", "shared", train.CheckpointConfig(1, keep_checkpoint_max=2))
    stopper = train.EarlyStopping(patience=9)
    trainer.fit(9, batches, batches, callbacks=[saver, stopper, Impatient()])
    assert len(set(of_all(stopper.best))) == 1
    assert sorted(path.name for path in Path("shared").iterdir()) == ["net-2_1.ckpt", "net-2_2.ckpt"]
    assert_same(ms.load_checkpoint(saver.latest_ckpt_file_name)["weight"], net.weight)
    if RANK == 0:
        ms.Model(net, nn.MSELoss(), sgd(net), {"loss"}).eval(batches)  # it waits for nobody


def machine():
    share = max(1, len(cores.allowed_cpus()) // SIZE)
    assert 1 <= cores.usable_cores() <= share and ds.config.get_num_parallel_workers() <= share
    assert all(each["num_threads"] <= share for each in threadpool_info())
    source = ds.GeneratorDataset(range(40), ["row"], shuffle=False)
    options = {"num_parallel_workers": 2, "python_multiprocessing": True}
    forked = source.map(lambda row: np.array([communication.get_rank(), os.getpid()]), **options)
    assert {(int(rank), int(pid) == os.getpid()) for ((rank, pid),) in forked} == {(RANK, False)}
    if RANK == 1:
        child = python("-c", "from cellc.frontend.distributed.communication import init; init()")
        assert "cannot join a job from a process that rank 1 has started" in child.stderr


for name in sys.argv[1:]:
    globals()[name]()
    ms.reset_auto_parallel_context()
    ms.set_context(mode=ms.PYNATIVE_MODE)
    communication.barrier()
    if RANK == 0:
        print(name, flush=True)
