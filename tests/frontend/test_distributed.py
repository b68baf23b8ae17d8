"""A script's distributed path: as a group of one, under launchers, and on several ranks."""

import re
import sys

import pytest
from support import ROOT, assert_same, normal, on_ranks

import mindspore as ms
from cellc.backends.cache.compile_pool import in_rounds
from cellc.backends.runtime.cores import Machine
from cellc.ir import mpi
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


def test_a_refused_setting_changes_nothing():
    with pytest.raises(ValueError, match=r"(?s)device_num of 8, but the job has one process.*mpiexec -n 8"):
        ms.set_auto_parallel_context(gradients_mean=True, device_num=8)
    assert not _get_gradients_mean()


@pytest.mark.parametrize(
    "variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "MS_WORKER_NUM", "RANK_SIZE", "PMIX_RANK"]
)
def test_under_a_launcher_init_needs_mpi(variable, monkeypatch):
    monkeypatch.setenv(variable, "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(RuntimeError, match=rf"(?s)init needs MPI, since .* 4 .*\({variable}\).*cellc\[mpi\]"):
        init()
    assert not GlobalComm.INITED


def test_copies_that_mpi_does_not_join_are_refused(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "4")
    with pytest.raises(RuntimeError, match=r"Call mindspore\.communication\.init"):
        get_rank()
    for name, result in {"start": None, "rank": 0, "size": 1}.items():
        monkeypatch.setattr(mpi, name, lambda result=result: result)
    with pytest.raises(RuntimeError, match=r"Open MPI's mpiexec has started 4 processes .* but MPI knows of 1"):
        init()


def test_ranks_compile_their_own_kernels_first(monkeypatch):
    assert in_rounds("abcde") == ["abcde", []]
    monkeypatch.setattr(Machine, "cpus", [frozenset([0])] * 2)
    monkeypatch.setattr(Machine, "place", 1)
    assert in_rounds("abcde") == ["bd", ["e", "c", "a"]]


@pytest.mark.parametrize(
    ("count", "checks"),
    [
        (2, "model compiled_model scaled_model own_loop reducers parameter_broadcast overflow calls shards callbacks"),
        (4, "model compiled_model sync_batch_norm groups machine"),
    ],
)
def test_ranks_train_as_one_process_does(count, checks, tmp_path):
    result = on_ranks(count, "-m", "support.data_parallel", *checks.split(), cwd=tmp_path)
    assert (result.stdout.split(), result.stderr, result.returncode) == (checks.split(), "", 0)


def test_the_example(tmp_path):
    printed = on_ranks(2, ROOT / "examples" / "train_distributed.py", cwd=tmp_path).stdout
    assert float(re.fullmatch(r"Ranks: 2. Test accuracy: ([\d.]+)% of 357 images\n", printed)[1]) > 95


def test_collectives_and_a_synchronized_batch_norm():
    x = Tensor(normal(4, 3, 2, 2))
    for collective in (ops.AllReduce(ops.ReduceOp.MAX), ops.AllGather(), lambda y: ops.Broadcast(0)((y,))[0]):
        assert_same(collective(x), x)
    assert_same(nn.SyncBatchNorm(3).set_train()(x), nn.BatchNorm2d(3).set_train()(x))
