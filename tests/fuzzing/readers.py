"""Feeds damaged files to each reader. Each must give a result, or a cellc error that says where the fault is.

The caps on memory and time hold for this process. If it dies, the file that killed it is `mutant.*` under --out.
No machine code is made from a mutant or run: a graph that is accepted goes as far as the source of its kernels.
"""

import argparse
import faulthandler
import gc
import io
import json
import os
import random
import resource
import shutil
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each thread's buffer would count toward the cap

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from support.onnx_models import ATTENTION, CONTROL, IMAGES, model_from

import mindspore as ms
from cellc.backends import build
from cellc.backends.cpu.target import host
from cellc.backends.formats import container
from cellc.cli.arrays import read_arrays
from cellc.frontend.dtype import TYPES
from cellc.frontend.files import messages
from cellc.frontend.files.mindir import operators as mindir_operators
from cellc.frontend.files.onnx.graphs import ENTRIES
from cellc.ir.errors import CellcError, IRError
from cellc.ir.interpreter import interpret
from cellc.ir.parser import parse, thaw
from cellc.ir.primitives import LOOPS, MEASURE, regions
from cellc.ir.printer import to_file_text
from cellc.ir.sizes import resolved, symbols_in
from cellc.ir.types import type_of
from cellc.ir.verifier import verify
from cellc.passes.pipeline import run_passes
from mindspore import Tensor, nn, ops

from .mutations import mutate_bytes, mutate_json, mutate_message, mutate_text
from .tracing import case_for

MEMORY, SECONDS = 1 << 30, 5  # for the process, and of CPU time for one mutant
FIXTURES = Path(__file__).parents[1] / "fixtures"


# The files that are mutated


def ir_samples(folder, count):
    """Random programs, as they are traced and after the last pass."""
    yield (FIXTURES / "version1.ir").read_bytes()
    for seed in range(1 + count // 100):
        if len(graph := case_for(seed)[1].graph()) < 60:
            yield to_file_text(graph, constants=True).encode()
            run_passes(graph, build.passes_for(host()))
            yield to_file_text(graph, constants=True).encode()


def program_samples(folder, count):
    """Some that are compiled again, and the same with machine code that is taken."""
    for fixture in (FIXTURES / "format1.cellc", FIXTURES / "format3.cellc"):
        yield fixture.read_bytes()
        with warnings.catch_warnings(action="ignore"):
            ms.load(fixture).save(folder / "sample.cellc")
        yield (folder / "sample.cellc").read_bytes()


def checkpoint_samples(format):
    def samples(folder, count):
        entries = {str(type): Tensor(np.ones((2, 1), dtype)) for dtype, type in TYPES.items() if dtype.itemsize < 16}
        extra = {"epoch": 3} | ({"note": "naïve"} if format == "ckpt" else {})
        for crc_check in (False, True):
            ms.save_checkpoint(entries, path := folder / f"sample.{format}", append_dict=extra, crc_check=crc_check)
            yield path.read_bytes()

    return samples


def mindir_samples(folder, count):
    def indexing(x):
        picked = ops.gather(ops.tile(x, (2, 1, 1, 1)), Tensor([1, 0]), 0)[:, ::2].swapaxes(1, 2)
        return ops.concat([picked, picked], 1).sum(0), ops.pad(x, (1, 2)).astype(ms.int32) // 2 > 0

    layers = nn.Conv2d(3, 2, 3), nn.MaxPool2d(2, 2), nn.AvgPool2d(2), nn.Flatten(), nn.Dense(2, 3), nn.Softmax()
    for net in (nn.SequentialCell(*layers), indexing):
        ms.export(net, ops.ones((1, 3, 4, 4)), file_name=(path := folder / "sample.mindir"), file_format="MINDIR")
        yield path.read_bytes()


def onnx_samples(folder, count):
    ones = partial(np.ones, dtype=np.float32)
    yield model_from(ATTENTION, w=ones((32, 32))).SerializeToString()
    yield model_from(IMAGES, filters=ones((3, 2, 3, 2))).SerializeToString()
    yield model_from(CONTROL).SerializeToString()


def array_samples(folder, count):
    arrays = np.ones((2, 3), ">f4", order="F"), np.ones(3, bool)
    for save, some in ((np.save, arrays[:1]), (np.savez, arrays), (np.savez_compressed, arrays)):
        save(file := io.BytesIO(), *some)
        yield file.getvalue()


# Mutations that know a format, so that they get past its checksum and its lengths


def mutate_ir(rng, content):
    return mutate_text(rng, content.decode()).encode()


def mutate_program(rng, content):
    header, start = container.unpack(io.BytesIO(content), "A sample")
    (blocks := container.Blocks()).add(content[start:])
    if (key := rng.choice(["graph", "executable", None, None])) is None:
        mutate_json(rng, header)
    else:
        entry = rng.choice(header.get("entries", [header]))
        block = content[start + entry[key]["offset"] :][: entry[key]["shape"][0]]
        entry[key] = blocks.add(mutate_ir(rng, block) if key == "graph" else mutate_bytes(rng, block))
    return b"".join(container.pack(header, blocks, content[len(container.MAGIC)]))


def _mutated_json(rng, text):
    mutate_json(rng, root := json.loads(text))
    return json.dumps(root).encode()


def mutate_safetensors(rng, content):
    end = 8 + int.from_bytes(content[:8], "little")
    header = _mutated_json(rng, content[8:end])
    return len(header).to_bytes(8, "little") + header + content[end:]


def message_mutator(kind, words):
    def mutate(rng, content):
        try:
            message = kind.FromString(content)
        except DecodeError:  # as with a checksum after it
            return mutate_bytes(rng, content)
        mutate_message(rng, message, words)
        return message.SerializeToString()

    return mutate


# Reading


def read_ir(path):
    try:
        graph = parse(path.read_bytes().decode(errors="replace"))
    except IRError as error:
        assert error.message.startswith("line "), "the error has no place"
        raise
    verify(graph)
    text = to_file_text(graph, constants=True)
    with _never_refused():
        assert to_file_text(parse(text), constants=True) == text, "it prints as another graph"
    _interpret_if_small(graph)
    _write_kernels(graph)


@contextmanager
def _never_refused():
    try:
        yield
    except CellcError as error:
        raise AssertionError(f"what was accepted is refused later: {error}") from error


def _interpret_if_small(graph):
    """Kernels rely on the types that the rules give, so those must be the arrays' own."""
    nodes = [node for region in regions(graph) for node in region]
    if any(node.prim in (*LOOPS, MEASURE) for node in nodes):  # which may rightly take any time or room
        return
    sizes = dict.fromkeys(symbols_in([value.shape for value in graph.inputs]), 3)
    nodes += [inner for node in nodes for body in node.bodies() for inner in body]
    if all(0 <= size < 200 for node in nodes for each in node.results for size in resolved(each.shape, sizes)):
        with suppress(CellcError):
            results = interpret(graph, [np.ones(resolved(each.shape, sizes), each.dtype) for each in graph.inputs])
            assert list(map(type_of, results)) == [resolved(each.type, sizes) for each in graph.outputs]


def _write_kernels(graph):
    run_passes(graph, build.passes_for(host()))
    build.write_kernels(graph, host())


def _without_machine_code(graph, *_):
    _write_kernels(graph)
    return mock.Mock(target=host(), steps=(), inputs=())


@contextmanager
def _naming(path):
    try:
        yield
    except CellcError as error:
        assert path.name in str(error), "the error does not name the file"
        raise


def read_program(path):
    with _naming(path), mock.patch.object(build, "make_executable", _without_machine_code):
        repr(ms.load(path))


def read_checkpoint(path):
    with _naming(path):
        repr(ms.load_checkpoint(path))


def read_network(path):
    with _naming(path):
        frozen = ms.load(path).model.graph
    with _never_refused():
        verify(thaw(frozen))


def read_array_file(path):
    with _naming(path):
        read_arrays(str(path))


class Format(NamedTuple):
    samples: Callable
    mutate: Callable
    read: Callable


_OPERATORS = sorted(filter(mindir_operators.is_supported, {*dir(ops), *mindir_operators.OWN}))
_TENSOR_TYPES = [*map(str, TYPES.values()), "str", "Int4"]
FORMATS = {
    "ir": Format(ir_samples, mutate_ir, read_ir),
    "cellc": Format(program_samples, mutate_program, read_program),
    "ckpt": Format(checkpoint_samples("ckpt"), message_mutator(messages.Checkpoint, _TENSOR_TYPES), read_checkpoint),
    "safetensors": Format(checkpoint_samples("safetensors"), mutate_safetensors, read_checkpoint),
    "mindir": Format(mindir_samples, message_mutator(messages.Model, _OPERATORS), read_network),
    "onnx": Format(onnx_samples, message_mutator(onnx.ModelProto, sorted(name for _, name in ENTRIES)), read_network),
    "npz": Format(array_samples, mutate_bytes, read_array_file),
}


class OutOfTime(BaseException):
    """No reader's `except` takes it."""


def _interrupt(*_):
    raise OutOfTime


def outcome(read, path, seconds=SECONDS):
    """The word "read" or "refused", or else the traceback of a fault."""
    signal.signal(signal.SIGPROF, _interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", ".* is compiled again")
            read(path)
    except CellcError:
        return "refused"
    except (Exception, OutOfTime):
        return traceback.format_exc(-3)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def mutant(rng, format, samples):
    content = rng.choice(samples)
    if rng.random() < 0.15:
        return mutate_bytes(rng, content)
    content = format.mutate(rng, content)
    return mutate_bytes(rng, content) if rng.random() < 0.05 else content


def fuzz(name, seeds, folder, more_samples):
    """Prints a line of counts, and each kind of fault once. Returns the number of faults."""
    format, counts, kinds, slowest = FORMATS[name], Counter(), set(), 0.0
    began = time.process_time()
    samples, path = [*format.samples(folder, len(seeds)), *more_samples], folder / f"mutant.{name}"
    for seed in seeds:
        faulthandler.dump_traceback_later(60 * SECONDS, exit=True)  # a signal's handler waits for C code to return
        path.unlink(missing_ok=True)  # the last one may still be mapped
        path.write_bytes(mutant(random.Random(f"{name} {seed}"), format, samples))
        start = time.process_time()
        if (result := outcome(format.read, path)) not in ("read", "refused"):
            if (kind := tuple(line for line in result.splitlines() if line.startswith("  File"))) not in kinds:
                kinds.add(kind)
                print(shutil.copy(path, folder / f"{seed}.{name}"), result[-2000:], sep="\n", flush=True)
            result = "faults"
        counts[result] += 1
        slowest = max(slowest, time.process_time() - start)
    tally = ", ".join(f"{counts[key]:,} {key}" for key in ("read", "refused", "faults"))
    times = f"{time.process_time() - began:.0f} s, and at most {slowest:.2f} s for one"
    print(f"{name}: {len(seeds):,} mutants of {len(samples)} files: {tally}; {times}", flush=True)
    return counts["faults"]


def main():
    parser = argparse.ArgumentParser("python -m fuzzing.readers", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="more files to mutate, each as its suffix says")
    parser.add_argument("--count", type=int, default=5000, help="mutants of each format (default: %(default)s)")
    parser.add_argument("--first", type=int, default=0, help="the first mutant's seed")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"), help="for faults (default: %(default)s)")
    options = parser.parse_args()
    if unknown := [file for file in options.files if file.suffix[1:] not in options.formats]:
        parser.error(f"{unknown[0]} is of none of these formats")
    options.out.mkdir(parents=True, exist_ok=True)
    faulthandler.enable()
    gc.set_threshold(100_000)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    seeds, faults = range(options.first, options.first + options.count), 0
    for name in options.formats:
        more = [file.read_bytes() for file in options.files if file.suffix == f".{name}"]
        faults += fuzz(name, seeds, options.out, more)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
