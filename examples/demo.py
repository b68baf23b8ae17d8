"""Compiles a small model, lists its kernels, and checks and times it against NumPy."""

import inspect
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


def with_numpy(x, weight, bias, offsets):
    scores = np.tanh(x @ weight.T + bias) * 4 + np.tile(offsets, 4)
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def milliseconds(call):
    return min(timeit.repeat(call, number=20, repeat=5)) / 20 * 1e3


def main():
    ms.set_seed(0)
    net, x = Scorer(), Tensor(np.random.standard_normal((1024, 64)), ms.float32)

    program = cellc.compile(net, x)
    print(f"Compiled this model for an input of shape {x.shape}:\n\n{inspect.getsource(Scorer.construct)}")
    print(f"Its operators were fused into {len(program.kernels)} native kernels, which run on the {program.memory}:\n")
    for kernel in program.kernels:
        print(f"    {kernel.name}")

    arrays = x.asnumpy(), *(each.asnumpy() for each in (net.dense.weight, net.dense.bias, net.offsets))
    np.testing.assert_allclose(program(arrays[0]), with_numpy(*arrays), rtol=1e-4)
    ours, theirs = milliseconds(lambda: program(arrays[0])), milliseconds(lambda: with_numpy(*arrays))
    print(f"\nThe result is NumPy's, in {ours:.2f} ms against {theirs:.2f} ms: {theirs / ours:.1f} times as fast.")
    print("\nTo see its IR, or its graph in a browser:\n")
    for command in ("dump", "view"):
        print(f"    .venv/bin/cellc {command} examples/demo.py:Scorer -i 'f32[1024,64]'")


if __name__ == "__main__":
    main()
