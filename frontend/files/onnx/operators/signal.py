"""Fourier transforms. ONNX holds a complex number's two parts along a last axis."""

from typing import Any

import numpy as np

from .....ir import primitives as prims
from ....ops.arguments import as_axis, need_rank, positive, require
from ....ops.math.complex_numbers import view_as_complex, view_as_real
from ....ops.math.fourier import transform
from ....ops.shape.creation import positions
from ....ops.shape.shapes import expand_dims
from ....tensor import Tensor, apply, constant
from ..known import number
from ..stored import dtype_of
from ..table import entry

LONGEST = 1 << 22  # of a transform, whose factors are constants that are computed while it is traced


def _numbers(x: Tensor) -> Tensor:
    require(x.ndim > 1 and x.shape[-1] in (1, 2), f"a last axis of size 1 or 2, but got {x.ir_type}")
    return x[..., 0] if x.shape[-1] == 1 else view_as_complex(x)


def _transformed(x: Tensor, length: Any, axis: int, inverse: int, onesided: int) -> Tensor:
    require(axis < x.ndim - 1, "an axis other than the last")
    require(bool(inverse) or not onesided or x.shape[-1] == 1, "real numbers for a one-sided transform")
    require(int(x.shape[axis] if length is None else length) <= LONGEST, f"a length of at most {LONGEST:,}")
    kind = ("i" if inverse else "") + ("rfft" if onesided else "fft")
    result = transform(_numbers(x), kind, length, axis, None)
    return expand_dims(result, -1) if kind == "irfft" else view_as_real(result)


@entry("DFT", wide=True)
def fourier(x: Tensor, length: Any = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, opset: int) -> Any:
    along = as_axis(x, (1 if opset < 20 else -2) if axis is None else number(axis))
    return _transformed(x, None if length is None else number(length), along, inverse, onesided)


@entry("STFT", wide=True)
def short_time_fourier(
    signal: Tensor, step: Tensor, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Any:
    signal = expand_dims(signal, 2) if signal.ndim == 2 else signal  # as PyTorch writes it
    need_rank(signal, 3)
    hop = positive(number(step), "frame_step")
    size = number(length) if length is not None else signal.shape[1] if window is None else window.shape[0]
    require(0 < size <= signal.shape[1], f"frames that fit in {signal.ir_type}, but got a length of {size}")
    places = positions((signal.shape[1] - size) // hop + 1, 0, 2) * hop + positions(size, 1, 2)
    frames = apply(prims.GATHER, signal, places, axis=1)
    return _transformed(frames if window is None else frames * expand_dims(window, 1), None, 2, 0, onesided)


@entry("MelWeightMatrix")
def mel_weights(
    bands: Tensor, length: Tensor, rate: Tensor, low: Tensor, high: Tensor, *, output_datatype: int = 1
) -> Any:
    """A triangle for each band, whose corners lie on whole bins."""
    count, size = positive(number(bands), "num_mel_bins"), positive(number(length), "dft_length")
    require(count * size <= LONGEST, f"at most {LONGEST:,} bands times bins")
    lowest, highest = (2595 * np.log10(1 + number(each) / 700) for each in (low, high))
    mels = lowest + np.arange(count + 2) * (highest - lowest) / (count + 2)
    edges, bins = (size + 1) * 700 * (10 ** (mels / 2595) - 1) // number(rate), np.arange(size // 2 + 1)[:, None]
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (bins - left) / np.maximum(centre - left, 1), (right - bins) / np.maximum(right - centre, 1)
    weights = np.where(bins == centre, 1, np.where(bins < centre, rising, falling)).clip(0)
    return constant(weights, dtype_of(output_datatype))
