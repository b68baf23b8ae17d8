"""Times a saved ResNet from process start to its first result, beside ONNX Runtime and MindSpore.

cellc writes all three files from one Cell. Each entrant starts with an empty kernel cache and a warm file cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from statistics import median

import numpy as np

WRITE = """
import sys
sys.path.insert(0, sys.argv[1])
import cellc, cells, data, numpy
(x,), weights = data.make(sys.argv[2])
x = numpy.resize(x, (int(sys.argv[3]), *x.shape[1:]))
net = getattr(cells, sys.argv[2].capitalize())(weights).set_train(False)
numpy.save("x.npy", x)
numpy.save("expected.npy", net(cellc.Tensor(x)).asnumpy())
cellc.compile(net, x).save("model.cellc")
for kind in ("ONNX", "MINDIR"):
    cellc.export(net, x, file_name="model", file_format=kind)
"""
ENTRANTS = {
    "cellc": "import cellc; y = cellc.load('model.cellc')(x)",
    "ort": "import onnxruntime; (y,) = onnxruntime.InferenceSession('model.onnx').run(None, {'x': x})",
    "mindspore": "import mindspore as ms; y = ms.nn.GraphCell(ms.load('model.mindir'))(ms.Tensor(x)).asnumpy()",
}
# The peak that `wait4` reports would include this process's own, which a child starts with.
REPORT = (
    "numpy.save('y.npy', y); print('DONE', open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"
)


def run(python, code, scratch):
    """Seconds, and the peak of resident memory in MB."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"CELLC_CACHE_DIR": cache, "DNNL_MAX_CPU_ISA": "AVX2"}
        command, start = [python, "-c", f"import numpy; x = numpy.load('x.npy'); {code}; {REPORT}"], time.perf_counter()
        with subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.PIPE, text=True) as process:
            line = next(line for line in process.stdout if line.startswith("DONE"))
            seconds = time.perf_counter() - start
    got, want = np.load(f"{scratch}/y.npy"), np.load(f"{scratch}/expected.npy")
    assert np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want), f"a wrong result from {python}"
    return seconds, int(line.split()[1]) / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, metavar="PYTHON")
    parser.add_argument("--mindspore", required=True, metavar="PYTHON")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("model", nargs="?", default="resnet18", choices=["resnet18", "resnet50"])
    args = parser.parse_args()
    pythons = dict(zip(ENTRANTS, map(os.path.abspath, (sys.executable, args.peers, args.mindspore)), strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.dirname(os.path.abspath(__file__))
        subprocess.run([sys.executable, "-c", WRITE, folder, args.model, str(args.batch)], cwd=scratch, check=True)
        rounds = [
            {name: run(pythons[name], code, scratch) for name, code in ENTRANTS.items()} for _ in range(args.rounds)
        ]
    results = {name: [median(each[name][part] for each in rounds) for part in (0, 1)] for name in ENTRANTS}
    for name, (seconds, peak) in results.items():
        ratios = seconds / results["cellc"][0], peak / results["cellc"][1]
        print(f"{name:<10}{seconds:6.2f} s ({ratios[0]:.2f}x){peak:6.0f} MB ({ratios[1]:.2f}x)")


if __name__ == "__main__":
    main()
