"""Discrete Fourier transforms. A long one is cut into short ones, and each of those is a matrix product."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import primitives as prims
from ....ir.errors import ArgumentError, UnsupportedError
from ....ir.types import C64, C128, COMPLEX, F32, F64
from ...tensor import Tensor, apply, as_dtype, constant
from ..arguments import as_axis, as_ints, need_rank, need_shape, one_of, positive, require
from ..calling import Positive
from ..operator import operator
from ..shape.creation import ones, positions
from ..shape.shapes import concat, reshape, swapaxes
from ..shape.slices import flip, pad, padded
from .complex_numbers import conj, real, view_as_real

DIRECT = 32  # the longest transform that is always one product
LARGEST_PRIME = 2048


def _roots(rows: int, columns: int, n: int, like: Tensor) -> Tensor:
    powers = np.outer(np.arange(rows), np.arange(columns)) % n
    return constant(np.exp(-2j * np.pi * powers / n), like.dtype.numpy)


def _forward(x: Tensor) -> Tensor:
    """Along the last axis, by Cooley and Tukey's split of its length into two factors."""
    *batch, n = *x.shape[:-1], int(x.shape[-1])
    short = next(factor for factor in range(math.isqrt(n), 0, -1) if n % factor == 0)
    if n > DIRECT and short > 1:
        columns = _forward(swapaxes(reshape(x, (*batch, short, n // short)), -1, -2))
        rows = _forward(swapaxes(columns * _roots(n // short, short, n, x), -1, -2))
        return reshape(swapaxes(rows, -1, -2), x.shape)
    if n > LARGEST_PRIME:
        raise UnsupportedError(f"supports lengths whose prime factors are at most {LARGEST_PRIME}, but got {n}.")
    return reshape(reshape(x, (math.prod(batch), n)) @ _roots(n, n, n, x), x.shape)


def _fitted(x: Tensor, n: int) -> Tensor:
    return pad(x, (0, n - x.shape[-1]))


def _along(x: Tensor, axis: int, n: int | None, kind: str, norm: str) -> Tensor:
    """`kind` is the name of the transform along one axis."""
    x, is_inverse, mirrors = swapaxes(x, axis, -1), kind.startswith("i"), kind in ("irfft", "hfft")
    n = positive((2 * x.shape[-1] - 2 if mirrors else x.shape[-1]) if n is None else n, "length")
    if mirrors:
        x = _fitted(x, n // 2 + 1)
        x = concat([x, conj(flip(x[..., 1 : (n + 1) // 2], axis=-1))], axis=-1)
    y = conj(_forward(conj(_fitted(x, n)))) if is_inverse else _forward(_fitted(x, n))
    y = y * float(n) ** -(0.5 if norm == "ortho" else (norm == "backward") == is_inverse)
    return swapaxes(real(y) if mirrors else y[..., : n // 2 + 1] if kind in ("rfft", "ihfft") else y, axis, -1)


def transform(x: Tensor, kind: str, lengths: Any, axes: Any, norm: str | None) -> Tensor:
    """The last axis gets the transform `kind`, and the others a plain one in the same direction."""
    norm = one_of(norm or "backward", ("backward", "forward", "ortho"), "norm")
    sizes: Sequence[int | None] = () if lengths is None else as_ints(lengths, "lengths")
    chosen = [
        as_axis(x, each) for each in (range(-(len(sizes) or x.ndim), 0) if axes is None else as_ints(axes, "dim"))
    ]
    if not chosen or len(set(chosen)) != len(chosen) or len(sizes) not in (0, len(chosen)):
        raise ArgumentError(f"needs distinct axes and a length for each, but got {axes} and {lengths}.")
    x = real(x) if kind in ("rfft", "ihfft") else x
    x = as_dtype(x, x.dtype.numpy if x.dtype.numpy in COMPLEX else C128 if x.dtype.numpy == F64 else C64)
    kinds = ["ifft" if kind.startswith("i") else "fft"] * (len(chosen) - 1) + [kind]
    steps = list(zip(chosen, sizes or [None] * len(chosen), kinds, strict=True))
    for axis, n, each in steps if kind in ("irfft", "hfft") else steps[::-1]:
        x = _along(x, axis, None if n == -1 else n, each, norm)
    return x


def _define(kind: str) -> None:
    @operator(kind)
    def one_axis(input: Tensor, n: Any = None, dim: Any = -1, norm: Any = None) -> Tensor:
        return transform(input, kind, n, dim, norm)

    @operator(f"{kind}2")
    def two_axes(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: Any = None) -> Tensor:
        return transform(input, kind, s, dim, norm)

    @operator(f"{kind}n")
    def any_axes(input: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
        return transform(input, kind, s, dim, norm)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _define(_kind)


@operator("FFTWithSize")
def transform_last_axes(
    x: Tensor,
    *,
    signal_ndim: Positive,
    inverse: bool,
    real: bool,
    norm: str = "backward",
    onesided: bool = True,
    signal_sizes: Any = (),
) -> Tensor:
    kind = f"{'i' if inverse else ''}{'r' if real and onesided else ''}fft"
    y = transform(x, kind, (signal_sizes or None) if kind == "irfft" else None, range(-signal_ndim, 0), norm)
    return y.real() if real and inverse else y


@operator("STFT", dtypes=(F32, F64, *COMPLEX))
def transform_frames(
    x: Tensor,
    window: Tensor,
    *,
    n_fft: Positive,
    hop_length: Positive,
    win_length: Positive,
    normalized: bool,
    onesided: bool,
    return_complex: bool,
) -> Tensor:
    """The result is [frequency, frame]. A short window lies in the middle of a frame."""
    need_rank(x, 1, 2)
    need_shape(window, (win_length,), "a window")
    require(win_length <= n_fft <= x.shape[-1], f"an n_fft from {win_length} to {x.shape[-1]}, but got {n_fft}")
    places = positions(1 + (x.shape[-1] - n_fft) // hop_length, 0, 2) * hop_length + positions(n_fft, 1, 2)
    margin = n_fft - win_length
    frames = apply(prims.GATHER, x, places, axis=x.ndim - 1) * pad(window, (margin // 2, margin - margin // 2))
    require(not (onesided and frames.is_complex()), "a real signal and window with onesided=True")
    y = swapaxes(transform(frames, "rfft" if onesided else "fft", None, -1, "ortho" if normalized else None), -1, -2)
    return y if return_complex else view_as_real(y)


@operator("stft")
def stft(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "REFLECT",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    need_rank(x, 1, 2)
    win_length = n_fft if win_length is None else win_length
    window = ones(win_length) if window is None else window
    if center:
        mode = one_of(pad_mode, ("constant", "reflect", "symmetric"), "pad_mode")
        x = padded(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2,) * 2], mode)
    is_complex = x.is_complex() or window.is_complex()
    return transform_frames(
        x,
        window,
        n_fft=n_fft,
        hop_length=n_fft // 4 if hop_length is None else hop_length,
        win_length=win_length,
        normalized=normalized,
        onesided=not is_complex if onesided is None else onesided,
        return_complex=is_complex if return_complex is None else return_complex,
    )
