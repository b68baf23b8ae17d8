"""Resident memory over 100,000 calls, and over 1,000 Cells made and dropped. Each row is a process of its own.

`memory.py convolution` gives only the peak of two eager convolutions on a 4K image, `memory.py attention` only
those of causal attention at several lengths, and `memory.py training` those of a causal Transformer block's step.
"""

import gc
import math
import os
import subprocess
import sys
import tempfile

import numpy as np

import cellc
from cellc import Tensor, nn, ops


def model(width=256):
    return nn.SequentialCell(nn.Dense(64, width), nn.ReLU(), nn.Dense(width, 10))


def batch(rows=8):
    return np.ones((rows, 64), np.float32)


def calls(mode):
    cellc.set_context(mode=mode)
    net = model()
    return lambda _: net(Tensor(batch()))


def varying_calls():
    program = cellc.compile(model(16), "f32[N,64]")
    return lambda number: program(batch(1 + number // 100 % 200))  # more sizes than a Program keeps plans for


def training_steps():
    net = model(16)
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))
    return lambda _: step(Tensor(batch()), Tensor(np.ones((8, 10), np.float32)))


ROWS = {
    "calls of a Cell": (100_000, lambda: calls(cellc.GRAPH_MODE)),
    "eager calls": (100_000, lambda: calls(cellc.PYNATIVE_MODE)),
    "calls with 200 batch sizes": (100_000, varying_calls),
    "training steps": (100_000, training_steps),
    "Cells of one shape": (1000, lambda: lambda _: model()(Tensor(batch()))),
    "Cells with a new kernel each": (1000, lambda: lambda n: nn.ReLU()(Tensor(np.ones(1 + n, np.float32)))),
}


def resident_mb():
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def peak_mb():
    with open("/proc/self/status") as file:
        return int(file.read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def reset_peak():
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")


def measure(name):
    cellc.set_context(mode=cellc.GRAPH_MODE)
    count, prepare = ROWS[name]
    action, sizes = prepare(), []
    for number in range(count):
        action(number)
        if number + 1 in (count // 10, count // 2, count):
            sizes.append(resident_mb())
    print(f"| {count:,} {name} | {' | '.join(f'{size:.1f}' for size in sizes)} |")


def convolution_peak():
    """What the process's peak has above its size before the input exists, against the input and the result."""
    cellc.set_context(mode=cellc.PYNATIVE_MODE)
    net, before = nn.SequentialCell(nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3)), resident_mb()
    x = Tensor.from_numpy(np.ones((1, 16, 2160, 3840), np.float32))
    data = (x.nbytes + net(x).asnumpy().nbytes) / 1e6
    peak = peak_mb() - before
    print(f"Two eager convolutions on a 4K image peak at {peak:,.0f} MB: {peak / data:.2f} times the input and result.")


def causal_attention(q, k, v):
    scores = ops.matmul(q, k.swapaxes(1, 2)) / 8
    return ops.matmul(ops.softmax(scores.masked_fill(ops.tril(ops.ones(scores.shape[1:])) == 0, -math.inf)), v)


def attention_peaks():
    """What a call adds to the process's peak, the result included, for 12 heads of width 64."""
    program = cellc.compile(causal_attention, *["f32[12,L,64]"] * 3)
    for length in (1024, 2048, 4096, 8192, 16384):
        x = np.ones((12, length, 64), np.float32)
        reset_peak()
        before = resident_mb()
        size = program(x, x, x).nbytes / 1e6
        print(f"Attention on {length:,} tokens takes {peak_mb() - before:.1f} MB, for a result of {size:.1f} MB.")


class CausalBlock(nn.Cell):
    def __init__(self):
        super().__init__()
        self.layer = nn.TransformerEncoderLayer(512, 8, 2048, dropout=0.0, batch_first=True)

    def construct(self, x):
        positions = ops.arange(x.shape[1])
        return self.layer(x, positions[:, None] < positions)


def training_peaks():
    """What a step adds to the process's peak, for a block of width 512 with 8 heads."""
    cellc.set_context(mode=cellc.GRAPH_MODE)
    net = CausalBlock()
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))
    program = cellc.compile(step, *["f32[1,L,512]"] * 2)
    program(*[np.ones((1, 16, 512), np.float32)] * 2)
    for length in (2048, 4096, 8192):
        reset_peak()
        before = resident_mb()
        program(*[np.ones((1, length, 512), np.float32)] * 2)
        peak, scores = peak_mb() - before, 8 * length**2 * 4 / 1e6
        print(f"Training on {length:,} tokens takes {peak:,.0f} MB, where the scores alone would take {scores:,.0f}.")


PEAKS = {"convolution": convolution_peak, "attention": attention_peaks, "training": training_peaks}


def main():
    print("| MB after | a tenth | half | all |\n|---|---|---|---|", flush=True)
    for name in [*ROWS, *PEAKS]:
        with tempfile.TemporaryDirectory() as cache:
            subprocess.run([sys.executable, __file__, name], env=os.environ | {"CELLC_CACHE_DIR": cache}, check=True)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in PEAKS:
        PEAKS[sys.argv[1]]()
    elif sys.argv[1:]:
        measure(sys.argv[1])
    else:
        main()
