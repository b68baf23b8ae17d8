"""Collectives on real ranks of this machine, and how a job ends when one of them fails."""

import json

import pytest
from support import on_ranks
from support.collective_checks import CHECKS

FAILING = """
import os, signal, sys, threading, time
from mindspore import Tensor, communication, ops

communication.init()
threading.Thread(target=time.sleep, args=(600,), daemon={is_daemon}).start()
if communication.get_rank() == 1:
    {fault}
ops.AllReduce()(Tensor([1.0]))
print("went on")
"""


def test_collectives_on_two_ranks(tmp_path):
    result = on_ranks(2, "-m", "support.collective_checks", cwd=tmp_path)
    assert (result.stderr, result.returncode) == ("", 0)
    assert json.loads(result.stdout) == [*CHECKS]


@pytest.mark.parametrize(
    ("fault", "is_daemon", "messages"),
    [
        ("raise KeyError('no such layer')", False, ["KeyError: 'no such layer'", "raised on rank 1 of 2"]),
        ("sys.exit(0)", True, ["rank 1 has ended", "all_reduce by add of f32[1]"]),
        ("os.kill(os.getpid(), signal.SIGKILL)", False, ["signal 9"]),
        ("ops.AllReduce()(Tensor([1.0, 2.0]))", False, ["f32[2]", "f32[1]", "train.py:"]),
    ],
    ids=["raises", "ends early", "is killed", "has another shape"],
)
def test_a_rank_that_fails_ends_the_job(fault, is_daemon, messages, tmp_path):
    (tmp_path / "train.py").write_text(FAILING.format(fault=fault, is_daemon=is_daemon))
    result = on_ranks(2, "train.py", cwd=tmp_path)
    assert result.returncode and "went on" not in result.stdout
    for each in messages:
        assert each in result.stderr + result.stdout
