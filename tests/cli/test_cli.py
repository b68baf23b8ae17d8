"""The command line and the examples, as a user starts them."""

import re

import numpy as np
import pytest
from support import ROOT, assert_same, normal, python

from cellc import compile
from cellc.ir.parser import parse
from mindspore import Tensor, nn

MODEL = """import sys
import mindspore.nn as nn
from mindspore import context, ops


class Net(nn.Cell):
    def construct(self, x):
        return ops.tile(ops.tile(x, (1, 1)), (2, 3)) * 2


if __name__ == "__main__":
    context.set_context(mode=context.GRAPH_MODE, device_target="GPU")
    context.set_context(device_target="GPU")
    print(sys.argv[1:], Net()(ops.ones((1, 1))).sum())
    ops.ones(2) + ops.ones(int(sys.argv[1]))
"""


@pytest.fixture
def model(tmp_path):
    """Saved as on Windows, beside a package that would otherwise be `mindspore`."""
    (tmp_path / "mindspore").mkdir()
    (tmp_path / "mindspore" / "__init__.py").write_text("raise SystemExit('the other one')")
    path = tmp_path / "my modèl.py"
    path.write_text(MODEL, encoding="utf-8-sig", newline="\r\n")
    return path


def cellc(*args):
    return python("-m", "cellc", *args)


def test_run(model):
    assert "the other one" in python(model).stderr
    result = python("-m", "cellc", "run", model, "2", "--help", CELLC_CUDA="auto", CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stdout) == (0, "['2', '--help'] 12.0\n")
    assert result.stderr.count("Everything runs on the CPU") == 1


def test_run_shows_the_users_frames_only(model):
    result = cellc("run", model, "3")
    assert (result.returncode, result.stderr.count('File "')) == (1, 1)
    assert "ShapeError: Add cannot broadcast f32[2] and f32[3]" in result.stderr


def test_dump(model, tmp_path):
    command = ["dump", f"{model}:Net", "--input", "f32[2, 5]"]
    traced, folded = (cellc(*command, "--after", stage).stdout for stage in ("traced", "fold_tiles"))
    assert (traced.count(" tile("), folded.count(" tile(")) == (2, 1)
    final = cellc(*command).stdout
    assert [node.prim.name for node in parse(final).operations()] == ["fused"]
    assert cellc(*command, "--kernels").stdout.count("def kernel(") == 1
    for text in (traced, final):
        (tmp_path / "net.ir").write_text(text)
        assert cellc("dump", tmp_path / "net.ir").stdout == final


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "missing.py"], "there is no file 'missing.py'"),
        (["dump", "missing.ir"], "missing.ir: No such file"),
        (["dump", "{}"], "Its Cells: Net."),
        (["dump", "{}:Net"], "give one --input for each"),
        (["dump", "{}:Net", "-i", "2x5"], "'2x5' is not a tensor type"),
        (["dump", "{}:Net", "-i", "f32[1]", "--after", "fusion"], "the stages are traced, merge_loops"),
    ],
)
def test_mistakes_get_a_message_without_a_traceback(model, args, message):
    result = cellc(*(arg.format(model) for arg in args))
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_batch_inference_on_a_local_dask_cluster(tmp_path):
    net, rows = nn.Dense(6, 3), normal(21, 6)
    compile(net, "f32[4,6]").save(tmp_path / "net.cellc")
    np.save(tmp_path / "x.npy", rows)
    result = python(ROOT / "examples" / "dask_inference.py", "net.cellc", "x.npy", "-o", "y.npy", cwd=tmp_path)
    assert result.stdout == "21 rows on 2 workers gave float32[21, 3].\n"
    assert_same(np.load(tmp_path / "y.npy"), net(Tensor(rows)), 1e-5, 1e-6)


def test_demo():
    output = python(ROOT / "examples" / "demo.py").stdout
    assert all(part in output for part in ("k0_matmul_add_tanh", "The result is NumPy's", "times as fast"))


@pytest.mark.cuda
def test_dump_for_cuda_needs_no_gpu(model):
    command = "-m", "cellc", "dump", f"{model}:Net", "-i", "f32[2,5]", "--target", "cuda", "--arch", "sm_80"
    ir, ptx = (python(*command, *more, CELLC_CUDA="auto", CUDA_VISIBLE_DEVICES="").stdout for more in ([], ["--ptx"]))
    assert re.search(r"\d+ registers, 0 bytes spilled", ir)
    assert [node.prim.name for node in parse(ir).operations()] == ["fused"]
    assert ".target sm_80" in ptx
