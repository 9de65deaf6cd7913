"""Pictures of what a model heard. Needs the `plot` extra."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from twinear.audio import mono_blocks
from twinear.classifier import Classifier
from twinear.errors import TwinearError, printable
from twinear.features import FRAME_GROUP, Features
from twinear.files import atomic_path
from twinear.manifest import UNKNOWN

_FORMATS = (".png", ".svg", ".pdf")
_MOST_COLUMNS = 2000
_MOST_CLASSES = 9
_RANGE_DB = 65
_GREY = "#c8c8c8"


class Span(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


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
    settings, waiting, samples = features.settings, np.empty(0, np.float32), 0
    columns = pending = np.empty((0, features.front_end.width("log_mel")), np.float32)
    frames_per_column = 1
    padding = np.zeros(settings.samples_for(FRAME_GROUP), np.float32)
    for block in itertools.chain(mono_blocks(path, settings.sample_rate), [padding]):
        waiting, samples = np.concatenate([waiting, block]), samples + len(block)
        if count := settings.frames_in(len(waiting)) // FRAME_GROUP * FRAME_GROUP:
            pending = np.vstack([pending, features.frames(waiting, count)[:, features.mel_columns]])
            waiting = waiting[count * settings.hop_samples :]
        whole, pending = np.split(pending, [len(pending) // frames_per_column * frames_per_column])
        columns = np.vstack([columns, whole.reshape(-1, frames_per_column, whole.shape[1]).max(axis=1)])
        if len(columns) > 2 * _MOST_COLUMNS:
            if len(columns) % 2:
                columns, pending = columns[:-1], np.vstack([columns[-1:].repeat(frames_per_column, axis=0), pending])
            columns, frames_per_column = np.maximum(columns[::2], columns[1::2]), 2 * frames_per_column
    seconds = (samples - len(padding)) / settings.sample_rate
    return columns[: math.ceil(seconds / settings.hop_seconds / frames_per_column)], seconds


def plot_file(classifier: Classifier, path: Path, out: Path, events: Sequence[Span] = ()) -> None:
    """The spectrogram, each stream's belief and the fused belief over time, and any events."""
    if out.suffix.lower() not in _FORMATS:
        raise TwinearError(f"Cannot draw to {out}", f"End its name with {', '.join(_FORMATS)}")
    times, beliefs = _beliefs(classifier, path)
    fused, classes = beliefs["fused"][:, :-1], classifier.classes
    peaks = np.max([belief[:, :-1].max(axis=0) for belief in beliefs.values()], axis=0)
    ranked = np.argsort(-fused.max(axis=0) - peaks)
    shown = sorted(index for index in ranked[:_MOST_CLASSES] if peaks[index] > 0.15)
    palette = [f"C{number}" for number in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    colours = {classes[index]: colour for index, colour in zip(shown, palette, strict=False)}

    heights = [1.8, *[1] * (len(beliefs) - 1), 1.4, *[0.2 * len({event.label for event in events})] * bool(events)]
    with new_figure(11, sum(heights) + 1.6) as figure:
        panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        seconds = draw_spectrogram(panels[0], classifier.features, path)
        panels[0].set_title(printable(path.name))
        for axes, (name, belief) in zip(panels[1:], beliefs.items(), strict=False):
            rest = belief[:, :-1].sum(axis=1) - belief[:, shown].sum(axis=1)
            layers = np.pad(np.vstack([belief[:, shown].T, rest, belief[:, -1]]), ((0, 0), (1, 1)), "edge")
            moments = [0, *np.minimum(times, seconds), seconds]
            areas = axes.stackplot(moments, layers, colors=[*colours.values(), "#555555", _GREY], linewidth=0)
            axes.set(ylim=(0, 1), yticks=(0, 0.5, 1), ylabel=name)
        if events:
            _draw_events(panels[-1], events, colours)
        panels[-1].set(xlim=(0, seconds), xlabel="seconds")
        names = [*map(printable, colours), "other classes", UNKNOWN]
        figure.legend(areas, names, loc="outside right center", frameon=False)
        with atomic_path(out) as partial:
            figure.savefig(partial)


def _beliefs(classifier: Classifier, path: Path) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The middle of each window, and (windows, classes + 1) for each stream and for the fusion."""
    settings, frames, rows = classifier.manifest.front_end, [], []
    for evidence in classifier.listen_to(path):
        frames.append(evidence.first_frames)
        rows.append(np.concatenate([np.exp(evidence.log_probabilities), evidence.belief.masses[:, None]], axis=1))
    times = np.concatenate(frames) * settings.hop_seconds + settings.window_seconds / 2
    starts = np.arange(0, len(times), math.ceil(len(times) / _MOST_COLUMNS))
    sizes = np.diff([*starts, len(times)])
    means = np.add.reduceat(np.concatenate(rows), starts) / sizes[:, None, None]
    names = [*(f"{stream.name} stream" for stream in classifier.manifest.streams), "fused"]
    return np.add.reduceat(times, starts) / sizes, dict(zip(names, means.swapaxes(0, 1), strict=True))


def _draw_events(axes: Any, events: Sequence[Span], colours: dict[str, str]) -> None:
    labels = sorted({event.label for event in events})
    for row, label in enumerate(labels):
        spans = [(event.start, event.end - event.start) for event in events if event.label == label]
        axes.broken_barh(spans, (row - 0.35, 0.7), color=colours.get(label, "#555555"))
    axes.set_yticks(range(len(labels)), list(map(printable, labels)))
    axes.set_ylim(len(labels) - 0.5, -0.5)
