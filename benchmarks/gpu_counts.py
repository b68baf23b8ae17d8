"""Counts what steps of full size would ask of a GPU: blocks, launches, allocations, waits and calls of the driver.

It needs no GPU, and executes no kernel. Each step goes through the front end, the passes, the kernels' writers and the
runtime as it would on a GPU. But its kernels are not compiled, and the driver only counts. No branch in these steps
depends on a value, so that changes no count. The tests check the values of the same kinds of kernel, at smaller sizes.

It fails if a kernel above 1 GFLOP has fewer blocks than an H100 has multiprocessors, or if a steady step calls the
driver more than 10 times. It lists those kernels, and any other with as few blocks that moves more than 4 MB.
"""

import argparse
import ctypes
import itertools
import os
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import cells
import data
import numpy as np

import cellc
from cellc.backends.cuda import backend
from cellc.backends.cuda.emulator import driver as emulator
from cellc.backends.cuda.runtime.binaries import Binary
from cellc.backends.cuda.runtime.device import gpu
from mindspore import Tensor, context, nn, ops

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
import llama

LARGE_FLOPS, LARGE_BYTES, FEWEST_BLOCKS, MOST_CALLS = 1e9, 4e6, 132, 10
WARM_UP, STEPS = 6, 4
QUESTIONS = ("cuInit", "cuDriverGet", "cuDeviceGet", "cuCtx", "cuDevicePrimaryCtx")


class CountingDriver:
    """The emulator answers questions about the device. Memory is only addresses, and reads as zeros."""

    def __init__(self, emulated):
        self.emulated, self.calls, self.handles = emulated, Counter(), itertools.count(1 << 40, 1 << 40)
        self.sizes, self.pool = {}, defaultdict(list)

    def mark_used(self, address, size):
        """The emulator's own, and no call of a driver."""

    def __getattr__(self, name):
        def call(*args):
            self.calls[name] += 1
            if name.startswith(QUESTIONS):
                return getattr(self.emulated, name)(*args)
            if name == "cuMemAllocAsync":  # as from the driver's pool, what was freed comes back
                address = self.pool[args[0]].pop() if self.pool[args[0]] else next(self.handles)
                self.sizes[address] = args[0]
                return address
            if name == "cuMemFreeAsync":
                self.pool[self.sizes.pop(args[0])].append(args[0])
            if name.startswith("cuMemcpyDtoH"):
                ctypes.memset(args[0], 0, args[2])
            return next(self.handles)

        return call


def classifier_step(name, batch):
    net = getattr(cells, name.capitalize())(data.make(name)[1])
    step = cells.training_step(net).set_train()
    images, labels = Tensor(np.zeros((batch, 3, 224, 224), "f4")), Tensor(np.zeros(batch, "i4"))
    return lambda: step(images, labels)


class LanguageModel(nn.Cell):
    """Six causal layers of GPT-2's width, and its vocabulary."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(50257, 768, embedding_table="zeros"), llama.linear(768, 50257)
        self.layers = nn.SequentialCell([cells.Causal(data.make("encoder")[1]) for _ in range(6)])

    def construct(self, tokens, labels):
        return ops.cross_entropy(self.head(self.layers(self.embedding(tokens))).reshape(-1, 50257), labels.reshape(-1))


def adam_step(loss, *inputs):
    loss.update_parameters_name()
    step, inputs = nn.TrainOneStepCell(loss, nn.Adam(loss.trainable_params())).set_train(), [*map(Tensor, inputs)]
    return lambda: step(*inputs)


class Recurrent(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layers = nn.LSTM(1024, 1024, 2)

    def construct(self, x):
        return self.layers(x)[0].square().mean()


def decoding_step(batch_of_tokens, weights=None):
    """Four layers of a Llama of 1B weights, with a cache of 2,048 tokens."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32, "num_key_value_heads": 8}
    rest = {"num_hidden_layers": 4, "vocab_size": 32000, "rms_norm_eps": 1e-5, "rope_theta": 5e5}
    net = llama.Llama(sizes | rest | {"tie_word_embeddings": True}, 2048)
    tokens, start = Tensor(np.zeros((1, batch_of_tokens), "i4")), Tensor(np.int32(100))
    program = cellc.compile(net, tokens, start, target="cuda", weights=weights)
    return lambda: program(tokens, start)


STEPS_BY_NAME = {
    "resnet18": lambda: classifier_step("resnet18", 128),
    "transformer": lambda: adam_step(LanguageModel(), *[np.zeros((8, 512), "i4")] * 2),
    "decoding": lambda: decoding_step(1),
    "resnet50": lambda: classifier_step("resnet50", 32),
    "mobilenet": lambda: classifier_step("mobilenet", 128),
    "lstm": lambda: adam_step(Recurrent(), np.zeros((64, 64, 1024), "f4")),
    "decoding_int4": lambda: decoding_step(1, "int4"),
    "prefill_bf16": lambda: decoding_step(64, "bf16"),
}
USUAL = list(STEPS_BY_NAME)[:3]


def count(name, driver):
    """The kernels of a step, how many of them a steady one runs, and its calls of the driver."""
    kernels, compile_kernel, device = [], backend.compile_kernel, gpu(0)

    def noted(*args):
        kernels.append(compile_kernel(*args))
        return kernels[-1]

    with ExitStack() as patches:
        uncompiled = {"binary_for": lambda source, arch: Binary(source, "", b"", 0, 0), "job": lambda *_: None}
        patches.enter_context(mock.patch.multiple(backend, compile_kernel=noted, **uncompiled))
        step = STEPS_BY_NAME[name]()
        for _ in range(WARM_UP):
            step()
        calls, launched = driver.calls.copy(), device.counts["kernels"]
        for _ in range(STEPS):
            step()
    steady = Counter({function: n / STEPS for function, n in (driver.calls - calls).items()})
    return kernels, (device.counts["kernels"] - launched) // STEPS, steady


def report(name, kernels, launched, calls, lists_all):
    """Returns the step's row of the summary, and the bounds that it misses."""
    print(f"\n{name}\n{'GFLOP':>9}{'MB':>9}{'Blocks':>9}{'Times':>7}  Kernel")
    alike = Counter((each.flops, each.traffic, each.blocks, each.name.partition("_")[2]) for each in kernels)
    for (flops, traffic, blocks, summary), times in sorted(alike.items(), reverse=True):
        if lists_all or flops > LARGE_FLOPS or (traffic > LARGE_BYTES and blocks < FEWEST_BLOCKS):
            print(f"{flops / 1e9:9.2f}{traffic / 1e6:9.1f}{blocks:9}{times:7}  {summary}")
    print("A steady step calls", ", ".join(f"{n:g} {function}" for function, n in calls.most_common()))

    def calls_of(*words):
        return sum(n for function, n in calls.items() if any(word in function for word in words))

    large = [each.blocks for each in kernels if each.flops > LARGE_FLOPS]
    counts = calls_of("Launch"), calls_of("Alloc"), calls_of("Synchronize", "DtoH_", "HtoD_"), calls.total()
    row = f"{name:<14}{launched:8}{len(large):15}{min(large, default='-'):>15}" + "".join(f"{n:13g}" for n in counts)
    few = sum(blocks < FEWEST_BLOCKS for blocks in large)
    missed = [f"{name}: {few} large kernels have fewer than {FEWEST_BLOCKS} blocks."] if few else []
    if calls.total() > MOST_CALLS:
        missed.append(f"{name}: a step calls the driver {calls.total():g} times, which is more than {MOST_CALLS}.")
    return row, missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "steps", nargs="*", metavar="STEP", help=f"{', '.join(STEPS_BY_NAME)}; the first three by default"
    )
    parser.add_argument("--all", action="store_true", help="list the small kernels too")
    options = parser.parse_args()
    if unknown := set(options.steps) - STEPS_BY_NAME.keys():
        parser.error(f"there is no step named {min(unknown)}")

    os.environ["CELLC_CUDA"] = "emulate"
    driver = CountingDriver(emulator.Emulator())
    with mock.patch.object(emulator, "Emulator", lambda *_: driver):
        context.set_context(mode=context.GRAPH_MODE, device_target="GPU")
    results = [report(name, *count(name, driver), options.all) for name in options.steps or USUAL]

    head = f"{'Step':<14}{'Kernels':>8}{'Above 1 GFLOP':>15}{'Fewest blocks':>15}"
    print("\nCounted without a GPU: no kernel was compiled or executed, and products are cellc's own, not cuBLAS's.")
    print(head + "".join(f"{title:>13}" for title in ("Launches", "Allocations", "Waits", "Driver calls")))
    print(*(row for row, _ in results), sep="\n", flush=True)
    raise SystemExit("\n".join(line for _, missed in results for line in missed) or None)


if __name__ == "__main__":
    main()
