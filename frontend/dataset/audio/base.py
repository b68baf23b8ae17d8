"""What the audio transforms have in common: their types, and time as the last axis."""

from typing import Any

import numpy as np

from ..transforms.base import DataError, Transform


class AudioTransform(Transform):
    """Computes in float64. The result is float32, unless the input is float64."""

    axes: tuple[str, ...] = ("time",)  # the input's last axes

    def run(self, values: np.ndarray) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        if values.dtype.kind not in "biuf":
            raise DataError(f"needs real numbers, but got an array of {values.dtype.name}.")
        if values.ndim < len(self.axes) or not values.size or (self.axes[-1] == "2" and values.shape[-1] != 2):
            raise DataError(f"needs the shape (..., {', '.join(self.axes)}), but got {values.shape}.")
        dtype = np.float64 if values.dtype == np.float64 else np.float32
        result = self.apply(values.astype(np.float64))
        if isinstance(result, tuple):
            return tuple(each.astype(dtype) for each in result)
        return result.astype(dtype if result.dtype.kind == "f" else result.dtype, order="C")


def padded(values: np.ndarray, before: int, after: int, mode: Any = "constant") -> np.ndarray:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)], mode)


def as_complex(pairs: np.ndarray) -> np.ndarray:
    return pairs[..., 0] + 1j * pairs[..., 1]


def as_pairs(numbers: np.ndarray) -> np.ndarray:
    return np.stack([np.real(numbers), np.imag(numbers)], -1)
