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
_GREY = "#e2e2e2"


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
        alone = list(map(self._classifier.fusion.alone, range(len(self._classifier.manifest.streams))))
        for batch in self._classifier.score_windows(self._path):
            self._first_frames.append(batch.first_frames)
            beliefs = [fusion(batch.logits[:, [index]], batch.frame_power) for index, fusion in enumerate(alone)]
            self._beliefs.append(np.stack([each.masses for each in (*beliefs, batch.belief)], 1).astype(np.float32))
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
                areas = _draw_beliefs(axes, [0, *np.minimum(times, seconds), seconds], belief, shown, palette)
                axes.set(ylim=(0, 1.03), yticks=(0, 0.5, 1), ylabel=name)
            if events:
                _draw_events(panels[-1], events, colours)
            panels[-1].set(xlim=(0, seconds), xlabel="seconds")
            names = [*map(printable, colours), "best other class", UNKNOWN]
            figure.legend(areas, names, loc="outside right center", frameon=False)
            with atomic_path(self._out) as partial:
                figure.savefig(partial)


def _draw_beliefs(
    axes: Any, moments: Sequence[float], belief: np.ndarray, shown: Sequence[int], palette: Sequence[str]
) -> list[Any]:
    """Each class's own curve, since independent classes can be present together. Returns the legend's handles."""
    belief = np.pad(belief, ((1, 1), (0, 0)), "edge")
    unknown = axes.fill_between(moments, belief[:, -1], color=_GREY, linewidth=0)
    rest = np.delete(belief[:, :-1], shown, axis=1).max(axis=1, initial=0)
    (others,) = axes.plot(moments, rest, color="#555555", linewidth=0.7)
    curves = []
    for index, colour in zip(shown, palette, strict=False):
        axes.fill_between(moments, belief[:, index], color=colour, alpha=0.35, linewidth=0)
        curves += axes.plot(moments, belief[:, index], color=colour, linewidth=1.6)
    return [*curves, others, unknown]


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
