"""`cellc predict`. For a program that this machine can run as it is, nothing here imports the compiler."""

import string
from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from ..backends.formats.atomic import replacing
from ..backends.program import Program
from .arrays import read_array, read_arrays
from .entries import load_entry
from .main import UsageError
from .paths import check_outputs


def main(options: Namespace) -> None:
    check_outputs(options.output, [".npy", ".npz"], [options.program, *options.arrays])
    if ".py:" in options.program.lower():
        raise UsageError("takes a .cellc or .mindir file. `cellc compile` makes one from a model's source.")
    program, paths = load_entry(options.program, options.target, options.entry), options.output
    together = len(paths) == 1 and paths[0].lower().endswith(".npz")
    written = sorted(program.model.written)
    if paths and not together and len(paths) not in (len(program.outputs), len(program.outputs) + len(written)):
        raise UsageError(f"the program has {len(program.outputs)} results: give -o once for each, or one .npz file.")
    results = program(*(arguments := _arguments(program, options.arrays)))
    # The input files stay as they are, so what the program wrote into its arguments follows its results.
    results = [*(results if isinstance(results, tuple) else [results]), *(arguments[number] for number in written)]
    for number, path in enumerate(paths):
        with replacing(path) as partial, partial.open("wb") as file:
            if together:
                np.savez(file, **{f"output{n}": result for n, result in enumerate(results)})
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
