"""Recursive filters. The biquads have the usual designs, by the bilinear transform."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....ir.errors import ArgumentError
from ..transforms import arguments
from .base import AudioTransform, padded

_BLOCK = 64  # samples whose recursion is solved by one product

# The zeros and poles of the RIAA playback curve, by sample rate.
_RIAA = {
    44100: ((-0.2014898, 0.9233820), (0.7083149, 0.9924091)),
    48000: ((-0.1766069, 0.9321590), (0.7396325, 0.9931330)),
    88200: ((-0.1168735, 0.9648312), (0.8590646, 0.9964002)),
    96000: ((-0.1141486, 0.9676817), (0.8699137, 0.9966946)),
}


class LFilter(AudioTransform):
    """Applies the difference equation whose outputs have the weights `a_coeffs`, and whose inputs `b_coeffs`."""

    def __init__(self, a_coeffs: Sequence[float], b_coeffs: Sequence[float], clamp: bool = True) -> None:
        a = np.array([arguments.number("a_coeffs", each) for each in arguments.sequence("a_coeffs", a_coeffs)])
        b = np.array([arguments.number("b_coeffs", each) for each in arguments.sequence("b_coeffs", b_coeffs, len(a))])
        if not a[:1].any():
            raise ArgumentError("needs a first coefficient of the outputs that is not zero.")
        self.order, self.taps, self.clamp = len(a) - 1, b[::-1] / a[0], clamp
        # Each row weighs the outputs before a block, and then the block's own inputs.
        rows = np.eye(self.order + _BLOCK)
        for number in range(_BLOCK):
            rows[self.order + number] -= a[:0:-1] / a[0] @ rows[number : self.order + number]
        self.response = rows[self.order :].T

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        result = self.filtered(waveform)
        return result.clip(-1, 1) if self.clamp else result

    def filtered(self, waveform: np.ndarray) -> np.ndarray:
        order, length = self.order, waveform.shape[-1]
        inputs = sliding_window_view(padded(waveform, order, 0), order + 1, -1) @ self.taps
        values = padded(inputs, order, -length % _BLOCK)
        for start in range(order, order + length, _BLOCK):
            values[..., start : start + _BLOCK] = values[..., start - order : start + _BLOCK] @ self.response
        return values[..., order : order + length]


class Filtfilt(LFilter):
    """Filters forwards and then backwards, which leaves no delay."""

    def filtered(self, waveform: np.ndarray) -> np.ndarray:
        return super().filtered(super().filtered(waveform)[..., ::-1])[..., ::-1]


class Biquad(LFilter):
    """A filter of the second order."""

    def __init__(self, b0: float, b1: float, b2: float, a0: float, a1: float, a2: float) -> None:
        super().__init__((a0, a1, a2), (b0, b1, b2))


def _design(sample_rate: int, frequency: float, quality: float) -> tuple[float, float]:
    """Returns the cosine of the frequency's angle for each sample, and the damping."""
    angle = 2 * math.pi * arguments.number("the frequency", frequency) / arguments.positive("sample_rate", sample_rate)
    return math.cos(angle), math.sin(angle) / (2 * arguments.probability(arguments.positive("Q", quality), "Q"))


class AllpassBiquad(Biquad):
    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707) -> None:
        cos, alpha = _design(sample_rate, central_freq, Q)
        super().__init__(1 - alpha, -2 * cos, 1 + alpha, 1 + alpha, -2 * cos, 1 - alpha)


class BandpassBiquad(Biquad):
    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707, const_skirt_gain: bool = False) -> None:
        cos, alpha = _design(sample_rate, central_freq, Q)
        peak = alpha * Q if const_skirt_gain else alpha
        super().__init__(peak, 0, -peak, 1 + alpha, -2 * cos, 1 - alpha)


class BandrejectBiquad(Biquad):
    def __init__(self, sample_rate: int, central_freq: float, Q: float = 0.707) -> None:
        cos, alpha = _design(sample_rate, central_freq, Q)
        super().__init__(1, -2 * cos, 1, 1 + alpha, -2 * cos, 1 - alpha)


class LowpassBiquad(Biquad):
    def __init__(self, sample_rate: int, cutoff_freq: float, Q: float = 0.707) -> None:
        cos, alpha = _design(sample_rate, cutoff_freq, Q)
        super().__init__((1 - cos) / 2, 1 - cos, (1 - cos) / 2, 1 + alpha, -2 * cos, 1 - alpha)


class HighpassBiquad(Biquad):
    def __init__(self, sample_rate: int, cutoff_freq: float, Q: float = 0.707) -> None:
        cos, alpha = _design(sample_rate, cutoff_freq, Q)
        super().__init__((1 + cos) / 2, -1 - cos, (1 + cos) / 2, 1 + alpha, -2 * cos, 1 - alpha)


class EqualizerBiquad(Biquad):
    def __init__(self, sample_rate: int, center_freq: float, gain: float, Q: float = 0.707) -> None:
        cos, alpha = _design(sample_rate, center_freq, Q)
        level = 10 ** (arguments.number("gain", gain) / 40)
        super().__init__(1 + alpha * level, -2 * cos, 1 - alpha * level, 1 + alpha / level, -2 * cos, 1 - alpha / level)


def _shelf(side: int, sample_rate: int, gain: float, frequency: float, quality: float) -> tuple[float, ...]:
    """Returns a shelving filter's coefficients. `side` is 1 for the low frequencies and -1 for the high ones."""
    cos, alpha = _design(sample_rate, frequency, quality)
    level = 10 ** (arguments.number("gain", gain) / 40)
    slope = 2 * math.sqrt(level) * alpha

    def polynomial(sign: int, scale: float) -> tuple[float, ...]:
        middle = level + 1 - sign * (level - 1) * cos
        return scale * (middle + slope), scale * 2 * (sign * (level - 1) - (level + 1) * cos), scale * (middle - slope)

    return *polynomial(side, level), *polynomial(-side, 1)


class BassBiquad(Biquad):
    def __init__(self, sample_rate: int, gain: float, central_freq: float = 100.0, Q: float = 0.707) -> None:
        super().__init__(*_shelf(1, sample_rate, gain, central_freq, Q))


class TrebleBiquad(Biquad):
    def __init__(self, sample_rate: int, gain: float, central_freq: float = 3000, Q: float = 0.707) -> None:
        super().__init__(*_shelf(-1, sample_rate, gain, central_freq, Q))


class RiaaBiquad(Biquad):
    """Equalizes a vinyl record's playback, and leaves 1 kHz as it is."""

    def __init__(self, sample_rate: int) -> None:
        if sample_rate not in _RIAA:
            raise ArgumentError(f"needs a `sample_rate` among {list(_RIAA)}, but got {sample_rate!r}.")
        b, a = map(np.poly, _RIAA[sample_rate])
        at_1khz = np.exp(2j * np.pi * 1000 / sample_rate)
        super().__init__(*b * abs(np.polyval(a, at_1khz) / np.polyval(b, at_1khz)), *a)
