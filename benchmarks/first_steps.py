"""Times a script of five small eager training steps from process start, with an empty kernel cache.

`--against` names another checkout, with a `.venv` of its own, whose cellc runs the same script in turns.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import mindspore, mindspore_scripts, scripts
row = scripts.ROWS[sys.argv[2]]
step, state = mindspore_scripts.build(row, compiled=False)
for _ in range(5):
    print(step(*map(mindspore.Tensor, scripts.inputs(row))).asnumpy())
state = [each.asnumpy() for each in state]
"""


def run(python, row):
    """The seconds until the process has ended, and the last loss."""
    with tempfile.TemporaryDirectory() as cache:
        command, start = [python, "-c", SCRIPT, Path(__file__).resolve().parent, row], time.perf_counter()
        losses = subprocess.check_output(command, cwd=cache, env=os.environ | {"CELLC_CACHE_DIR": cache})
        return time.perf_counter() - start, float(losses.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("rows", nargs="*", default=["eager_mlp_step", "eager_lenet_step"])
    args = parser.parse_args()
    pythons = [sys.executable, *([os.path.abspath(f"{args.against}/.venv/bin/python")] if args.against else [])]
    for row in args.rows:
        rounds = [[run(python, row) for python in pythons] for _ in range(args.rounds)]
        losses = [loss for each in rounds for _, loss in each]
        if max(losses) - min(losses) > 1e-4 * max(losses):
            raise SystemExit(f"The last losses of {row} differ: {losses}")
        ours, *others = (median(seconds for seconds, _ in side) for side in zip(*rounds, strict=True))
        print(f"{row:<23}{ours:6.2f} s", *(f"against {theirs:.2f} s: {theirs / ours:.2f}x" for theirs in others))


if __name__ == "__main__":
    main()
