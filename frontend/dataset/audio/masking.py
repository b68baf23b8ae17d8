"""Masks over a spectrogram's frequencies or frames, as in SpecAugment."""

import numpy as np

from ..randomness import generator
from ..transforms import arguments
from ..transforms.base import DataError
from .base import AudioTransform


class _Mask(AudioTransform):
    """Fills `width` places from `start`. Without a start, the place is random and `width` is only a limit."""

    axes = ("frequency", "time")

    def __init__(self, start: int | None, width: int, value: float, axis: int) -> None:
        self.start = None if start is None else arguments.integer("mask_start", start, 0)
        self.width = arguments.integer("the mask's width", width, 0)
        self.value = arguments.number("mask_value", value)
        self.axis = arguments.integer("axis", axis, 1, 2) - 3

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        start, width, size = self.start, self.width, spectrogram.shape[self.axis]
        if (start or 0) + width > size:
            raise DataError(f"cannot mask {width} places from {start or 0}: {self.axes[self.axis]} has only {size}.")
        if start is None:
            width = generator().integers(width + 1)
            start = generator().integers(size - width + 1)
        spectrogram.swapaxes(self.axis, -1)[..., start : start + width] = self.value
        return spectrogram


class MaskAlongAxis(_Mask):
    """Masks frequencies if `axis` is 1, and frames if it is 2."""

    def __init__(self, mask_start: int, mask_width: int, mask_value: float, axis: int) -> None:
        super().__init__(mask_start, mask_width, mask_value, axis)


class MaskAlongAxisIID(_Mask):
    """Masks up to `mask_param` frequencies or frames, at a random place."""

    def __init__(self, mask_param: int, mask_value: float, axis: int) -> None:
        super().__init__(None, mask_param, mask_value, axis)


class FrequencyMasking(_Mask):
    """Masks frequencies. The mask is random if `iid_masks` is set."""

    def __init__(
        self, iid_masks: bool = False, freq_mask_param: int = 0, mask_start: int = 0, mask_value: float = 0.0
    ) -> None:
        super().__init__(None if iid_masks else mask_start, freq_mask_param, mask_value, 1)


class TimeMasking(_Mask):
    """Masks frames. The mask is random if `iid_masks` is set."""

    def __init__(
        self, iid_masks: bool = False, time_mask_param: int = 0, mask_start: int = 0, mask_value: float = 0.0
    ) -> None:
        super().__init__(None if iid_masks else mask_start, time_mask_param, mask_value, 2)
