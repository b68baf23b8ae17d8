"""A script's distributed path, as a group of one."""

import pytest
from support import assert_same, normal

import mindspore as ms
from cellc.ir.errors import UnsupportedError
from mindspore import Tensor, nn, ops
from mindspore.communication.management import GlobalComm, get_group_size, get_rank, init, release
from mindspore.parallel._utils import _get_gradients_mean, _get_parallel_mode


@pytest.fixture(autouse=True)
def alone():
    yield
    release()
    ms.reset_auto_parallel_context()


def test_the_usual_beginning_of_a_script():
    init()
    ms.set_auto_parallel_context(
        device_num=get_group_size(), parallel_mode=ms.ParallelMode.DATA_PARALLEL, gradients_mean=True
    )
    ms.set_context(ascend_config={"precision_mode": "allow_fp32_to_fp16"}, memory_optimize_level="O1")
    assert (GlobalComm.INITED, get_rank(), _get_parallel_mode(), _get_gradients_mean()) == (1, 0, "data_parallel", 1)


def test_several_processes_are_refused_and_nothing_changes(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    with pytest.raises(UnsupportedError, match="OMPI_COMM_WORLD_SIZE=4"):
        init()
    with pytest.raises(ValueError, match="device_num of 8"):
        ms.set_auto_parallel_context(gradients_mean=True, device_num=8)
    assert not GlobalComm.INITED
    assert not _get_gradients_mean()


def test_collectives_and_a_synchronized_batch_norm():
    x = Tensor(normal(4, 3, 2, 2))
    for collective in (ops.AllReduce(ops.ReduceOp.MAX), ops.AllGather(), lambda y: ops.Broadcast(0)((y,))[0]):
        assert_same(collective(x), x)
    assert_same(nn.SyncBatchNorm(3).set_train()(x), nn.BatchNorm2d(3).set_train()(x))
