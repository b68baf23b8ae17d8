"""Checks compiled kernels against NumPy on a tensor of more than 2^32 elements. It needs about 14 GB."""

import argparse
import time

import numpy as np

import cellc
from mindspore import Tensor, ops

ROWS, COLUMNS = 70_001, 65_539
FAR_ROWS = np.array([0, 2**31 // COLUMNS, 2**31 // COLUMNS + 1, 2**32 // COLUMNS, 2**32 // COLUMNS + 1, -1], np.int32)


def huge():
    """Zeros, which take no memory until they are written, and rows of noise on both sides of 2^31 and 2^32."""
    x = np.zeros((ROWS, COLUMNS), np.uint8)
    x[FAR_ROWS] = np.random.default_rng(0).integers(1, 200, (len(FAR_ROWS), COLUMNS))
    x[-1, -5] = 255
    return x


def _flat(x):
    return x.reshape(-1) if isinstance(x, Tensor) else x.flat  # NumPy would copy it all


def _highest(x, axis):
    return x.amax(axis) if isinstance(x, Tensor) else x.max(axis)


def _scattered(x):
    x = x.copy()
    x[Tensor(FAR_ROWS[::-1].copy()) if isinstance(x, Tensor) else FAR_ROWS[::-1]] = x[:6] + 1
    return x


# Each function takes a Tensor or an array. These touch little of it.
GLANCES = {
    "slice": lambda x: x.reshape(-1)[2**32 - 50 : 2**32 + 50] + x.reshape(-1)[2**31 + 50 : 2**31 - 50 : -1],
    "long stride": lambda x: x.reshape(-1)[:: -(2**31 // 7)] + 1,
    "column": lambda x: x.T[-5, FAR_ROWS[1] :: FAR_ROWS[3] - FAR_ROWS[1]] + x[-1:, 7],
    "quotient of an index": lambda x: _flat(x.T)[-3 * ROWS - 1 :: ROWS // 3] + 1,
    "gather": lambda x: ops.gather(x, Tensor(FAR_ROWS % ROWS), 0) if isinstance(x, Tensor) else x[FAR_ROWS],
}
WHOLE = {
    "elementwise": lambda x: x * 3 + 1,
    "reverse": lambda x: x[::-1, ::-1],
    "transpose": lambda x: x.T,
    "maximum of each row": lambda x: _highest(x, 1),
    "maximum of each column": lambda x: _highest(x, 0),
    "argmax of all": lambda x: x.reshape(-1).argmax(),
    "scatter": _scattered,
}


def agrees(function, x, target="cpu"):
    actual, expected = np.atleast_1d(cellc.compile(function, x, target=target)(x), function(x))
    blocks = (slice(start, start + 1024) for start in range(0, len(expected), 1024))
    return actual.shape == expected.shape and all(np.array_equal(actual[each], expected[each]) for each in blocks)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--glances", action="store_true", help="leave out what reads every element")
    options, x, wrong = parser.parse_args(), huge(), 0
    for name, function in (GLANCES if options.glances else GLANCES | WHOLE).items():
        start, is_right = time.perf_counter(), agrees(function, x, options.target)
        print(f"{name:25} {'agrees' if is_right else 'IS WRONG'}  ({time.perf_counter() - start:.0f} s)", flush=True)
        wrong += not is_right
    return wrong


if __name__ == "__main__":
    raise SystemExit(main())
