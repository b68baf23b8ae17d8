import numpy as np
import pytest

from mindspore import dataset as ds
from mindspore.dataset import audio

RANDOM = np.random.RandomState(0)
STEREO, MONO, AMPLITUDES, PAIRS = (
    RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in [(2, 900), 700, (2, 33, 12), (2, 33, 12, 2)]
)
PCM, POWERS = (STEREO * 3000).astype(np.int16), AMPLITUDES**2

# MindSpore 2.10's results: the shape, the norm, and the unit vector's product with cos(0), cos(1) and so on.
MEASURED = [
    (audio.Spectrogram(), PCM, (2, 201, 5), 3.17747e10, -0.8481),
    (audio.Spectrogram(64, power=0.0), STEREO, (2, 33, 29, 2), 126.158, 0.5440),
    (audio.Spectrogram(64, 41, 10, 3, normalized=True, power=1.0), STEREO, (2, 33, 91), 45.5279, 0.0169),
    (audio.Spectrogram(63, center=False), STEREO, (2, 32, 28), 477.91, -0.5196),
    (audio.Spectrogram(64, onesided=False), STEREO, (2, 64, 29), 722.938, 0.2289),
    (audio.Spectrogram(64, 50, window=audio.WindowType.KAISER), STEREO, (2, 33, 37), 319.124, -0.4530),
    (audio.Spectrogram(64, pad_mode=audio.BorderType.EDGE), STEREO, (2, 33, 29), 520.637, 0.1684),
    (audio.InverseSpectrogram(300, 64, pad=2, normalized=True), PAIRS, (2, 300), 13.8642, -0.7099),
    (audio.InverseSpectrogram(n_fft=64), PAIRS, (2, 352), 3.09186, 0.2487),
    (audio.GriffinLim(64, 3, rand_init=False), POWERS, (2, 352), 3.0741, 1.2570),
    (audio.SpectralCentroid(16000), STEREO, (2, 1, 5), 12661.7, 0.1563),
    (audio.Magphase(2.0), PAIRS, (2, 2, 33, 12), 56.4446, -0.3270),
    (audio.TimeStretch(16, 33, 0.7), PAIRS, (2, 33, 18, 2), 25.8957, -0.1011),
    (
        audio.MelScale(8, 8000, 100.0, 3000.0, 33, audio.NormType.SLANEY, audio.MelType.SLANEY),
        POWERS,
        (2, 8, 12),
        0.0402865,
        0.1096,
    ),
    (audio.MelSpectrogram(n_mels=20), STEREO, (2, 20, 5), 8513.13, -0.1069),
    (audio.MFCC(), STEREO, (2, 40, 5), 610.047, -0.0771),
    (audio.LFCC(), STEREO, (2, 40, 5), 632.323, 0.3379),
    (audio.AmplitudeToDB(audio.ScaleType.MAGNITUDE, 2.0, 1e-3, 20.0), POWERS, (2, 33, 12), 539.932, -0.1523),
    (audio.DBToAmplitude(2.0, 0.5), STEREO, (2, 900), 85.3193, 0.0734),
    (audio.ComputeDeltas(), POWERS, (2, 33, 12), 2.82075, 0.0059),
    (audio.SlidingWindowCmn(8, 3), POWERS, (2, 33, 12), 7.73141, -0.3610),
    (audio.SlidingWindowCmn(8, 3, True, True), POWERS, (2, 33, 12), 28.2959, -0.2099),
    (audio.FrequencyMasking(False, 4, 2, 1.0), POWERS, (2, 33, 12), 15.1749, 0.0711),
    (audio.TimeMasking(False, 4, 2, 1.0), POWERS, (2, 33, 12), 19.1997, -0.1175),
    (audio.Resample(44100, 16000), STEREO, (2, 327), 9.18716, 1.2465),
    (audio.Resample(8000, 16000), MONO, (1400,), 20.6853, -1.4727),
    (audio.Resample(48000, 16000, audio.ResampleMethod.KAISER_WINDOW), STEREO, (2, 300), 8.27342, 0.2109),
    (audio.Gain(3.0), STEREO, (2, 900), 35.3152, 0.7080),
    (audio.Vol(2.0, audio.GainType.POWER), STEREO, (2, 900), 31.3044, 0.8287),
    (audio.Contrast(), STEREO, (2, 900), 30.4523, 0.8619),
    (audio.DCShift(0.5, 0.02), STEREO, (2, 900), 21.5025, 0.8845),
    (audio.MuLawEncoding(), STEREO, (2, 900), 7090.69, 0.6790),
    (audio.Fade(100, 850, audio.FadeShape.LOGARITHMIC), STEREO, (2, 900), 18.6414, 0.8380),
    (audio.Filtfilt([1.0, -0.5, 0.1], [0.4, 0.9, 0.3]), STEREO, (2, 900), 37.2295, 0.6303),
    (audio.AllpassBiquad(16000, 200.0), STEREO, (2, 900), 24.0267, 0.6127),
    (audio.BandpassBiquad(16000, 900.0, 0.5, True), STEREO, (2, 900), 6.64529, 0.8541),
    (audio.BandrejectBiquad(16000, 900.0), STEREO, (2, 900), 21.6625, 0.4731),
    (audio.LowpassBiquad(16000, 900.0), STEREO, (2, 900), 9.26243, -0.0795),
    (audio.HighpassBiquad(16000, 900.0), MONO, (700,), 14.1705, 1.0971),
    (audio.EqualizerBiquad(16000, 900.0, 5.0), STEREO, (2, 900), 27.8951, 0.7907),
    (audio.BassBiquad(16000, 5.0), STEREO, (2, 900), 25.1604, 0.7092),
    (audio.TrebleBiquad(16000, 5.0), STEREO, (2, 900), 31.0099, 0.6360),
    (audio.RiaaBiquad(48000), STEREO, (2, 900), 15.6072, 0.3407),
]


def test_results_are_mindspores():
    for transform, given, shape, norm, product in MEASURED:
        before, name = given.copy(), type(transform).__name__
        result = np.asarray(transform(given))
        assert (result.shape, result.itemsize) == (shape, 4), name
        values = result.ravel().astype(np.float64)
        assert np.linalg.norm(values) == pytest.approx(norm, rel=1e-4), name
        assert values @ np.cos(np.arange(values.size)) / norm == pytest.approx(product, abs=1e-3), name
        np.testing.assert_array_equal(given, before)


def test_inverses():
    waveform = MONO.astype(np.float64)
    pairs = audio.Spectrogram(64, 50, 16, power=0, onesided=False)(waveform)
    np.testing.assert_allclose(audio.InverseSpectrogram(700, 64, 50, 16, onesided=False)(pairs), waveform)
    np.testing.assert_allclose(audio.MuLawDecoding()(audio.MuLawEncoding()(MONO)), MONO, atol=0.025)
    np.testing.assert_array_equal(audio.DCShift(-0.5, 0.02)(MONO), -audio.DCShift(0.5, 0.02)(-MONO))
    magnitudes = audio.Spectrogram(64, hop_length=16, power=1)
    estimate = audio.GriffinLim(64, 100, hop_length=16, power=1, length=700, rand_init=False)(magnitudes(MONO))
    assert np.linalg.norm(magnitudes(estimate) - magnitudes(MONO)) < 0.2 * np.linalg.norm(magnitudes(MONO))


def test_random_masks_in_a_pipeline():
    rows = ds.NumpySlicesDataset({"x": np.ones((100, 3, 8), np.float32)}).map(audio.TimeMasking(True, 2))
    masks = np.array([row[0].asnumpy() == 0 for row in rows])
    assert set(masks.sum((1, 2))) == {0, 3, 6}
    assert masks[:, 0, 1:-1].any(0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: audio.Spectrogram(64, 65), "Spectrogram needs `win_length` to be between 1 and 64"),
        (lambda: audio.Spectrogram(center=False)(MONO[:9]), "at least n_fft = 400 samples"),
        (lambda: audio.MelScale()(POWERS), "made for 201 frequencies, but got 33"),
        (lambda: audio.Angle()(POWERS), r"shape \(..., 2\)"),
        (lambda: audio.TimeMasking(False, 4, 10)(POWERS), "time has only 12"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
