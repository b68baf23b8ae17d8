"""Discrete Fourier transforms. A long one is cut into short ones, and each of those is a matrix product."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.errors import ArgumentError, UnsupportedError
from ....ir.types import C64, C128, COMPLEX, F64
from ...tensor import Tensor, as_dtype, constant
from ..arguments import as_axis, as_ints, one_of, positive
from ..operator import operator
from ..shape.shapes import concat, reshape, swapaxes
from ..shape.slices import flip, pad
from .complex_numbers import conj, real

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


def _transform(x: Tensor, kind: str, lengths: Any, axes: Any, norm: str | None) -> Tensor:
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
        return _transform(input, kind, n, dim, norm)

    @operator(f"{kind}2")
    def two_axes(input: Tensor, s: Any = None, dim: Any = (-2, -1), norm: Any = None) -> Tensor:
        return _transform(input, kind, s, dim, norm)

    @operator(f"{kind}n")
    def any_axes(input: Tensor, s: Any = None, dim: Any = None, norm: Any = None) -> Tensor:
        return _transform(input, kind, s, dim, norm)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    _define(_kind)
