"""Checks the CUDA back end on a GPU, then races it. It needs no network and no install, and ends within 8 minutes.

With CELLC_CUDA=emulate it rehearses the same steps without a GPU.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOTAL_SECONDS = 470
PACKAGES = (
    "numpy numba llvmlite numba-cuda cuda-core cuda-bindings nvidia-nvvm nvidia-nvjitlink nvidia-cublas torch jax"
)
ATTENTION_TESTS = "tests/backends/test_cuda_attention.py", "tests/backends/test_attention_gradient_kernels.py"

FIRST_KERNEL = """
import cellc, numpy
from cellc.backends.cuda.runtime.device import gpu
device = gpu(0)
print(f"{device}: {device.arch}, driver for CUDA {device.version}, cuBLAS: {bool(device.cublas_library)}")
x = numpy.arange(1000, dtype="f4")
assert (cellc.compile(lambda x: x * 2 + 1, x, target="cuda")(x) == x * 2 + 1).all()
assert device.emulated or device.cublas_library, "cuBLAS does not load, so its tests will be skipped"
"""


def stages(options, emulated):
    """Each stage's seconds and command. What one leaves unused goes to the race."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider", "-m", "cuda"]
    if not emulated:
        pytest.append("--thorough")
    parallel, special = [*pytest, "-n", "auto", "--dist", "worksteal"], "test_cublas or replayed"
    sanitized = [
        *pytest,
        "tests/backends/test_kernels.py",
        "tests/backends/test_cuda_attention.py",
        "-k",
        "scatter or assignments or one_kernel or other_dtypes or hidden_keys",
    ]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]
    yield "first kernel", 30, [sys.executable, "-c", FIRST_KERNEL]
    yield "operators", 170, [*parallel, "tests/frontend/ops/test_operator_samples.py"]
    yield "cuBLAS and graphs", 40, [*parallel, "-k", special]
    yield "attention", 40, [*parallel, *ATTENTION_TESTS]
    rest = (
        "--ignore=tests/frontend/ops/test_operator_samples.py",
        *(f"--ignore={path}" for path in ATTENTION_TESTS),
        "-k",
        f"not ({special} or race_workloads or cuda_emulator)",
    )
    yield "kernels and runtime", 150, [*parallel, *rest]
    for tool in ("memcheck", "racecheck"):
        # The emulator checks every access itself.
        yield tool, 45, sanitized if emulated else [*sanitizer, tool, *sanitized]
    race = ["--cellc", sys.executable, "--peers", options.peers, "--rounds", "5", "--limit", "100"]
    place = ["--place", "rehearsal", "tiny", "scatter", "softmax", "mlp"] if emulated else ["--place", "gpu"]
    yield "race", TOTAL_SECONDS, [sys.executable, "-u", "benchmarks/race.py", *race, *place]


def run(command, seconds, env):
    if not shutil.which(command[0]):
        return f"not run: no {command[0]}"
    with subprocess.Popen(command, cwd=ROOT, env=env, start_new_session=True) as process:
        try:
            return "failed" if process.wait(max(seconds, 0)) else "passed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=sys.executable, metavar="PYTHON", help="one that has PyTorch and JAX")
    parser.add_argument("--only", action="append", metavar="WORD", help="run the stages with this word in their name")
    options, deadline = parser.parse_args(), time.monotonic() + TOTAL_SECONDS
    emulated = os.environ.get("CELLC_CUDA", "").strip().lower() == "emulate"
    print("Python", sys.version.split()[0])
    for name in PACKAGES.split():
        print(name, next((each.version for each in distributions(name=name)), "is not installed"))

    outcomes = {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "cellc").symlink_to(ROOT)  # the checkout is the package
        paths = os.pathsep.join([scratch, str(ROOT / "compat"), *filter(None, [os.environ.get("PYTHONPATH")])])
        env = os.environ | {"PYTHONPATH": paths, "CELLC_CUDA": "emulate" if emulated else "require"}
        for name, seconds, command in stages(options, emulated):
            if options.only and not any(word in name for word in options.only):
                continue
            print(f"\n== {name}", flush=True)
            start = time.monotonic()
            outcomes[name] = run(command, min(seconds, deadline - start), env), time.monotonic() - start

    print("\nA rehearsal: nothing ran on a GPU, nor under compute-sanitizer." if emulated else "")
    for name, (outcome, seconds) in outcomes.items():
        print(f"{name:<22}{seconds:4.0f} s  {outcome}")
    raise SystemExit(not outcomes or any(outcome != "passed" for outcome, _ in outcomes.values()))


if __name__ == "__main__":
    main()
