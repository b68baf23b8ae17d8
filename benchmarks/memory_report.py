"""The total of `cellc memory`, against the peak of a real process that compiles or loads the model and calls it.

Each row is a process of its own, with a warm kernel cache. Its baseline is its size after compiling one Dense layer.
The last column has glibc return freed arrays to the system at once, which it otherwise keeps for later.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import cells
import data
import numpy as np
from memory import peak_mb, reset_peak, resident_mb

import cellc
from cellc import Tensor, nn
from cellc.cli.calls import example_inputs
from cellc.cli.memory import parts

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import llama

SMOL = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
SMOL |= {"num_hidden_layers": 30, "vocab_size": 49152, "rms_norm_eps": 1e-5, "rope_theta": 1e5}
IMAGES = "f32[8,3,224,224]"


def resnet():
    net = cells.Resnet50(data.make("resnet50")[1])
    for _, cell in net.cells_and_names():
        vars(cell).pop("weight_init", None)  # a layer keeps this Tensor, which is no part of a program
    return net


def encoder():
    return nn.SequentialCell([nn.TransformerEncoderLayer(512, 8, 2048, 0.0, batch_first=True) for _ in range(6)])


def language_model():
    net, random = llama.Llama(SMOL | {"tie_word_embeddings": True}, 2048), np.random.default_rng(0)
    for parameter in net.trainable_params():
        parameter.set_data(Tensor.from_numpy(random.random(parameter.shape, np.float32)))
    return net


def training_step():
    net = encoder()
    return nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))


# A Cell, its inputs and its `weights`; or a file.
ROWS = {
    "ResNet-50, batch 8": (resnet, [IMAGES], None),
    "The same from a `.cellc` file": "resnet.cellc",
    "The same from an ONNX file": "resnet.onnx",
    "A Transformer of 6 layers, 8 x 512 tokens": (encoder, ["f32[8,512,512]"], None),
    "Its Adam step, 8 x 128 tokens": (training_step, ["f32[8,128,512]"] * 2, None),
    "A Llama of 135M with a cache, in int8": (language_model, ["i32[1,2048]", "i32[]"], "int8"),
    "The same Llama from a `.cellc` file": "llama.cellc",
}


def write_files():
    cellc.compile(net := resnet(), IMAGES).save("resnet.cellc")
    cellc.export(net, Tensor(np.ones((8, 3, 224, 224), np.float32)), file_name="resnet", file_format="ONNX")
    cellc.compile(language_model(), "i32[1,2048]", "i32[]", weights="int8").save("llama.cellc")


def measure(row):
    """What a Cell's constructor needs only for a while is its author's business, so the peak counts from after it."""
    cellc.compile(nn.Dense(64, 64), "f32[64,64]")(np.ones((64, 64), np.float32))
    if isinstance(row, str) and row.endswith(".onnx"):
        importlib.import_module("cellc.frontend.files.onnx.reader")
    baseline = resident_mb()
    net = None if isinstance(row, str) else row[0]()
    reset_peak()
    program = cellc.load(row) if net is None else cellc.compile(net, *row[1], weights=row[2])
    total = sum(part.host for part in parts(program, {})) / 1e6
    inputs = example_inputs(program, [], {})
    for _ in range(2):
        program(*inputs)
    print(total, peak_mb() - baseline)


def main():
    print("| | Total, MB | Measured peak | With freed memory returned |\n|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:

        def run(name, **environment):
            command = [sys.executable, Path(__file__).resolve(), name]
            return map(float, subprocess.check_output(command, cwd=folder, env=os.environ | environment).split())

        run("files")
        for name in ROWS:
            run(name)
            (total, peak), (_, least) = run(name), run(name, MALLOC_MMAP_THRESHOLD_="131072")
            print(f"| {name} | {total:,.0f} | {peak:,.0f} | {least:,.0f} |", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:]:
        main()
    elif sys.argv[1] == "files":
        write_files()
    else:
        measure(ROWS[sys.argv[1]])
