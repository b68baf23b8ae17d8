"""What an update costs: writing one row of a small and of a large tensor, and the peak memory of an SGD step.

Each figure comes from a process of its own. NumPy is the peer, and so is MindSpore with `--mindspore PYTHON`.
A time is that of the fastest call, divided by the rows that it writes. Nothing is subtracted, so each is an upper
bound. Two of the functions must first compute the whole tensor:

- "A loop's state" takes so many steps that this work is about a twentieth of a call, or less.
- "A value in the graph" is timed by the Program's clock, from the end of that work to the end of the call. This
  includes the clock's own call at each kernel. MindSpore has no such clock, so there it is the whole call.
"""

import argparse
import itertools
import os
import resource
import subprocess
import sys
import time

import numpy as np

WIDTH = 256  # float32s in a row
WRITES = 100  # of a call that has a fixed number of them


def table(megabytes):
    return np.ones((megabytes * 2**20 // (4 * WIDTH), WIDTH), np.float32)


def duration(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def least(measure, seconds=0.3):
    """In microseconds, of at least three measurements. The first call compiles, and touches the memory."""
    measure()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        times.append(measure())
    return min(times) * 1e6


def fastest(action):
    return least(lambda: duration(action))


def framework(name):
    if name == "cellc":
        import cellc  # noqa: F401  (it provides the name below)
    import mindspore

    return mindspore


def finished(function, *args):
    """MindSpore may return before it has run, so each call reads a small result."""
    return lambda: function(*args).asnumpy()


def eager(ms, data, row):
    x = ms.Tensor(data)

    def write():
        x[5] = row
        return x[5, :1]

    return fastest(finished(write))


def in_graph_mode(ms, function, state=None):
    class Net(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.state = state

        construct = function

    ms.set_context(mode=ms.GRAPH_MODE)
    return Net()


def compiled(ms, function, *args, state=None):
    return finished(in_graph_mode(ms, function, state), *args)


def parameter(ms, data, row):
    def write(self, row):
        self.state[5] = row
        return self.state[5, :1]

    return fastest(compiled(ms, write, row, state=ms.Parameter(ms.Tensor(data))))


def tensor_position(ms, data, row):
    def write(self, row, position):
        self.state[position : position + 1] = row
        return self.state[position, :1]

    return fastest(compiled(ms, write, row, ms.Tensor(5), state=ms.Parameter(ms.Tensor(data))))


def argument(ms, data, row):
    def write(self, x, row):
        x[5] = row
        return x[5, :1]

    return fastest(compiled(ms, write, ms.Tensor(data), row))


def parameter_in_loop(ms, data, row):
    """Any step may yet fail, and the call must then have changed nothing."""

    def write(self, row, count):
        number = count * 0
        while number < count:
            self.state[number] = row
            number = number + 1
        return self.state[5, :1]

    return fastest(compiled(ms, write, row, ms.Tensor(WRITES), state=ms.Parameter(ms.Tensor(data)))) / WRITES


def intermediate(ms, data, row):
    def write(self, x, row, position):
        y = x + 1
        for number in range(WRITES):
            y[number] = row + number
        return y[position]

    if not (cellc := sys.modules.get("cellc")):
        return fastest(compiled(ms, write, ms.Tensor(data), row, ms.Tensor(5))) / WRITES
    arrays = data, row.asnumpy(), np.array(5)
    program = cellc.compile(in_graph_mode(ms, write), *arrays)
    whole = next(step for step, (kernel, _) in enumerate(program.executable.steps) if kernel.traffic >= data.nbytes)

    def after_the_whole():
        ticks = {}
        program.run(arrays, lambda step: ticks.setdefault(step, time.perf_counter()))
        return ticks[-1] - ticks[whole + 1]

    return least(after_the_whole) / WRITES


def loop_state(ms, data, row):
    def write(self, x, row, count):
        y, number = x + 1, count * 0
        while number < count:
            y[number % 512] = row
            number = number + 1
        return y[count % 512]

    net, x = in_graph_mode(ms, write), ms.Tensor(data)

    def seconds(steps):
        return duration(finished(net, x, row, ms.Tensor(steps)))

    goal, steps = max(0.2, 20 * min(seconds(1) for _ in range(3))), 1
    while (taken := seconds(steps)) < goal:
        steps = int(steps * min(100, 1.2 * goal / taken)) + 1
    return min(taken, seconds(steps)) * 1e6 / steps


ROWS = {
    "Eagerly": eager,
    "A Parameter": parameter,
    "A Parameter, at a tensor's position": tensor_position,
    "A Parameter, in a loop": parameter_in_loop,
    "An argument": argument,
    "A value in the graph": intermediate,
    "A loop's state": loop_state,
}


def write_time(name, row, megabytes):
    data, values = table(megabytes), np.arange(WIDTH, dtype=np.float32)
    if name == "numpy":
        return fastest(lambda: data.__setitem__(5, values))
    ms = framework(name)
    return ROWS[row](ms, data, ms.Tensor(values))


def sgd_peak(name, megabytes):
    """In MB, for the whole process: making the model, compiling, and three steps."""
    rows, ids = megabytes * 2**20 // (4 * WIDTH), np.arange(64, dtype=np.int32)
    if name == "numpy":
        weights = table(megabytes)
        for _ in range(3):
            np.add.at(gradient := np.zeros_like(weights), ids, 2 * weights[ids] / (len(ids) * WIDTH))
            gradient *= 0.1
            weights -= gradient
            del gradient
    else:
        ms = framework(name)
        ms.set_context(mode=ms.GRAPH_MODE)
        net = ms.nn.Embedding(rows, WIDTH)
        step = ms.nn.TrainOneStepCell(ms.nn.WithLossCell(net, ms.nn.MSELoss()), ms.nn.SGD(net.trainable_params()))
        for _ in range(3):
            step(ms.Tensor(ids), ms.Tensor(np.zeros((len(ids), WIDTH), np.float32))).asnumpy()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measured(python, *words, limit):
    """One figure as text, or why there is none."""
    command = [python, __file__, "--one", *map(str, words)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit, env=os.environ | {"GLOG_v": "3"})
    except subprocess.TimeoutExpired:
        return f"over {limit} s"
    if done.returncode:
        return "fails"
    figure = float(done.stdout.split()[-1])
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.3g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mindspore", metavar="PYTHON", help="an interpreter that has MindSpore")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 256], metavar="MB", help="of the tensor")
    parser.add_argument("--embedding", type=int, default=1024, metavar="MB", help="the size of its table")
    parser.add_argument("--limit", type=int, default=120, metavar="SECONDS", help="for each figure")
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        name, row, megabytes = options.one
        return print(sgd_peak(name, int(megabytes)) if row == "sgd" else write_time(name, row, int(megabytes)))
    pythons = {"cellc": sys.executable, "numpy": sys.executable}
    if options.mindspore:
        pythons["mindspore"] = options.mindspore
    columns = list(itertools.product(pythons, options.sizes))
    print(f"| Writing one row, µs | {' | '.join(f'{name}, {size} MB' for name, size in columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for row in ROWS:
        cells = [
            measured(pythons[name], name, row, size, limit=options.limit) if name != "numpy" or row == "Eagerly" else ""
            for name, size in columns
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)
    print(f"\n| Peak resident memory, MB | {' | '.join(pythons)} |\n" + "|---" * (1 + len(pythons)) + "|")
    cells = [measured(python, name, "sgd", options.embedding, limit=options.limit) for name, python in pythons.items()]
    print(f"| SGD on an embedding of {options.embedding} MB | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
