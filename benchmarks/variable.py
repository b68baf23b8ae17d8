"""Times one saved program with a symbolic size against programs saved for each fixed size.

The timing runs in a process of its own, which never imports the compiler. Calls of the two programs alternate.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

import cellc

# The type of each workload's input, and the values of its symbol.
WORKLOADS = {"resnet18": ("f32[N,3,224,224]", (1, 3, 16)), "encoder": ("f32[N,768]", (7, 50, 128))}


def save(name, folder):
    import cells
    import data

    spec, sizes = WORKLOADS[name]
    net = getattr(cells, name.capitalize())(data.make(name)[1]).set_train(False)
    for size in ("N", *sizes):
        cellc.compile(net, spec.replace("N", str(size))).save(folder / f"{size}.cellc")


def measure(name, folder, seconds):
    variable = cellc.load(folder / "N.cellc")
    for size in WORKLOADS[name][1]:
        fixed = cellc.load(folder / f"{size}.cellc")
        ((dtype, shape),) = fixed.inputs.values()
        x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
        assert np.linalg.norm(variable(x) - fixed(x)) <= 1e-5 * np.linalg.norm(fixed(x))
        times, end = {variable: [], fixed: []}, time.perf_counter() + seconds
        while time.perf_counter() < end:
            for program, spent in times.items():
                start = time.perf_counter()
                program(x)
                spent.append(time.perf_counter() - start)
        ours, theirs = (1e3 * median(spent) for spent in times.values())
        print(f"{name:<10}N = {size:<5}{ours:8.2f} ms, fixed {theirs:8.2f} ms: {ours / theirs:.2f}x")
    assert not {"numba", "networkx"} & sys.modules.keys()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=8, help="for each size")
    parser.add_argument("--saved", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    for name in args.names:
        if args.saved:
            measure(name, args.saved, args.seconds)
            continue
        with tempfile.TemporaryDirectory() as folder:
            save(name, Path(folder))
            options = f"--seconds={args.seconds}", f"--saved={folder}"
            subprocess.run([sys.executable, __file__, name, *options], check=True)


if __name__ == "__main__":
    main()
