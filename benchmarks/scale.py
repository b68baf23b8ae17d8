"""How compile time and memory grow with the number of nodes, for graphs of several shapes.

Each measurement is a process of its own, with an empty kernel cache and one thread. Its results are checked against
an eager run. Time is CPU time, and memory is what the peak grew by.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

import cellc
from mindspore import Parameter, Tensor, grad, ops

WIDTH = 16
SHAPES = {}


def shape(nodes_per_step):
    """A maker takes a number of steps, and gives a function of one f32[WIDTH,WIDTH]."""

    def register(make):
        SHAPES[make.__name__] = lambda nodes: make(nodes // nodes_per_step)
        return make

    return register


def weights(count, *sizes):
    rng = np.random.default_rng(0)
    return [Parameter(Tensor(rng.standard_normal(sizes).astype(np.float32) / 64), f"w{n}") for n in range(count)]


def repeated(step, items):
    def function(x):
        for item in items:
            x = step(x, item)
        return x

    return function


@shape(4)
def chain(steps):
    return repeated(lambda x, _: abs(x * 0.5) - x, range(steps))


@shape(3)
def views(steps):
    return repeated(lambda x, _: x.T.reshape(4, -1).reshape(x.shape), range(steps))


@shape(5)
def layers(steps):
    return repeated(lambda x, w: ops.tanh(x @ w) * 0.01 + x, weights(steps, WIDTH, WIDTH))


@shape(18)
def training(steps):
    """All activations live until the backward pass, and every Parameter is updated."""
    parameters = weights(steps, WIDTH, WIDTH)
    loss = repeated(lambda x, w: ops.tanh(x @ w) * 0.01 + x, parameters)

    def step(x):
        for w, gradient in zip(parameters, grad(lambda x: loss(x).sum(), None, parameters)(x), strict=True):
            ops.assign_sub(w, gradient)
        return gradient

    return step


@shape(1)
def results(steps):
    """One value with many readers, each of which is a result."""
    parameters = weights(steps, WIDTH, WIDTH)
    return lambda x: [x @ w for w in parameters]


@shape(2)
def concat(steps):
    parameters = weights(steps, WIDTH)
    return lambda x: ops.concat([abs(x * w) for w in parameters])


@shape(7)
def branches(steps):
    def step(x, w):
        if x.sum() > 0:
            x = x @ w - x
        return x

    return repeated(step, weights(steps, WIDTH, WIDTH))


def argument():
    return np.random.default_rng(1).standard_normal((WIDTH, WIDTH)).astype(np.float32)


def check(actual, function, x):
    np.testing.assert_allclose(actual, np.array(function(Tensor(x))), rtol=1e-2, atol=1e-3)


def measure(name, nodes):
    x = argument()
    cellc.compile(ops.sqrt, x)(x)  # imports the compiler
    function = SHAPES[name](nodes)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    program = cellc.compile(function, x)
    actual = program(x)
    seconds, grown = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    check(actual, SHAPES[name](nodes), x)
    count = program.model.graph.text.count(" = ")
    return {"nodes": count, "seconds": seconds, "megabytes": grown / (1 << (20 if sys.platform == "darwin" else 10))}


def in_a_process(name, nodes):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"CELLC_CACHE_DIR": cache, "CELLC_THREADS": "1"}
        return json.loads(subprocess.check_output([sys.executable, __file__, name, "--one", str(nodes)], env=env))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=f"of {', '.join(SHAPES)}")
    parser.add_argument("--nodes", nargs=2, type=int, default=[3_000, 30_000])
    parser.add_argument("--one", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(measure(options.shapes[0], options.one)))
    print("| Graph | Nodes | Seconds | Growth | Megabytes | Growth |\n|---|---|---|---|---|---|")
    for name in options.shapes:
        small, large = (in_a_process(name, nodes) for nodes in options.nodes)
        cells = [f"{small['nodes']:,} and {large['nodes']:,}"]
        for figure, digits in ("seconds", 1), ("megabytes", 0):
            cells += [f"{small[figure]:.{digits}f} and {large[figure]:.{digits}f}"]
            cells += [f"{large[figure] / max(small[figure], 0.1):.1f}x"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return None


if __name__ == "__main__":
    main()
