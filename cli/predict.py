"""`cellc predict`. For a program that this machine can run as it is, nothing here imports the compiler."""

from argparse import Namespace
from collections.abc import Sequence

import numpy as np

from ..backends.formats.atomic import replacing
from ..backends.program import Program
from ..loading import load
from .arrays import read_array, read_arrays
from .main import UsageError
from .paths import check_outputs


def main(options: Namespace) -> None:
    check_outputs(options.output, [".npy", ".npz"], [options.program, *options.arrays])
    if ".py:" in options.program.lower():
        raise UsageError("takes a .cellc or .mindir file. `cellc compile` makes one from a model's source.")
    program, paths = load(options.program, target=options.target), options.output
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
    """A `.npz` file's arrays go by their names or, if none is an input's, in their order."""
    if len(paths) != 1 or not paths[0].lower().endswith(".npz"):
        return list(map(read_array, paths))
    arrays = read_arrays(paths[0])
    if (missing := program.inputs.keys() - arrays.keys()) and len(missing) < len(program.inputs):
        raise UsageError(f"{paths[0]} names some of the inputs, but not {min(missing)!r}. It has {', '.join(arrays)}.")
    return [arrays[name] for name in (arrays if missing else program.inputs)]
