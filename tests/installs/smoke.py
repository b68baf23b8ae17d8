"""Uses an installed cellc as a newcomer would, in an empty folder. The arguments are the extras that it should have.

With `mindspore` among them, a real MindSpore is installed too. It must keep its name, and give the same numbers.
"""

import os
import platform
import subprocess
import sys
import sysconfig
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np

import cellc as ms
from cellc.ir.errors import CellcError

MODEL = """
import numpy as np
from mindspore import nn, ops


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.dense = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dense(8, 5)

    def construct(self, x):
        return ops.softmax(self.dense(ops.tanh(self.norm(self.conv(x))).mean((2, 3))))


def test_net():
    assert Net()(ops.ones((1, 3, 4, 4))).shape == (1, 5)


if __name__ == "__main__":
    import mindspore

    mindspore.load_param_into_net(net := Net(), mindspore.load_checkpoint("net.ckpt"))
    np.save("script.npy", net(mindspore.Tensor(np.load("x.npy"))).asnumpy())
    print(mindspore.Tensor.__module__.partition(".")[0])
"""
CELLC = Path(sysconfig.get_path("scripts"), "cellc")
X = np.random.default_rng(0).standard_normal((4, 3, 32, 32)).astype(np.float32)


def run(*command, status=0):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, (command, done.stdout, done.stderr)
    return done.stdout + done.stderr


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), np.asarray(expected), rtol=1e-4, atol=1e-5)


def assert_names_extra(extra, call):
    try:
        call()
    except CellcError as error:
        assert f'extra "{extra}"' in str(error), error
    else:
        raise AssertionError(f"It works without the extra {extra}.")


@ms.jit
def halve_until_small(x):
    """Rewriting this, and watching what it reads, depend on the release of Python."""
    steps = 0
    while x.max() > 1:
        x, steps = x / 2, steps + 1
    return x if steps < 100 else -x


def check_modes(net, expected):
    x, gradients = ms.Tensor(X), []
    for mode in (ms.GRAPH_MODE, ms.PYNATIVE_MODE):
        ms.set_context(mode=mode)
        assert_close(net(x), expected)
        gradients.append(ms.grad(lambda x: net(x)[:, 0].sum(), None, [net.dense.bias])(x)[0])
    for gradient in gradients:
        assert_close(gradient, (expected[:, :1] * (np.eye(5)[0] - expected)).sum(0))
    assert_close(ms.compile(halve_until_small, "f32[2]")(np.float32([12, 4])), [0.75, 0.25])


def check_files(net, expected):
    ms.compile(net, "f32[N,3,32,32]").save("any batch.cellc")
    assert_close(ms.load("any batch.cellc")(X[:3]), expected[:3])
    ms.export(net, ms.Tensor(X), file_name="net", file_format="MINDIR")
    assert_close(ms.load("net.mindir")(X), expected)
    for format in ("ckpt", "safetensors"):
        ms.save_checkpoint(net, f"net.{format}", format=format)
        assert_close(ms.load_checkpoint(f"net.{format}", format=format)["conv.weight"], net.conv.weight)


def check_datasets():
    from PIL import Image

    Path("photos/cat").mkdir(parents=True)
    Image.new("RGB", (9, 7), (10, 20, 30)).save("photos/cat/é.PNG")
    vision = ms.dataset.vision
    ms.dataset.ImageFolderDataset("photos").map([vision.Decode(), vision.Resize((2, 2))], "image").save(
        "cats.mindrecord"
    )
    (row,) = ms.dataset.MindDataset("cats.mindrecord").create_dict_iterator(output_numpy=True)
    assert row["image"].reshape(-1, 3).tolist() == [[10, 20, 30]] * 4


def check_commands(expected, owner):
    np.save("x.npy", X)
    run(CELLC, "compile", "model.py:Net", "-i", "x.npy", "--checkpoint", "net.ckpt", "-o", "net.cellc")
    run(CELLC, "predict", "net.cellc", "x.npy", "-o", "y.npy")
    assert_close(np.load("y.npy"), expected)
    assert "fused(" in run(sys.executable, "-m", "cellc", "dump", "net.cellc")
    run(CELLC, "view", "net.cellc")
    assert "<script" in Path("net.html").read_text("utf-8")
    for command, name in [((CELLC, "run"), "cellc"), ((sys.executable,), owner)]:
        assert name in run(*command, "model.py").splitlines()
        assert_close(np.load("script.npy"), expected)


def check_onnx(net, is_installed):
    def export():
        ms.export(net, ms.Tensor(X), file_name="net", file_format="ONNX")

    if not is_installed:
        return assert_names_extra("onnx", export)
    import onnx

    export()
    onnx.checker.check_model("net.onnx", full_check=True)


def check_cuda(net, is_installed):
    def build():
        return ms.compile(net, X, target="cuda", arch="sm_90").kernels[0].cubin

    if not is_installed:
        return assert_names_extra("cuda", build)
    assert build().startswith(b"\x7fELF")


def check_conform(is_installed):
    report = run(CELLC, "conform", "model.py", "--mode", "graph", status=0 if is_installed else 2)
    assert ("1 passed" if is_installed else 'extra "conform"') in report, report


def main(extras):
    warnings.simplefilter("error")
    assert Path(ms.__file__).is_relative_to(sysconfig.get_path("purelib")), f"{ms.__file__} is not an installed copy."
    os.environ["CELLC_CACHE_DIR"] = os.path.abspath("cache")
    Path("model.py").write_text(MODEL)
    exec(MODEL.replace("from mindspore", "from cellc"), names := {"__name__": "model"})
    net = names["Net"]()
    expected = net(ms.Tensor(X)).asnumpy()
    check_modes(net, expected)
    check_files(net, expected)
    check_datasets()
    check_commands(expected, "mindspore" if "mindspore" in extras else "cellc")
    check_onnx(net, "onnx" in extras)
    check_cuda(net, "cuda" in extras)
    check_conform("conform" in extras)
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, Numba {version('numba')}")


if __name__ == "__main__":
    main(sys.argv[1:])
