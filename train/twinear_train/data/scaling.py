"""Measures the scale of features and embeddings, to bring them to unit size."""

from collections.abc import Iterable, Mapping

import numpy as np

from twinear.features.normalisation import Normalisation
from twinear.features.settings import Group


def fit_normalisation(samples: Mapping[Group, np.ndarray], groups: Iterable[Group]) -> Normalisation:
    """From (windows, frames, width) samples of each group."""
    moments = {}
    for group in groups:
        columns = samples[group].reshape(-1, samples[group].shape[-1]).astype(np.float64)
        mean, spread = columns.mean(axis=0), columns.std(axis=0)
        if group == "log_mel":  # a convolution slides across bands, so they share one scale
            mean[:], spread[:] = columns.mean(), columns.std()
        moments[group] = np.stack([mean, np.maximum(spread, 1e-3)]).astype(np.float32)
    return Normalisation(moments)


def padded_spread(values: np.ndarray, padding: float) -> np.ndarray:
    """Each channel's deviation, plus a share of the mean one, so that a nearly constant channel is not magnified."""
    spread = values.reshape(-1, values.shape[-1]).std(axis=0)
    return spread + padding * spread.mean()
