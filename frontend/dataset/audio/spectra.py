"""The short-time Fourier transform, its inverse, and transforms of complex spectra."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError
from .base import AudioTransform, as_complex, as_pairs, padded
from .options import BorderType, WindowType

_WINDOWS = {
    WindowType.BARTLETT: np.bartlett,
    WindowType.BLACKMAN: np.blackman,
    WindowType.HAMMING: np.hamming,
    WindowType.HANN: np.hanning,
    WindowType.KAISER: lambda length: np.kaiser(length, 12),
}


class _Fourier:
    """A short-time Fourier transform. Its spectra have the shape (..., frequency, time)."""

    def __init__(
        self,
        n_fft: int,
        win_length: int | None,
        hop_length: int | None,
        window: WindowType,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
    ) -> None:
        self.size = arguments.integer("n_fft", n_fft, 1)
        length = arguments.integer("win_length", win_length or n_fft, 1, n_fft)
        self.hop = arguments.integer("hop_length", hop_length or length // 2, 1)
        periodic = _WINDOWS[arguments.member("window", window, WindowType)](length + 1)[:-1]
        self.window = padded(periodic, (n_fft - length) // 2, (n_fft - length + 1) // 2)
        self.norm = np.linalg.norm(periodic) if normalized else 1.0
        self.margin = n_fft // 2 if center else 0
        self.pad_mode, self.onesided = arguments.member("pad_mode", pad_mode, BorderType), onesided

    def forward(self, waveform: np.ndarray) -> np.ndarray:
        if waveform.shape[-1] + 2 * self.margin < self.size:
            raise DataError(f"needs at least n_fft = {self.size} samples, but got {waveform.shape[-1]}.")
        waveform = padded(waveform, self.margin, self.margin, self.pad_mode.value)
        frames = sliding_window_view(waveform, self.size, -1)[..., :: self.hop, :] * (self.window / self.norm)
        return (np.fft.rfft if self.onesided else np.fft.fft)(frames).swapaxes(-1, -2)

    def inverse(self, spectrum: np.ndarray, length: int | None) -> np.ndarray:
        """Overlaps and adds the frames, and divides by the sum of the squared windows."""
        bins, count = spectrum.shape[-2:]
        if bins != (wanted := self.size // 2 + 1 if self.onesided else self.size):
            raise DataError(f"needs {wanted} frequencies for n_fft = {self.size}, but got {bins}.")
        frames = np.fft.irfft(spectrum.swapaxes(-1, -2), self.size) * (self.window * self.norm)
        total = self.size + self.hop * (count - 1)
        waveform, envelope = np.zeros((*spectrum.shape[:-2], total)), np.zeros(total)
        for number in range(count):
            place = slice(number * self.hop, number * self.hop + self.size)
            waveform[..., place] += frames[..., number, :]
            envelope[place] += self.window**2
        kept = slice(self.margin, self.margin + (length or total - self.size // 2 * 2))
        if (envelope[kept] < 1e-11).any():
            raise DataError("cannot recover samples at which every window is zero.", "Use a shorter `hop_length`.")
        waveform = waveform[..., kept] / envelope[kept]
        return padded(waveform, 0, length - waveform.shape[-1]) if length else waveform


class Spectrogram(AudioTransform):
    """Gives the magnitudes of a waveform's short-time spectra, raised to `power`."""

    def __init__(
        self,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window: WindowType = WindowType.HANN,
        power: float = 2.0,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
    ) -> None:
        self.fourier = _Fourier(n_fft, win_length, hop_length, window, normalized, center, pad_mode, onesided)
        self.pad, self.power = arguments.integer("pad", pad, 0), arguments.number("power", power, 0)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        spectrum = self.fourier.forward(padded(waveform, self.pad, self.pad))
        return np.abs(spectrum) ** self.power if self.power else as_pairs(spectrum)


class InverseSpectrogram(AudioTransform):
    """Recovers a waveform from complex spectra."""

    axes = ("frequency", "time", "2")

    def __init__(
        self,
        length: int | None = None,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window: WindowType = WindowType.HANN,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
    ) -> None:
        self.fourier = _Fourier(n_fft, win_length, hop_length, window, normalized, center, pad_mode, onesided)
        self.length, self.pad = arguments.integer("length", length or 0, 0), arguments.integer("pad", pad, 0)

    def apply(self, pairs: np.ndarray) -> np.ndarray:
        if not self.length:
            return self.fourier.inverse(as_complex(pairs), None)
        waveform = self.fourier.inverse(as_complex(pairs), self.length + 2 * self.pad)
        return waveform[..., self.pad : self.pad + self.length]


class GriffinLim(AudioTransform):
    """Estimates a waveform from a spectrogram that has no phases, by the fast Griffin-Lim algorithm."""

    axes = ("frequency", "time")

    def __init__(
        self,
        n_fft: int = 400,
        n_iter: int = 32,
        win_length: int | None = None,
        hop_length: int | None = None,
        window_type: WindowType = WindowType.HANN,
        power: float = 2.0,
        momentum: float = 0.99,
        length: int | None = None,
        rand_init: bool = True,
    ) -> None:
        self.fourier = _Fourier(n_fft, win_length, hop_length, window_type)
        self.n_iter, self.power = arguments.integer("n_iter", n_iter, 1), arguments.positive("power", power)
        # As measured in MindSpore. The paper has momentum / (1 + momentum).
        self.inertia = arguments.number("momentum", momentum, 0, 1) / (1 + 2 * momentum)
        self.length, self.rand_init = arguments.integer("length", length or 0, 0), rand_init

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        magnitudes = spectrogram ** (1 / self.power)
        phases = np.exp(2j * np.pi * generator().random(magnitudes.shape)) if self.rand_init else 1
        previous = 0
        for _ in range(self.n_iter):
            rebuilt = self.fourier.forward(self.fourier.inverse(magnitudes * phases, self.length))
            if rebuilt.shape != magnitudes.shape:
                raise DataError(f"got {magnitudes.shape[-1]} frames, but its `length` gives {rebuilt.shape[-1]}.")
            phases = rebuilt - previous * self.inertia
            phases, previous = phases / (np.abs(phases) + 1e-16), rebuilt
        return self.fourier.inverse(magnitudes * phases, self.length)


class SpectralCentroid(AudioTransform):
    """Gives each frame's mean frequency, weighted by magnitude, in the shape (..., 1, time)."""

    def __init__(
        self,
        sample_rate: int,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        pad: int = 0,
        window: WindowType = WindowType.HANN,
    ) -> None:
        self.spectrogram = Spectrogram(n_fft, win_length, hop_length, pad, window, 1.0)
        self.frequencies = np.linspace(0, arguments.integer("sample_rate", sample_rate, 0) // 2, n_fft // 2 + 1)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        magnitudes = self.spectrogram.apply(waveform)
        with np.errstate(invalid="ignore"):  # silence has no centroid
            return self.frequencies[None] @ magnitudes / magnitudes.sum(-2, keepdims=True)


class ComplexNorm(AudioTransform):
    """Gives the magnitudes of complex numbers, raised to `power`."""

    axes = ("2",)

    def __init__(self, power: float = 1.0) -> None:
        self.power = arguments.number("power", power, 0)

    def apply(self, pairs: np.ndarray) -> np.ndarray:
        return np.abs(as_complex(pairs)) ** self.power


class Angle(AudioTransform):
    """Gives the phases of complex numbers."""

    axes = ("2",)

    def apply(self, pairs: np.ndarray) -> np.ndarray:
        return np.arctan2(pairs[..., 1], pairs[..., 0])


class Magphase(ComplexNorm):
    """Gives two columns: what ComplexNorm gives, and what Angle gives."""

    def apply(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().apply(pairs), Angle().apply(pairs)


class PhaseVocoder(AudioTransform):
    """Plays complex spectra `rate` times as fast, at the same pitch.

    `phase_advance` has no effect: it would change each phase by whole turns.
    """

    axes = ("frequency", "time", "2")

    def __init__(self, rate: float, phase_advance: np.ndarray | None) -> None:
        self.rate = arguments.positive("rate", rate)

    def apply(self, pairs: np.ndarray) -> np.ndarray:
        weights, frames = np.modf(np.arange(0, pairs.shape[-2], self.rate))
        spectrum = padded(as_complex(pairs), 0, 2)
        before, after = spectrum[..., frames.astype(int)], spectrum[..., frames.astype(int) + 1]
        advances = np.angle(after) - np.angle(before)
        phases = np.cumsum(np.concatenate([np.angle(before[..., :1]), advances[..., :-1]], -1), -1)
        return as_pairs((weights * np.abs(after) + (1 - weights) * np.abs(before)) * np.exp(1j * phases))


class TimeStretch(PhaseVocoder):
    """A PhaseVocoder. `hop_length` and `n_freq` would give its `phase_advance`, and so have no effect."""

    def __init__(self, hop_length: int | None = None, n_freq: int = 201, fixed_rate: float | None = None) -> None:
        super().__init__(1 if fixed_rate is None else fixed_rate, None)
