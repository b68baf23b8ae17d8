"""Features made from spectrograms: filter banks, decibels, cepstra, deltas and their normalization."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ....ir.errors import ArgumentError
from ...origins import blaming
from ..transforms import arguments
from ..transforms.base import DataError
from .base import AudioTransform, padded
from .options import BorderType, MelType, NormMode, NormType, ScaleType, WindowType
from .spectra import Spectrogram

# Slaney's scale is linear up to 1000 Hz, which is 15 mels, and logarithmic from there.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def _mels(hertz: float, scale: MelType) -> float:
    if scale is MelType.HTK:
        return 2595 * np.log10(1 + hertz / 700)
    if hertz < _KNEE_HERTZ:
        return hertz * _KNEE_MELS / _KNEE_HERTZ
    return _KNEE_MELS + np.log(hertz / _KNEE_HERTZ) / _LOG_STEP


def _hertz(mels: np.ndarray, scale: MelType) -> np.ndarray:
    if scale is MelType.HTK:
        return 700 * (10 ** (mels / 2595) - 1)
    return _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp(_LOG_STEP * (mels - _KNEE_MELS)))


def _band(f_min: float, f_max: float) -> tuple[float, float]:
    if arguments.number("f_min", f_min, 0) >= arguments.number("f_max", f_max):
        raise ArgumentError(f"needs `f_min` below `f_max`, but got {f_min} and {f_max}.")
    return f_min, f_max


def _triangles(n_freqs: int, sample_rate: int, corners: np.ndarray) -> np.ndarray:
    """Returns a column of weights for each three neighbouring corners."""
    highest = arguments.integer("sample_rate", sample_rate, 1) // 2
    distances = corners - np.linspace(0, highest, arguments.integer("n_freqs", n_freqs, 1))[:, None]
    widths = np.diff(corners)
    return np.minimum(-distances[:, :-2] / widths[:-1], distances[:, 2:] / widths[1:]).clip(0).astype(np.float32)


@blaming("linear_fbanks")
def linear_fbanks(n_freqs: int, f_min: float, f_max: float, n_filter: int, sample_rate: int) -> np.ndarray:
    """Returns evenly spaced triangular filters, in the shape (n_freqs, n_filter)."""
    corners = np.linspace(*_band(f_min, f_max), arguments.integer("n_filter", n_filter, 1) + 2)
    return _triangles(n_freqs, sample_rate, corners)


@blaming("melscale_fbanks")
def melscale_fbanks(
    n_freqs: int,
    f_min: float,
    f_max: float,
    n_mels: int,
    sample_rate: int,
    norm: NormType = NormType.NONE,
    mel_type: MelType = MelType.HTK,
) -> np.ndarray:
    """Returns triangular filters that are evenly spaced in mels, in the shape (n_freqs, n_mels)."""
    low, high = (_mels(end, arguments.member("mel_type", mel_type, MelType)) for end in _band(f_min, f_max))
    corners = _hertz(np.linspace(low, high, arguments.integer("n_mels", n_mels, 1) + 2), mel_type)
    filters = _triangles(n_freqs, sample_rate, corners)
    if arguments.member("norm", norm, NormType) is NormType.SLANEY:
        filters *= 2 / (corners[2:] - corners[:-2])
    return filters


@blaming("create_dct")
def create_dct(n_mfcc: int, n_mels: int, norm: NormMode = NormMode.NONE) -> np.ndarray:
    """Returns the matrix of the DCT-II, in the shape (n_mels, n_mfcc)."""
    places = np.arange(arguments.integer("n_mels", n_mels, 1)) + 0.5
    matrix = 2 * np.cos(np.pi / n_mels * np.outer(places, np.arange(arguments.integer("n_mfcc", n_mfcc, 1))))
    if arguments.member("norm", norm, NormMode) is NormMode.ORTHO:
        matrix /= np.sqrt(2 * n_mels)
        matrix[:, 0] /= np.sqrt(2)
    return matrix.astype(np.float32)


class MelScale(AudioTransform):
    """Turns a spectrogram's frequencies into mel bands."""

    axes = ("frequency", "time")

    def __init__(
        self,
        n_mels: int = 128,
        sample_rate: int = 16000,
        f_min: float = 0.0,
        f_max: float | None = None,
        n_stft: int = 201,
        norm: NormType = NormType.NONE,
        mel_type: MelType = MelType.HTK,
    ) -> None:
        self.filters = melscale_fbanks(n_stft, f_min, f_max or sample_rate // 2, n_mels, sample_rate, norm, mel_type)

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        if spectrogram.shape[-2] != len(self.filters):
            raise DataError(f"was made for {len(self.filters)} frequencies, but got {spectrogram.shape[-2]}.")
        return self.filters.T @ spectrogram


class MelSpectrogram(AudioTransform):
    """Applies Spectrogram and then MelScale."""

    def __init__(
        self,
        sample_rate: int = 16000,
        n_fft: int = 400,
        win_length: int | None = None,
        hop_length: int | None = None,
        f_min: float = 0.0,
        f_max: float | None = None,
        pad: int = 0,
        n_mels: int = 128,
        window: WindowType = WindowType.HANN,
        power: float = 2.0,
        normalized: bool = False,
        center: bool = True,
        pad_mode: BorderType = BorderType.REFLECT,
        onesided: bool = True,
        norm: NormType = NormType.NONE,
        mel_scale: MelType = MelType.HTK,
    ) -> None:
        power = arguments.positive("power", power)
        self.spectrogram = Spectrogram(
            n_fft, win_length, hop_length, pad, window, power, normalized, center, pad_mode, onesided
        )
        self.scale = MelScale(n_mels, sample_rate, f_min, f_max, n_fft // 2 + 1, norm, mel_scale)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return self.scale.apply(self.spectrogram.apply(waveform))


class AmplitudeToDB(AudioTransform):
    """Gives decibels, no lower than `top_db` below a clip's loudest. A clip is the last three axes."""

    axes = ("frequency", "time")

    def __init__(
        self, stype: ScaleType = ScaleType.POWER, ref_value: float = 1.0, amin: float = 1e-10, top_db: float = 80.0
    ) -> None:
        self.multiplier = 10 if arguments.member("stype", stype, ScaleType) is ScaleType.POWER else 20
        self.amin, self.top_db = arguments.positive("amin", amin), arguments.number("top_db", top_db, 0)
        self.reference = max(arguments.positive("ref_value", ref_value), amin)

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        decibels = self.multiplier * np.log10(spectrogram.clip(self.amin) / self.reference)
        return decibels.clip(decibels.max(tuple(range(decibels.ndim))[-3:], keepdims=True) - self.top_db)


class DBToAmplitude(AudioTransform):
    """Turns decibels into powers, or with a `power` of 0.5 into amplitudes."""

    def __init__(self, ref: float, power: float) -> None:
        self.ref, self.power = arguments.number("ref", ref), arguments.number("power", power)

    def apply(self, decibels: np.ndarray) -> np.ndarray:
        return self.ref * 10 ** (0.1 * self.power * decibels)


class _Cepstrum(AudioTransform):
    """Takes the cosine transform of the logarithms of a spectrogram's bands."""

    def __init__(self, spectrogram: Spectrogram, filters: np.ndarray, count: int, norm: NormMode, log: bool) -> None:
        count = arguments.integer("the number of coefficients", count, 1, filters.shape[1])
        self.spectrogram, self.filters, self.log = spectrogram, filters, log
        self.cosines = create_dct(count, filters.shape[1], norm)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        bands = self.filters.T @ self.spectrogram.apply(waveform)
        return self.cosines.T @ (np.log(bands + 1e-6) if self.log else AmplitudeToDB().apply(bands))


class MFCC(_Cepstrum):
    """Gives mel-frequency cepstral coefficients. `melkwargs` are arguments of MelSpectrogram."""

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mfcc: int = 40,
        dct_type: int = 2,
        norm: NormMode = NormMode.ORTHO,
        log_mels: bool = False,
        melkwargs: dict[str, Any] | None = None,
    ) -> None:
        arguments.integer("dct_type", dct_type, 2, 2)
        mel = MelSpectrogram(sample_rate, **melkwargs or {})
        super().__init__(mel.spectrogram, mel.scale.filters, n_mfcc, norm, log_mels)


class LFCC(_Cepstrum):
    """Gives linear-frequency cepstral coefficients. `speckwargs` are arguments of Spectrogram."""

    def __init__(
        self,
        sample_rate: int = 16000,
        n_filter: int = 128,
        n_lfcc: int = 40,
        f_min: float = 0.0,
        f_max: float | None = None,
        dct_type: int = 2,
        norm: NormMode = NormMode.ORTHO,
        log_lf: bool = False,
        speckwargs: dict[str, Any] | None = None,
    ) -> None:
        arguments.integer("dct_type", dct_type, 2, 2)
        spectrogram = Spectrogram(**speckwargs or {})
        bins = spectrogram.fourier.size // 2 + 1
        filters = linear_fbanks(bins, f_min, f_max or sample_rate // 2, n_filter, sample_rate)
        super().__init__(spectrogram, filters, n_lfcc, norm, log_lf)


class ComputeDeltas(AudioTransform):
    """Gives the slope in time of a line fitted to each window of frames."""

    axes = ("frequency", "time")

    def __init__(self, win_length: int = 5, pad_mode: BorderType = BorderType.EDGE) -> None:
        self.reach = (arguments.integer("win_length", win_length, 3) - 1) // 2
        self.pad_mode = arguments.member("pad_mode", pad_mode, BorderType)

    def apply(self, features: np.ndarray) -> np.ndarray:
        offsets = np.arange(-self.reach, self.reach + 1)
        windows = sliding_window_view(padded(features, self.reach, self.reach, self.pad_mode.value), len(offsets), -1)
        return windows @ (offsets / (offsets @ offsets))


class SlidingWindowCmn(AudioTransform):
    """Subtracts from each frame the mean of a window of frames, and may divide by their deviation."""

    axes = ("time", "feature")

    def __init__(
        self, cmn_window: int = 600, min_cmn_window: int = 100, center: bool = False, norm_vars: bool = False
    ) -> None:
        self.window = arguments.integer("cmn_window", cmn_window, 0)
        self.first_window = arguments.integer("min_cmn_window", min_cmn_window, 0)
        self.center, self.norm_vars = center, norm_vars

    def apply(self, features: np.ndarray) -> np.ndarray:
        count = features.shape[-2]
        frames = np.arange(count)
        if self.center:
            starts = (frames - self.window // 2).clip(0)
            stops = starts + self.window
        else:
            starts, stops = (frames - self.window).clip(0), (frames + 1).clip(self.first_window)
        starts, stops = (starts - (stops - count).clip(0)).clip(0), np.minimum(stops, count)
        sizes = (stops - starts)[:, None]

        def means(values: np.ndarray) -> np.ndarray:
            sums = np.insert(values, 0, 0, -2).cumsum(-2)
            return (sums[..., stops, :] - sums[..., starts, :]) / sizes

        mean = means(features)
        if not self.norm_vars:
            return features - mean
        variance = means(features**2) - mean**2
        return (features - mean) / np.sqrt(np.where((sizes > 1) & (variance > 0), variance, np.inf))
