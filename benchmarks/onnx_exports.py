"""Times cellc's ONNX exports of the race's models against PyTorch's, both in ONNX Runtime. The two take turns.

Each model is exported once, with variable sizes. The results are compared.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import data
import numpy as np
import onnx_models
import onnxruntime
from onnx_models import EXPORTED, in_turns, inputs_for


def prepare(name, folder, options):
    """Returns the paths of cellc's export and of PyTorch's, and makes those that are missing."""
    ours, theirs = folder / f"{name}.cellc.onnx", folder / f"{name}.{options.exporter}.onnx"
    if not theirs.exists():
        command = [options.peers, onnx_models.__file__, name, f"--exporter={options.exporter}", f"--export={theirs}"]
        subprocess.run(command, check=True, capture_output=True)
    if not ours.exists():
        import cells

        import mindspore as ms

        (inputs, weights), (axes, _) = data.make(name), EXPORTED[name]
        net, names = getattr(cells, name.capitalize())(weights), [f"x{number}" for number in range(len(inputs))]
        sizes = {each: {axis: f"size{axis}" for axis in axes} for each in names}
        ms.onnx.export(net.set_train(False), *inputs, file_name=ours, input_names=names, dynamic_axes=sizes)
    return ours, theirs


def measure(name, paths, rounds):
    sessions = list(map(onnxruntime.InferenceSession, paths))
    for sizes in EXPORTED[name][1]:
        feed = {f"x{number}": x for number, x in enumerate(inputs_for(name, sizes))}
        calls = [partial(each.run, None, feed) for each in sessions]
        error = np.linalg.norm(calls[0]()[0] - (expected := calls[1]()[0])) / np.linalg.norm(expected)
        assert error < 1e-4, f"{name} is off by {error}"
        ours, theirs = in_turns(calls, rounds)
        print(f"{name:<12}{'x'.join(map(str, sizes)):<8}{ours:9.2f}{theirs:9.2f}{ours / theirs:8.2f}x", flush=True)
        yield ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXPORTED))
    parser.add_argument("--peers", metavar="PYTHON", required=True, help="one that has torch, onnx and onnxscript")
    parser.add_argument("--exporter", choices=["dynamo", "torchscript"], default="dynamo")
    parser.add_argument("--rounds", type=int, default=7, help="0 only exports")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the models, to use again")
    options, ratios = parser.parse_args(), []
    print(f"{'ms':<20}{'cellc':>9}{'PyTorch':>9}{'ratio':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name in options.names:
            paths = prepare(name, folder, options)
            ratios += measure(name, paths, options.rounds) if options.rounds else []
    if ratios:
        print(
            f"cellc's exports take {geometric_mean(ratios):.2f}x the time by geometric mean, {max(ratios):.2f}x at most"
        )


if __name__ == "__main__":
    main()
