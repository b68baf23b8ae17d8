"""Times ONNX models in cellc against ONNX Runtime, and against the same models written as Cells.

The models are the race's, as PyTorch exports them with a variable size, and all-MiniLM-L6-v2 as Hugging Face has it.
cellc compiles each once, for all sizes. Every result is compared with ONNX Runtime's. The entrants take turns.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import data
import numpy as np

# The axes of each model's inputs that vary, and the sizes at which it is timed.
EXPORTED = {
    "mlp": ((0,), [(1,), (64,), (200,)]),
    "encoder": ((0,), [(7,), (50,), (128,)]),
    "resnet18": ((0,), [(1,), (4,)]),
    "mobilenet": ((0,), [(1,), (4,)]),
    "vit": ((0,), [(1,), (4,)]),
    "resnet50": ((0,), [(1,), (8,)]),
    "minilm": ((0, 1), [(1, 16), (4, 64), (2, 200)]),
    "causal": ((1,), [(500,), (4096,)]),
    "lstm": ((1,), [(1,), (16,)]),  # the newer exporter fixes the length
    "unet": ((0,), [(1,), (2,)]),
    "convnext": ((0,), [(1,), (4,)]),
    "resnext": ((0,), [(1,), (4,)]),
}
PUBLISHED = {"xenova": "onnx/model.onnx", "xenova_quantized": "onnx/model_quantized.onnx"}
TURN, PAUSE = 0.1, 0.03  # seconds. In a pause, the threads of the last entrant stop spinning


def export(name, path, exporter):
    """This runs in the peers' Python."""
    import peers
    import torch

    (inputs, weights), (axes, _) = data.make(name), EXPORTED[name]
    names, net = [f"x{number}" for number in range(len(inputs))], peers.torch_module(name, weights)
    args = tuple(torch.from_numpy(np.concatenate([x, x]) if len(x) == 1 and 0 in axes else x) for x in inputs)
    if exporter == "dynamo":
        sizes = {"dynamic_shapes": (tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _ in args),)}
    else:
        sizes = {"dynamic_axes": {each: {axis: f"size{axis}" for axis in axes} for each in names}}
    torch.onnx.export(net, args, path, input_names=names, dynamo=exporter == "dynamo", verbose=False, **sizes)


def inputs_for(name, sizes):
    rng = np.random.default_rng(0)
    if name == "minilm" or name in PUBLISHED:
        tokens, mask = (
            rng.integers(1000, 30000, sizes),
            np.arange(sizes[1]) < rng.integers(8, sizes[1] + 1, sizes[:1])[:, None],
        )
        race = [tokens.astype(np.int32), mask.astype(np.float32)]
        return race if name == "minilm" else [tokens, mask.astype(np.int64), np.zeros_like(tokens)]
    given = dict(zip(EXPORTED[name][0], sizes, strict=True))
    shapes = [[given.get(axis, size) for axis, size in enumerate(x.shape)] for x in data.make(name)[0]]
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def prepare(name, folder, options):
    """Returns the paths of the model, of its Program and of the Cells' Program, and makes those that are missing."""
    import cellc

    own = "minilm" if name in PUBLISHED else name
    model, written = folder / f"{name}.{options.exporter}.onnx", folder / f"{own}.cells.cellc"
    if name in PUBLISHED:
        from huggingface_hub import hf_hub_download

        model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", PUBLISHED[name]))
    elif not model.exists():
        command = [options.peers, __file__, name, f"--exporter={options.exporter}", f"--export={model}"]
        subprocess.run(command, check=True, capture_output=True)
    if not (read := folder / f"{name}.{options.exporter}.cellc").exists():
        cellc.load(model).save(read)
    if not written.exists():
        import cells

        from cellc.ir.types import short_name

        (inputs, weights), (axes, _) = data.make(own), EXPORTED[own]
        shapes = [[f"size{axis}" if axis in axes else str(size) for axis, size in enumerate(x.shape)] for x in inputs]
        types = [f"{short_name(x.dtype)}[{','.join(shape)}]" for x, shape in zip(inputs, shapes, strict=True)]
        cellc.compile(getattr(cells, own.capitalize())(weights).set_train(False), *types).save(written)
    return model, read, written


def in_turns(calls, rounds):
    """The median time of each, in ms."""
    times = [[] for _ in calls]
    for _ in range(rounds):
        for call, spent in zip(calls, times, strict=True):
            time.sleep(PAUSE)
            call()
            end = time.perf_counter() + TURN
            while (start := time.perf_counter()) < end:
                call()
                spent.append(time.perf_counter() - start)
    return [1e3 * median(spent) for spent in times]


def measure(name, paths, rounds):
    import onnxruntime

    import cellc

    own = "minilm" if name in PUBLISHED else name
    session, read, written = onnxruntime.InferenceSession(paths[0]), *map(cellc.load, paths[1:])
    for sizes in EXPORTED[own][1]:
        feed = dict(zip(read.inputs, inputs_for(name, sizes), strict=True))
        calls = partial(read, **feed), partial(session.run, None, feed), partial(written, *inputs_for(own, sizes))
        error = np.linalg.norm(calls[0]() - (expected := calls[1]()[0])) / np.linalg.norm(expected)
        # A last bit may round an activation to another byte, and later layers make more of that: ONNX Runtime's
        # own results move by 0.1 when its optimizations are turned off.
        assert error < (0.15 if "quantized" in name else 1e-4), f"{name} is off by {error}"
        ours, theirs, as_cells = in_turns(calls, rounds)
        times = f"{ours:9.2f}{theirs:9.2f}{as_cells:9.2f}{theirs / ours:8.2f}x{ours / as_cells:8.2f}x"
        print(f"{name:<18}{'x'.join(map(str, sizes)):<8}{times}{error:10.0e}", flush=True)
        yield theirs / ours, ours / as_cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*PUBLISHED, *EXPORTED])
    parser.add_argument("--peers", metavar="PYTHON", help="one that has torch, onnx and onnxscript")
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], default="dynamo")
    parser.add_argument("--rounds", type=int, default=7, help="0 only exports and compiles")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the models and their Programs, to use again")
    parser.add_argument("--export", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.export:
        return export(*options.names, options.export, options.exporter)
    if not options.peers and set(options.names) - set(PUBLISHED):
        parser.error("needs --peers to export the race's models")
    print(f"{'ms':<26}{'cellc':>9}{'ORT':>9}{'Cells':>9}{'lead':>9}{'/ Cells':>9}{'error':>10}")
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.names:
            paths = prepare(name, folder, options)
            found = list(measure(name, paths, options.rounds)) if options.rounds else []
            ratios += [] if "quantized" in name else found
    if ratios:
        lead, cost = (geometric_mean(each) for each in zip(*ratios, strict=True))
        print(f"In float32, by geometric means: {lead:.2f}x ONNX Runtime's speed, and {cost:.2f}x the Cells' time")


if __name__ == "__main__":
    main()
