"""The features that the causal backbones read."""

import numpy as np

from twinear.features.hops import COLUMN_GROUPS, columns_of
from twinear.features.normalisation import Normalisation
from twinear.features.settings import FrontEnd, FrontEndSettings
from twinear_train.data.filterbanks import FilterSettings, design_front_end

SETTINGS = FrontEndSettings(
    sample_rate=16000,
    frame_samples=512,
    hop_samples=320,
    fft_size=512,
    window_frames=48,
    window_hop_frames=24,
    power=1,
    log_scale=1,
    log_floor=2e-3,
    level="loudest_frame",
    level_hops=4,
)
FILTERS = FilterSettings(
    style="htk",
    taper="hann",
    mel_bands=64,
    mfcc_count=32,
    mel_low_hz=125,
    mel_high_hz=7500,
    mel_gain=0.08,
    contrast_quantile=0.01,
    tonal_low_hz=60,
)
_LOG_MEL_MOMENTS = ((-0.9,), (1.35,))  # one scale for all bands, whose limits are the floor and a loud pure tone


def front_end() -> FrontEnd:
    return design_front_end(SETTINGS, FILTERS)


def fit_moments(columns: np.ndarray) -> Normalisation:
    """From (frames, columns) of hops."""
    both = np.stack([columns.mean(axis=0), columns.std(axis=0)])
    moments = {group: both[:, columns_of(front_end(), [[group]])] for group in COLUMN_GROUPS}
    moments["log_mel"][:] = _LOG_MEL_MOMENTS
    return Normalisation(moments)
