"""Transforms of a waveform's rate, level and encoding."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..transforms import arguments
from ..transforms.base import DataError
from .base import AudioTransform, padded
from .options import FadeShape, GainType, ResampleMethod

_KAISER_BETA = 14.769656459379492
_FADES = {
    FadeShape.QUARTER_SINE: lambda ramp: np.sin(ramp * np.pi / 2),
    FadeShape.HALF_SINE: lambda ramp: np.sin(ramp * np.pi / 2) ** 2,
    FadeShape.LINEAR: lambda ramp: ramp,
    FadeShape.LOGARITHMIC: lambda ramp: np.log10(0.1 + ramp) + 1,
    FadeShape.EXPONENTIAL: lambda ramp: 2 ** (ramp - 1) * ramp,
}


class Resample(AudioTransform):
    """Changes the sample rate with a windowed sinc, which has one phase for each sample of the new rate's period."""

    def __init__(
        self,
        orig_freq: float = 16000,
        new_freq: float = 16000,
        resample_method: ResampleMethod = ResampleMethod.SINC_INTERPOLATION,
        lowpass_filter_width: int = 6,
        rolloff: float = 0.99,
        beta: float | None = None,
    ) -> None:
        old, new = int(arguments.number("orig_freq", orig_freq, 1)), int(arguments.number("new_freq", new_freq, 1))
        self.old, self.new = old // math.gcd(old, new), new // math.gcd(old, new)
        crossings = arguments.integer("lowpass_filter_width", lowpass_filter_width, 1)
        cutoff = min(1, new / old) * arguments.probability(arguments.positive("rolloff", rolloff), "rolloff")
        self.reach = math.ceil(crossings / cutoff)
        fractions = np.arange(self.new)[:, None] * self.old % self.new / self.new
        times = ((np.arange(-self.reach, self.reach + 1) - fractions) * cutoff).clip(-crossings, crossings)
        if arguments.member("resample_method", resample_method, ResampleMethod) is ResampleMethod.KAISER_WINDOW:
            beta = _KAISER_BETA if beta is None else arguments.number("beta", beta)
            window = np.i0(beta * np.sqrt(1 - (times / crossings) ** 2)) / np.i0(beta)
        else:
            window = np.cos(times / crossings * np.pi / 2) ** 2
        self.phases = np.sinc(times) * window * cutoff

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        if self.old == self.new:
            return waveform
        windows = sliding_window_view(padded(waveform, self.reach, self.reach), 2 * self.reach + 1, -1)
        result = np.empty((*waveform.shape[:-1], -(-waveform.shape[-1] * self.new // self.old)))
        for number, taps in enumerate(self.phases[: result.shape[-1]]):
            result[..., number :: self.new] = windows[..., number * self.old // self.new :: self.old, :] @ taps
        return result


class Gain(AudioTransform):
    """Amplifies by a number of decibels."""

    def __init__(self, gain_db: float = 1.0) -> None:
        self.factor = 10 ** (arguments.number("gain_db", gain_db) / 20)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return waveform * self.factor


class Vol(AudioTransform):
    """Amplifies, and clips to [-1, 1]."""

    def __init__(self, gain: float, gain_type: GainType = GainType.AMPLITUDE) -> None:
        if arguments.member("gain_type", gain_type, GainType) is GainType.DB:
            self.factor = 10 ** (arguments.number("gain", gain) / 20)
        elif gain_type is GainType.POWER:
            self.factor = math.sqrt(arguments.positive("gain", gain))
        else:
            self.factor = arguments.number("gain", gain, 0)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return (waveform * self.factor).clip(-1, 1)


class Fade(AudioTransform):
    """Fades the first samples in and the last ones out."""

    def __init__(self, fade_in_len: int = 0, fade_out_len: int = 0, fade_shape: FadeShape = FadeShape.LINEAR) -> None:
        curve = _FADES[arguments.member("fade_shape", fade_shape, FadeShape)]
        self.rise = curve(np.linspace(0, 1, arguments.integer("fade_in_len", fade_in_len, 0)))
        self.fall = curve(np.linspace(1, 0, arguments.integer("fade_out_len", fade_out_len, 0)))

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        length, longest = waveform.shape[-1], max(len(self.rise), len(self.fall))
        if longest > length:
            raise DataError(f"cannot fade over {longest} samples: the waveform has {length}.")
        waveform[..., : len(self.rise)] *= self.rise
        waveform[..., length - len(self.fall) :] *= self.fall
        return waveform


class Contrast(AudioTransform):
    """Compresses the range, so that the sound seems louder."""

    def __init__(self, enhancement_amount: float = 75.0) -> None:
        self.amount = arguments.number("enhancement_amount", enhancement_amount, 0, 100) / 750

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        angles = waveform * np.pi / 2
        return np.sin(angles + self.amount * np.sin(4 * angles))


class DCShift(AudioTransform):
    """Adds a constant. A limiter squeezes the peaks that would be clipped."""

    def __init__(self, shift: float, limiter_gain: float | None = None) -> None:
        self.shift = arguments.number("shift", shift, -2, 2)
        self.gain = shift if limiter_gain is None else arguments.number("limiter_gain", limiter_gain)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        shifted = (waveform + self.shift).clip(-1, 1)
        if self.gain == self.shift or not self.shift:
            return shifted
        sign, threshold = np.sign(self.shift), 1 - (abs(self.shift) - self.gain)
        excess = sign * waveform - threshold
        limited = np.minimum(excess * self.gain / (1 - threshold) + threshold + abs(self.shift), threshold)
        return np.where(excess > 0, sign * limited, shifted)


class MuLawEncoding(AudioTransform):
    """Turns samples in [-1, 1] into the numbers of levels that are spaced logarithmically."""

    def __init__(self, quantization_channels: int = 256) -> None:
        self.mu = arguments.integer("quantization_channels", quantization_channels, 2) - 1

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        companded = np.sign(waveform) * np.log1p(self.mu * np.abs(waveform)) / np.log1p(self.mu)
        return ((companded + 1) / 2 * self.mu + 0.5).astype(np.int32)


class MuLawDecoding(AudioTransform):
    """Undoes MuLawEncoding."""

    def __init__(self, quantization_channels: int = 256) -> None:
        self.mu = arguments.integer("quantization_channels", quantization_channels, 2) - 1

    def apply(self, levels: np.ndarray) -> np.ndarray:
        companded = levels / self.mu * 2 - 1
        return np.sign(companded) * np.expm1(np.abs(companded) * np.log1p(self.mu)) / self.mu
