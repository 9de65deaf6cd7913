"""Figures and spectrograms. Needs the `plot` extra."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from twinear.audio.decoding import mono_blocks
from twinear.features.extraction import Features
from twinear.features.framing import Framer

MOST_COLUMNS = 2000
_RANGE_DB = 65


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """A figure in which class and file names stay text, dollar signs included."""
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9, "axes.titlelocation": "left"}):
        yield Figure((width, height), dpi=100, layout="constrained")


def draw_spectrogram(axes: Any, features: Features, path: Path) -> float:
    """Draws the file's mel spectrogram, and returns its length in seconds."""
    settings = features.settings
    mel, seconds = _mel_columns(features, path)
    decibels = 20 / settings.power * np.log10(mel.T + 1e-20)
    top = max(decibels.max(), -60)
    extent = (0, seconds, -0.5, len(decibels) - 0.5)
    axes.imshow(decibels, "magma", aspect="auto", origin="lower", vmin=top - _RANGE_DB, vmax=top, extent=extent)
    centres = features.front_end.banks.mel.argmax(axis=0) * settings.sample_rate / settings.fft_size
    ticks = [hertz for hertz in (250, 500, 1000, 2000, 4000, 8000) if centres[0] < hertz < centres[-1]]
    axes.set_yticks(np.interp(ticks, centres, np.arange(len(centres))), [f"{hertz / 1000:g}" for hertz in ticks])
    axes.set_ylabel("kHz")
    return seconds


def _mel_columns(features: Features, path: Path) -> tuple[np.ndarray, float]:
    """(columns, bands). A long file is thinned as it is read, keeping peaks."""
    settings, framer, samples = features.settings, Framer(features), 0
    columns = pending = np.empty((0, features.front_end.width("log_mel")), np.float32)
    frames_per_column = 1
    padding = np.zeros(settings.samples_for(features.frame_group), np.float32)
    for block in itertools.chain(mono_blocks(path, settings.sample_rate), [padding]):
        framer.add(block)
        samples += len(block)
        if framer.frames_ready:
            pending = np.vstack([pending, framer.take(framer.frames_ready)[:, features.mel_columns]])
        whole, pending = np.split(pending, [len(pending) // frames_per_column * frames_per_column])
        columns = np.vstack([columns, whole.reshape(-1, frames_per_column, whole.shape[1]).max(axis=1)])
        if len(columns) > 2 * MOST_COLUMNS:
            if len(columns) % 2:
                columns, pending = columns[:-1], np.vstack([columns[-1:].repeat(frames_per_column, axis=0), pending])
            columns, frames_per_column = np.maximum(columns[::2], columns[1::2]), 2 * frames_per_column
    seconds = (samples - len(padding)) / settings.sample_rate
    return columns[: math.ceil(seconds / settings.hop_seconds / frames_per_column)], seconds
