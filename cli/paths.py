"""Keeps a slip in a command from replacing a file that the user needs."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from .main import UsageError

_KNOWN = {".cellc", ".ckpt", ".csv", ".ir", ".json", ".mindir", ".npy", ".npz", ".onnx", ".py", ".safetensors", ".txt"}
_KNOWN |= {".a", ".c", ".cpp", ".h", ".o", ".so"}


def check_outputs(outputs: Sequence[str], suffixes: Sequence[str], inputs: Iterable[str | None] = ()) -> None:
    taken = [Path(path).resolve() for path in inputs if path]
    for output in outputs:
        if output.endswith(("/", os.sep)) or os.path.isdir(output):
            raise UsageError(f"writes a {' or '.join(suffixes)} file, but {output} names a folder.")
        if (suffix := Path(output).suffix.lower()) in _KNOWN.difference(suffixes):
            raise UsageError(f"writes a {' or '.join(suffixes)} file, so {output} should not end in {suffix}.")
        if (path := Path(output).resolve()) in taken:
            raise UsageError(f"will not write {output}: the command reads that file, or writes it already.")
        taken.append(path)
