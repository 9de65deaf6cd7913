"""A clip's spectrogram, without matplotlib."""

from itertools import pairwise
from pathlib import Path

import numpy as np

from twinear.audio.decoding import open_audio
from twinear.pages.png import png

_ROWS, _COLUMNS = 96, 480
_LOWEST_HZ, _HIGHEST_HZ = 100, 8000
_FRAME_SECONDS, _MOST_SECONDS = 0.032, 60
_RANGE_DB = 60
_COLOURS = [(8, 8, 24, 255), (70, 22, 110, 255), (180, 55, 110, 255), (250, 135, 60, 255), (255, 250, 190, 255)]
_PALETTE = np.column_stack([np.interp(np.linspace(0, 4, 64), range(5), each) for each in zip(*_COLOURS, strict=True)])


def spectrogram_png(path: Path) -> bytes:
    """Time runs to the right, and frequency upwards on a mel-like scale."""
    with open_audio(path) as recording:
        rate, blocks = recording.sample_rate, []
        for block in recording.blocks:
            blocks.append(block.mean(axis=1))
            if sum(map(len, blocks)) > _MOST_SECONDS * rate:
                break
    size = round(_FRAME_SECONDS * rate)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(np.concatenate(blocks), size // 2 + 1), size)
    hertz = np.geomspace(_LOWEST_HZ + 700, min(_HIGHEST_HZ, rate / 2) + 700, _ROWS + 1) - 700
    bins, taper, columns = (hertz * size / rate).astype(int), np.hanning(size), []
    edges = np.linspace(0, len(frames) - 1, _COLUMNS + 1).astype(int)
    for first, last in pairwise(edges):  # the loudest of a column's frames, so that no click is lost
        spectrum = np.abs(np.fft.rfft(frames[first : last + 1 : size // 2] * taper)).max(axis=0)
        columns.append(np.maximum.reduceat(spectrum, bins)[:-1])
    decibels = 20 * np.log10(np.array(columns).T[::-1] + 1e-9)
    shade = (1 + (decibels - max(decibels.max(), -80)) / _RANGE_DB).clip(0, 1)
    return png(shade * (len(_PALETTE) - 1), _PALETTE)
