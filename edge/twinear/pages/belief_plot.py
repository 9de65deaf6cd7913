"""The picture of what a model heard in one file. Needs the `plot` extra."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from twinear.classifier import Classifier
from twinear.common.files import PLOT_FILE, atomic_path, check_output
from twinear.errors import printable
from twinear.model.fusion import Evidence
from twinear.model.manifest import UNKNOWN
from twinear.pages.spectrogram import MOST_COLUMNS, draw_spectrogram, new_figure

_MOST_CLASSES = 9
_GREY = "#c8c8c8"


class Span(Protocol):
    @property
    def label(self) -> str: ...
    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...


class FilePlot:
    """Notes the beliefs as a file's evidence passes through, so that a picture costs no second run of the networks."""

    def __init__(self, classifier: Classifier, path: Path, out: Path) -> None:
        check_output(out, PLOT_FILE, [path])
        self._classifier, self._path, self._out = classifier, path, out
        self._first_frames: list[np.ndarray] = []
        self._beliefs: list[np.ndarray] = []  # each (windows, streams + 1, classes + 1)

    def evidence(self) -> Iterator[Evidence]:
        for batch in self._classifier.score_windows(self._path):
            self._first_frames.append(batch.first_frames)
            beliefs = [np.exp(batch.log_probabilities), batch.belief.masses[:, None]]
            self._beliefs.append(np.concatenate(beliefs, axis=1, dtype=np.float32))
            yield batch

    def draw(self, events: Sequence[Span] = ()) -> None:
        """The spectrogram, each stream's belief and the fused belief over time, and any events."""
        manifest = self._classifier.manifest
        starts = np.concatenate(self._first_frames) * manifest.front_end.hop_seconds
        times = _thinned(starts + manifest.front_end.window_seconds / 2)
        names = [*(f"{stream.name} stream" for stream in manifest.streams), "fused"]
        beliefs = dict(zip(names, _thinned(np.concatenate(self._beliefs)).swapaxes(0, 1), strict=True))
        fused, classes = beliefs["fused"][:, :-1], manifest.classes
        peaks = np.max([belief[:, :-1].max(axis=0) for belief in beliefs.values()], axis=0)
        ranked = np.argsort(-fused.max(axis=0) - peaks)
        shown = sorted(index for index in ranked[:_MOST_CLASSES] if peaks[index] > 0.15)
        palette = [f"C{number}" for number in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
        colours = {classes[index]: colour for index, colour in zip(shown, palette, strict=False)}

        heights = [1.8, *[1] * (len(beliefs) - 1), 1.4, *[0.2 * len({event.label for event in events})] * bool(events)]
        with new_figure(11, sum(heights) + 1.6) as figure:
            panels = figure.subplots(len(heights), sharex=True, height_ratios=heights)
            seconds = draw_spectrogram(panels[0], self._classifier.features, self._path)
            panels[0].set_title(printable(self._path.name))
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
            with atomic_path(self._out) as partial:
                figure.savefig(partial)


def _thinned(rows: np.ndarray) -> np.ndarray:
    """The means of runs of rows, few enough to draw."""
    return np.array([run.mean(axis=0) for run in np.array_split(rows, min(len(rows), MOST_COLUMNS))])


def _draw_events(axes: Any, events: Sequence[Span], colours: dict[str, str]) -> None:
    labels = sorted({event.label for event in events})
    for row, label in enumerate(labels):
        spans = [(event.start, event.end - event.start) for event in events if event.label == label]
        axes.broken_barh(spans, (row - 0.35, 0.7), color=colours.get(label, "#555555"))
    axes.set_yticks(range(len(labels)), list(map(printable, labels)))
    axes.set_ylim(len(labels) - 0.5, -0.5)
