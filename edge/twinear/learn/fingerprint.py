"""A small summary of a recording that survives a change of encoding, gain or sample rate.

A fingerprint gives, for each frame, the place of the strongest frequency in each of twelve bands. In noise those
places are random, so two recordings of rain share none beyond chance, while a lossy copy keeps about half.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from twinear.audio.decoding import mono_blocks

_FRAME_SECONDS, _HOP_SECONDS = 0.128, 0.032
BANDS = 12
_FIRST_BIN, BAND_BINS = 13, 32  # 100 to 3,100 Hz, which a telephone's codec keeps
_LOWEST_RATE = 8000
SILENT = 255  # in place of a peak, for a band with no sound
_SILENT_POWER = 2e-13  # of a bin: 6 dB over the rounding noise of 16 bits at 16 kHz
_RANGE = 1e-7  # a band this far under the frame's peak holds only leakage
_BATCH_FRAMES = 256


class Fingerprinter:
    """Takes mono audio in blocks of any size. The fingerprint is (frames, BANDS) uint8: 375 bytes a second."""

    def __init__(self, sample_rate: int) -> None:
        window = np.hanning(round(_FRAME_SECONDS * sample_rate))
        self._window, self._hop = (window / window.sum()).astype(np.float32), _HOP_SECONDS * sample_rate
        self._waiting = np.zeros(len(window) // 2, np.float32)
        self._frames = self._dropped = 0
        self._rows = [np.empty((0, BANDS), np.uint8)]

    def feed(self, samples: np.ndarray) -> None:
        self._waiting = np.concatenate([self._waiting, samples])
        spare = len(self._waiting) - len(self._window)
        # The hop need not be a whole number of samples, so each start is counted from the beginning.
        numbers = self._frames + np.arange(max(0, int(spare / self._hop) + 2))
        starts = np.round(numbers * self._hop).astype(int) - self._dropped
        if not len(starts := starts[starts <= spare]):
            return
        frames = sliding_window_view(self._waiting, len(self._window))
        for first in range(0, len(starts), _BATCH_FRAMES):
            self._rows.append(_peaks(frames[starts[first : first + _BATCH_FRAMES]] * self._window))
        self._frames += len(starts)
        self._dropped += starts[-1]
        self._waiting = self._waiting[starts[-1] :]

    def finish(self) -> np.ndarray:
        self.feed(np.zeros(len(self._window) // 2, np.float32))
        return np.concatenate(self._rows)


def fingerprint_file(path: Path) -> np.ndarray:
    fingerprinter = Fingerprinter(_LOWEST_RATE)
    for block in mono_blocks(path, _LOWEST_RATE):
        fingerprinter.feed(block)
    return fingerprinter.finish()


def _peaks(frames: np.ndarray) -> np.ndarray:
    spectrum = np.fft.rfft(frames)[:, _FIRST_BIN : _FIRST_BIN + BANDS * BAND_BINS]
    power = np.zeros((len(frames), BANDS * BAND_BINS), np.float32)  # a low sample rate leaves the top bands empty
    power[:, : spectrum.shape[1]] = spectrum.real**2 + spectrum.imag**2
    bands = power.reshape(len(frames), BANDS, BAND_BINS)
    floor = np.maximum(_SILENT_POWER, _RANGE * power.max(axis=1, keepdims=True))
    return np.where(bands.mean(axis=2) > floor, bands.argmax(axis=2), SILENT).astype(np.uint8)
