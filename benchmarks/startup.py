"""Times a saved ResNet from process start to its first result, beside ONNX Runtime and MindSpore.

cellc writes all the files from one Cell. The object file, for any batch size, is run by examples/classify.c.
Each entrant starts with an empty kernel cache and a warm file cache.
"""

import argparse
import os
import re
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
x.tofile("x.bin")
program = cellc.compile(net, "f32[N,3,224,224]")
program.save("any_batch.cellc")
program.save("model.o")
for kind in ("ONNX", "MINDIR"):
    cellc.export(net, x, file_name="model", file_format=kind)
"""
ENTRANTS = {
    "cellc": "import cellc; y = cellc.load('model.cellc')(x)",
    "ort": "import onnxruntime; (y,) = onnxruntime.InferenceSession('model.onnx').run(None, {'x': x})",
    "mindspore": "import mindspore as ms; y = ms.nn.GraphCell(ms.load('model.mindir'))(ms.Tensor(x)).asnumpy()",
}
# The peak that `wait4` reports would include this process's own, which a child starts with.
REPORT = "y.tofile('y.bin'); print('DONE', open('/proc/self/status').read().split('VmHWM:')[1].split()[0], flush=True)"


REPORT_IN_C = r"""
#include <stdio.h>
__attribute__((destructor)) static void report(void) {
    char line[256];
    long peak;
    for (FILE *file = fopen("/proc/self/status", "r"); fgets(line, sizeof line, file);)
        if (sscanf(line, "VmHWM: %ld", &peak) == 1) printf("DONE %ld\n", peak);
}
"""
CALLS = 50
LATER_CALLS = f"""
import cellc, numpy, timeit
x, program = numpy.load('x.npy'), cellc.load('any_batch.cellc')
program(x)
print(timeit.timeit(lambda: program(x), number={CALLS}) / {CALLS} * 1e3, 'ms a call')
"""


def prepare(model, batch, scratch):
    folder = os.path.dirname(os.path.abspath(__file__))
    subprocess.run([sys.executable, "-c", WRITE, folder, model, str(batch)], cwd=scratch, check=True)
    sources = [f"{folder}/../examples/classify.c", "model.o", "-xc", "-"]
    command = ["cc", "-O2", "-I.", *sources, "-pthread", "-lm", "-o", "classify"]
    subprocess.run(command, cwd=scratch, input=REPORT_IN_C, text=True, check=True)


def run(command, scratch):
    """Seconds, and the peak of resident memory in MB."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"CELLC_CACHE_DIR": cache, "DNNL_MAX_CPU_ISA": "AVX2"}
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=scratch, env=env, stdout=subprocess.PIPE, text=True) as process:
            line = next(line for line in process.stdout if line.startswith("DONE"))
            seconds = time.perf_counter() - start
    got, want = np.fromfile(f"{scratch}/y.bin", np.float32), np.load(f"{scratch}/expected.npy").ravel()
    os.remove(f"{scratch}/y.bin")
    assert np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want), f"a wrong result from {command[0]}"
    return seconds, int(line.split()[1]) / 1000


def later_calls(command, scratch):
    """In milliseconds."""
    return float(re.search(r"(\S+) ms a call", subprocess.check_output(command, cwd=scratch, text=True))[1])


def measure(pythons, count, scratch):
    commands = {"cellc, C": ["./classify", "x.bin", "y.bin"]}
    for name, python in pythons.items():
        commands[name] = [python, "-c", f"import numpy; x = numpy.load('x.npy'); {ENTRANTS[name]}; {REPORT}"]
    rounds = [{name: run(command, scratch) for name, command in commands.items()} for _ in range(count)]
    results = {name: [median(each[name][part] for each in rounds) for part in (0, 1)] for name in commands}
    for name, (seconds, peak) in results.items():
        ratios = seconds / results["cellc"][0], peak / results["cellc"][1]
        print(f"{name:<10}{seconds:7.3f} s ({ratios[0]:.2f}x){peak:6.0f} MB ({ratios[1]:.2f}x)")
    callers = [*commands["cellc, C"], str(CALLS)], [pythons["cellc"], "-c", LATER_CALLS]
    times = [[later_calls(command, scratch) for command in callers] for _ in range(count)]
    print(
        "Later calls take {:.2f} ms from C, and {:.2f} ms from Python.".format(*map(median, zip(*times, strict=True)))
    )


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
        prepare(args.model, args.batch, scratch)
        measure(pythons, args.rounds, scratch)


if __name__ == "__main__":
    main()
