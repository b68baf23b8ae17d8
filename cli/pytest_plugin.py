"""A pytest plugin for MindSpore's test files: it declares their marks, and can move them to the GPU."""

from collections.abc import Generator
from typing import Any

import pytest

_PLATFORMS = ("x86_cpu", "arm_cpu", "x86_cpu_training", "x86_gpu", "x86_gpu_training", "x86_gpu_traning")  # sic
_ASCEND = ("arm_ascend_training", "x86_ascend_training", "arm_ascend910b_training")
MARKS = (
    *(f"level{level}" for level in range(5)),
    *(f"platform_{platform}" for platform in _PLATFORMS + _ASCEND),
    *("env_onecard", "env_single", "env_card"),
)


def pytest_addoption(parser: Any) -> None:
    help = "cellc: start each test with device_target='GPU', and fail one that runs no CUDA kernel"
    parser.addoption("--on-gpu", action="store_true", help=help)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: Any) -> Generator[None, Any, Any]:
    if not item.config.getoption("--on-gpu"):
        return (yield)
    from ..backends.cuda.runtime.device import gpu
    from ..frontend.context import get_context, set_context

    set_context(device_target="GPU")
    counts = gpu(get_context("device_id")).counts
    before = counts["kernels"]
    result = yield
    if counts["kernels"] == before and get_context("device_target") == "GPU":
        pytest.fail("No CUDA kernel ran.", pytrace=False)
    return result


def pytest_configure(config: Any) -> None:
    for mark in MARKS:
        config.addinivalue_line("markers", f"{mark}: says where MindSpore runs this test")
