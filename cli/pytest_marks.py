"""A pytest plugin that declares the marks of MindSpore's test files, so that they cause no warnings."""

from typing import Any

_PLATFORMS = ("x86_cpu", "arm_cpu", "x86_cpu_training", "x86_gpu", "x86_gpu_training", "x86_gpu_traning")  # sic
_ASCEND = ("arm_ascend_training", "x86_ascend_training", "arm_ascend910b_training")
MARKS = (
    *(f"level{level}" for level in range(5)),
    *(f"platform_{platform}" for platform in _PLATFORMS + _ASCEND),
    *("env_onecard", "env_single", "env_card"),
)


def pytest_configure(config: Any) -> None:
    for mark in MARKS:
        config.addinivalue_line("markers", f"{mark}: says where MindSpore runs this test")
