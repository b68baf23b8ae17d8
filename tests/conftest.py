import gc
import os
import signal
import sys
import tempfile
import zlib

import pytest

# Before cellc reads them: tests start from an empty kernel cache, and use workers even on one core.
_cache = tempfile.TemporaryDirectory(prefix="cellc-tests-")
os.environ["CELLC_CACHE_DIR"] = _cache.name
os.environ.setdefault("CELLC_THREADS", "3")
os.environ.setdefault("CELLC_CUDA", "emulate")  # `make gpu-check` runs the same tests on a device

from support.cuda import on_cuda  # noqa: E402

import cellc  # noqa: E402
from cellc.backends.cuda.runtime import device  # noqa: E402
from cellc.cli.main import main  # noqa: E402
from cellc.frontend.eager.caches import forget_history  # noqa: E402
from mindspore import context  # noqa: E402

signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background starts with it ignored
gc.set_threshold(100_000)  # Numba makes many objects, and the default would scan the whole heap again and again


def pytest_addoption(parser):
    parser.addoption("--all-dtypes", action="store_true", help="run each operator's samples in all its dtypes")
    parser.addoption("--thorough", action="store_true", help="run the tests that are marked so too")
    parser.addoption("--programs", help="the seeds of the random programs, as START:STOP")


def pytest_generate_tests(metafunc):
    if "program_seed" in metafunc.fixturenames:
        seeds = metafunc.config.getoption("--programs") or metafunc.module.SEEDS
        metafunc.parametrize("program_seed", range(*map(int, seeds.split(":"))))


def pytest_collection_modifyitems(config, items):
    def is_due(item):
        if not (mark := item.get_closest_marker("one_in")):
            return True
        if (operator := item.callspec.params["operator"]).basic and not mark.kwargs.get("basic_too"):
            return True
        return zlib.crc32(f"{item.originalname} {operator.name}".encode()) % mark.args[0] == 0

    if not config.getoption("--all-dtypes") and os.environ["CELLC_CUDA"] == "emulate":  # a real GPU runs them all
        items[:] = filter(is_due, items)
    if not config.getoption("--thorough"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(autouse=True)
def fresh_context():
    yield
    context.set_context(mode=context.PYNATIVE_MODE, device_target="CPU", device_id=0, deterministic="OFF")
    context.set_context(save_graphs=False, gpu_config={"matmul_allow_tf32": False, "conv_allow_tf32": False})
    if device.gpu(0).emulated:
        device.gpu(0).cublas_library = None  # only a test that asks for its model has it
    forget_history()  # no test makes another one's operators hot


@pytest.fixture(params=["GRAPH_MODE", "PYNATIVE_MODE"])
def mode(request):
    context.set_context(mode=getattr(context, request.param))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def compile(request):
    """`cellc.compile`, for each back end."""
    return on_cuda if request.param == "cuda" else cellc.compile


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty current folder for commands that run in this process. What a script does to `sys` is undone."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "argv", sys.argv[:])
    return tmp_path


@pytest.fixture
def command(workspace, capsys):
    """Runs one of cellc's. Returns what it printed, or with `fails` its complaint."""

    def run(*args, fails=False):
        status, printed = main(args), capsys.readouterr()
        assert status == 2 * fails, printed.err
        return printed.err if fails else printed.out

    return run


@pytest.fixture
def gpu():
    """The device, with device_target set to it."""
    context.set_context(device_target="GPU")
    return device.gpu(0)


@pytest.fixture
def graph_mode():
    context.set_context(mode=context.GRAPH_MODE)
