"""Times single operators on small tensors in PYNATIVE_MODE, beside MindSpore.

Each is called 200 times before one result is read, so MindSpore's queue can overlap its work with Python's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

CALLS = 200


def operators():
    import mindspore as ms
    from mindspore import ops

    ms.set_context(mode=ms.PYNATIVE_MODE)
    a, b = (ms.Tensor(np.random.default_rng(seed).standard_normal((8, 8), np.float32)) for seed in (0, 1))
    add = ops.Add()
    return {
        "a + b": lambda: a + b,
        "Add()(a, b)": lambda: add(a, b),
        "a * 2.0": lambda: a * 2.0,
        "ops.relu(a)": lambda: ops.relu(a),
        "ops.exp(a)": lambda: ops.exp(a),
        "ops.matmul(a, b)": lambda: ops.matmul(a, b),
        "a.sum(1)": lambda: a.sum(1),
        "a.reshape(4, 16)": lambda: a.reshape(4, 16),
        "ops.softmax(a)": lambda: ops.softmax(a),
    }


def seconds(call):
    times = []
    for _ in range(15):
        start = time.perf_counter()
        for _ in range(CALLS - 1):
            call()
        call().asnumpy()
        times.append((time.perf_counter() - start) / CALLS)
    return float(np.median(times))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mindspore", metavar="PYTHON", help="without it, this interpreter's times as JSON")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if not args.mindspore:
        print(json.dumps({name: seconds(call) for name, call in operators().items()}))
        return
    commands = [[os.path.abspath(each) for each in (python, __file__)] for python in (sys.executable, args.mindspore)]
    with tempfile.TemporaryDirectory() as scratch:
        rounds = [
            [json.loads(subprocess.check_output(each, cwd=scratch).splitlines()[-1]) for each in commands]
            for _ in range(args.rounds)
        ]
    print(f"{'us a call':<18}{'cellc':>10}{'mindspore':>10}{'lead':>10}")
    for name in rounds[0][0]:
        ours, theirs = (min(each[side][name] for each in rounds) for side in (0, 1))
        print(f"{name:<18}{ours * 1e6:10.1f}{theirs * 1e6:10.1f}{theirs / ours:9.2f}x")


if __name__ == "__main__":
    main()
