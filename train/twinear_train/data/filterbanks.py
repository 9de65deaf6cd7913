"""Designs a front end's matrices with the field's libraries; the device only applies them."""

from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

import librosa
import numpy as np
import python_speech_features as speech_features
import scipy.fft

from twinear.common.schema import Between, Fraction
from twinear.errors import TwinearError
from twinear.features.settings import CHROMA_BINS, FilterBanks, FrontEnd, FrontEndSettings

_CONTRAST_OCTAVES_HZ = 200 * 2 ** np.arange(6)  # librosa's band edges


@dataclass(frozen=True)
class FilterSettings:
    # slaney is librosa's default, htk is YAMNet's, speech is python-speech-features' (with its lifter and deltas).
    style: Literal["slaney", "htk", "speech"]
    taper: Literal["hann", "hamming"]
    mel_bands: Annotated[int, Between(8, 256)]
    mfcc_count: Annotated[int, Between(1, 256)]
    mel_low_hz: Annotated[float, Between(0, 48000)] = 0
    mel_high_hz: Annotated[float, Between(1, 48000)] | None = None
    mel_gain: Annotated[float, Between(1e-6, 1e6)] = 1
    contrast_quantile: Fraction = 0.02
    tonal_low_hz: Annotated[float, Between(0, 150)] = 0  # chroma, contrast and tonnetz ignore what is lower


@cache
def design_front_end(settings: FrontEndSettings, filters: FilterSettings) -> FrontEnd:
    high_hz = filters.mel_high_hz or settings.sample_rate / 2
    if not filters.mel_low_hz < high_hz <= settings.sample_rate / 2 or filters.mfcc_count > filters.mel_bands:
        raise TwinearError(
            "The recipe's mel bands do not fit",
            "Keep mel_low_hz < mel_high_hz <= half the sample rate, and mfcc_count <= mel_bands",
        )
    hertz = librosa.fft_frequencies(sr=settings.sample_rate, n_fft=settings.fft_size)
    speech = filters.style == "speech"
    taper = librosa.filters.get_window(filters.taper, settings.frame_samples, fftbins=not speech)
    dct = scipy.fft.dct(np.eye(filters.mel_bands), norm="ortho")[:, : filters.mfcc_count]
    frames = np.eye(settings.window_frames)
    if speech:
        dct, delta = speech_features.lifter(dct), speech_features.delta(frames, 2)
        delta2 = delta @ delta
    else:
        delta, delta2 = (librosa.feature.delta(frames, order=order, axis=0) for order in (1, 2))
    chroma = librosa.filters.chroma(sr=settings.sample_rate, n_fft=settings.fft_size, tuning=0).T
    matrices = {
        "taper": taper,
        "a_weights": _a_weights(hertz, taper, settings.fft_size),
        "mel": _mel(settings, filters, high_hz).T * filters.mel_gain,
        "dct": dct,
        "delta": delta,
        "delta2": delta2,
        "chroma": chroma * (hertz >= filters.tonal_low_hz)[:, None],
        "tonnetz": librosa.feature.tonnetz(chroma=np.eye(CHROMA_BINS)).T,
    }
    # Rounding leaves tails so small that products with them are denormal, which is very slow.
    arrays = {name: np.where(abs(m) < 1e-10, 0, m).astype(np.float32, order="C") for name, m in matrices.items()}
    starts, counts = _contrast_bands(hertz, filters)
    return FrontEnd(settings, FilterBanks(**arrays, contrast_starts=starts, contrast_counts=counts))


def _mel(settings: FrontEndSettings, filters: FilterSettings, high_hz: float) -> np.ndarray:
    rate, size, bands, low_hz = settings.sample_rate, settings.fft_size, filters.mel_bands, filters.mel_low_hz
    if filters.style == "speech":
        return speech_features.get_filterbanks(bands, size, rate, low_hz, high_hz) / size
    htk = filters.style == "htk"
    return librosa.filters.mel(
        sr=rate, n_fft=size, n_mels=bands, fmin=low_hz, fmax=high_hz, htk=htk, norm=None if htk else "slaney"
    )


def _a_weights(hertz: np.ndarray, taper: np.ndarray, fft_size: int) -> np.ndarray:
    """By Parseval's theorem, with both halves of the spectrum and the taper's loss accounted for."""
    gains = np.zeros(len(hertz))
    # The first two bins hold a DC offset's leakage, which is not sound.
    gains[2:] = 10 ** (librosa.A_weighting(hertz[2:], min_db=None) / 10)
    return 2 * gains / (fft_size * np.sum(taper**2))


def _contrast_bands(hertz: np.ndarray, filters: FilterSettings) -> tuple[np.ndarray, np.ndarray]:
    """As librosa cuts them: each band starts one bin under its edge, and counts the next band's first bin."""
    edges = np.searchsorted(hertz, _CONTRAST_OCTAVES_HZ[hertz[-1] > _CONTRAST_OCTAVES_HZ]) - 1
    starts = np.unique([np.searchsorted(hertz, filters.tonal_low_hz), *edges])
    sizes = np.diff([*starts, len(hertz)])
    counted = sizes + (starts < starts[-1])
    counts = np.clip(np.rint(filters.contrast_quantile * counted), 1, sizes)
    return starts.astype(np.int32), counts.astype(np.int32)
