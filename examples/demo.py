"""Compiles a small model, shows its IR before and after the passes, and times it against eager mode."""

import timeit

import numpy as np

import cellc
import mindspore as ms
from mindspore import Tensor, nn, ops


class Scorer(nn.Cell):
    def __init__(self):
        super().__init__()
        self.dense = nn.Dense(64, 512)
        self.offsets = ms.Parameter(Tensor(np.linspace(-1, 1, 128), ms.float32))

    def construct(self, x):
        hidden = ops.tanh(self.dense(x))
        offsets = ops.tile(ops.tile(self.offsets, (2,)), (2,))
        return ops.softmax(hidden * 4 + offsets)


def milliseconds(call):
    return min(timeit.repeat(call, number=20, repeat=5)) / 20 * 1e3


def main():
    ms.set_seed(0)
    net, x = Scorer(), Tensor(np.random.standard_normal((1024, 64)), ms.float32)

    stages = {}
    program = cellc.compile(net, x, observe=lambda stage, graph: stages.update({stage: str(graph)}))
    print(f"As traced:\n\n{stages['traced']}\n\nAfter the passes:\n\n{program.graph}\n")
    print("Kernels:", ", ".join(kernel.name for kernel in program.kernels))

    results, times = [], []
    for mode in (ms.PYNATIVE_MODE, ms.GRAPH_MODE):
        ms.set_context(mode=mode)
        results.append(net(x).asnumpy())
        times.append(milliseconds(lambda: net(x)))
    np.testing.assert_allclose(*results, rtol=1e-4)
    print(f"Eager {times[0]:.2f} ms, compiled {times[1]:.2f} ms: {times[0] / times[1]:.1f} times as fast, same result.")


if __name__ == "__main__":
    main()
