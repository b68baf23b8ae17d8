"""A pytest plugin for MindSpore's test files: it declares their marks, and can move them to the GPU.

Every project's pytest loads it where cellc is installed, so it uses only what pytest 6 and pluggy 0.13 have too.
"""

from collections.abc import Iterator
from typing import Any

import pytest

_PLATFORMS = ("x86_cpu", "arm_cpu", "x86_cpu_training", "x86_gpu", "x86_gpu_training", "x86_gpu_traning")  # sic
_ASCEND = ("arm_ascend_training", "x86_ascend_training", "arm_ascend910b_training")
MARKS = (
    *(f"level{level}" for level in range(5)),
    *(f"platform_{platform}" for platform in _PLATFORMS + _ASCEND),
    *("env_onecard", "env_single", "env_card"),
)
_OPTION, _SHORT = "--cellc-on-gpu", "--on-gpu"


def pytest_addoption(parser: Any) -> None:
    help = f"start each test with device_target='GPU', and fail one that runs no CUDA kernel (or just {_SHORT})"
    parser.getgroup("cellc").addoption(_OPTION, action="store_true", help=help)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(parser: Any, args: list[str]) -> Iterator[None]:
    """The short option is ours only if the project has not defined it by now."""
    yield
    if _SHORT in args and _SHORT in parser.parse_known_and_unknown_args(args)[1]:
        args[:] = [_OPTION if each == _SHORT else each for each in args]


def pytest_configure(config: Any) -> None:
    for mark in MARKS:
        config.addinivalue_line("markers", f"{mark}: says where MindSpore runs this test")
    if config.getoption(_OPTION):
        config.pluginmanager.register(start := _StartOnGpu())
        config.pluginmanager.register(_NeedKernels(start))


class _StartOnGpu:
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        from ..backends.cuda.runtime.device import gpu
        from ..frontend.context import get_context, set_context

        set_context(device_target="GPU")
        self.counts = gpu(get_context("device_id")).counts
        self.before = self.counts["kernels"]


class _NeedKernels:
    """Its hook follows the test, unless that has failed."""

    def __init__(self, start: _StartOnGpu) -> None:
        self.start = start

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_call(self) -> None:
        from ..frontend.context import get_context

        if self.start.counts["kernels"] == self.start.before and get_context("device_target") == "GPU":
            pytest.fail("No CUDA kernel ran.", pytrace=False)
