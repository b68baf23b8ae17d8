"""`cellc predict`. For a program that this machine can run as it is, nothing here imports the compiler."""

import string
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ..backends.formats.atomic import replacing
from ..backends.program import Program
from ..backends.runtime.signature import join, split
from .arrays import read_array, read_arrays, write_arrays
from .entries import load_entry
from .main import UsageError
from .paths import check_outputs


def main(options: Namespace) -> None:
    check_outputs(options.output, [".npy", ".npz"], [options.program, *options.arrays])
    if ".py:" in options.program.lower():
        raise UsageError("takes a .cellc, .onnx or .mindir file. `cellc compile` makes one from a model's source.")
    program, paths = load_entry(options.program, options.target, options.entry), options.output
    together = len(paths) == 1 and paths[0].lower().endswith(".npz")
    written = sorted(program.model.written)
    if paths and not together and len(paths) not in (len(program.outputs), len(program.outputs) + len(written)):
        raise UsageError(f"the program has {len(program.outputs)} results: give -o once for each, or one .npz file.")
    arguments, signature = _arguments(program, options.arrays), program.signature
    if len(arguments) != len(program.inputs):
        program.check(arguments)  # it says which are needed
    results = split(program(**join(signature.arguments, arguments)))[1]
    # The input files stay as they are, so what the program wrote into its arguments follows its results.
    results += [arguments[number] for number in written]
    names = signature.result_names()
    names += [f"output{number}" for number in range(len(names), len(results))]
    if together and (twice := [name for name, count in Counter(names).items() if count > 1]):
        raise UsageError(f"two results have the name {twice[0]!r}: give -o once for each result.")
    for number, path in enumerate(paths):
        with replacing(path) as partial, partial.open("wb") as file:
            if together:
                write_arrays(file, dict(zip(names, results, strict=True)))
            else:
                np.save(file, results[number])
    for result in () if paths else results:
        print(result)


def _arguments(program: Program, paths: Sequence[str]) -> list[np.ndarray]:
    """A `.npz` file's arrays go by the inputs' names, or by their numbers: `np.savez` calls them arr_0, arr_1."""
    if len(paths) != 1 or not paths[0].lower().endswith(".npz"):
        return list(map(read_array, paths))
    arrays = read_arrays(paths[0])
    if not (missing := [name for name in program.inputs if name not in arrays]):
        return [arrays[name] for name in program.inputs]
    stems = {name.rstrip(string.digits) for name in arrays}
    if len(missing) == len(program.inputs) and len(stems) == 1:
        return [arrays[name] for name in sorted(arrays, key=lambda name: (len(name), name))]
    problem = f"{paths[0]} has the arrays {', '.join(arrays)}, but not {missing[0]!r}"
    raise UsageError(f"{problem}. Name them {', '.join(program.inputs)}, or number them as np.savez does.")
