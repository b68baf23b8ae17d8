"""Reads `.npy` and `.npz` files."""

import zipfile
import zlib
from tokenize import TokenError

import numpy as np

from .main import UsageError


def read_arrays(path: str) -> dict[str, np.ndarray]:
    """By name; that of a `.npy` file's one array is empty."""
    try:
        with open(path, "rb") as file:
            content = np.load(file, allow_pickle=False)
            arrays = {"": content} if isinstance(content, np.ndarray) else dict(content)
    except (ValueError, EOFError, TokenError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        reason = "it holds no plain arrays" if "pickle" in str(error) else error
        raise UsageError(f"{path} is damaged, or no .npy or .npz file: {reason}.") from None
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def read_array(path: str) -> np.ndarray:
    if len(arrays := read_arrays(path)) != 1:
        raise UsageError(f"{path} should hold one array, but has {len(arrays)}.")
    return next(iter(arrays.values()))
