"""Cuts a stream of samples into feature windows, holding no more than the next window needs."""

from collections.abc import Iterator

import numpy as np

from twinear.features.extraction import FRAME_GROUP, Features, Windows

_FRAMES_AT_ONCE = 80 * FRAME_GROUP  # few enough to stay in cache, enough to hide numpy's call overhead


class Windower:
    def __init__(self, features: Features) -> None:
        self._features = features
        self._settings = features.settings
        self._samples = np.empty(0, np.float32)  # from the start of the first frame not yet computed
        self._rows = np.empty((0, features.row_width), np.float32)  # the latest frames
        self._frames_done = 0
        self._next_start = 0

    @property
    def samples_wanted(self) -> int:
        """How many more samples complete the next window."""
        frames = self._next_start + self._settings.window_frames - self._frames_done
        return self._settings.samples_for(_whole_groups(frames)) - len(self._samples)

    def feed(self, samples: np.ndarray) -> Iterator[Windows]:
        """Takes mono float32 at the model's rate, and yields the windows that it completes, in batches."""
        self._samples = np.concatenate([self._samples, samples])
        while self.samples_wanted <= 0:
            available = self._settings.frames_in(len(self._samples))
            self._compute(min(available - available % FRAME_GROUP, _FRAMES_AT_ONCE))
            if starts := self._take_starts():
                yield self._windows(starts)

    def finish(self, samples: np.ndarray) -> Iterator[Windows]:
        """Takes the last samples. Audio shorter than a window is padded; a tail gets a window of its own."""
        settings = self._settings
        batch = settings.samples_for(_FRAMES_AT_ONCE)
        head = max(0, len(samples) - batch)
        yield from self.feed(samples[:head])
        self._samples = np.concatenate([self._samples, samples[head:]])
        if self._frames_done == 0 and len(self._samples) == 0:
            return
        if frames := max(settings.frames_in(len(self._samples)), settings.window_frames - self._frames_done):
            padding = np.zeros(max(0, settings.samples_for(_whole_groups(frames)) - len(self._samples)), "f")
            self._samples = np.concatenate([self._samples, padding])
            self._compute(frames)
        starts = self._take_starts()
        last_possible = self._frames_done - settings.window_frames
        unheard_frames = last_possible - (self._next_start - settings.window_hop_frames)
        if unheard_frames > min(2, settings.window_hop_frames // 8):
            starts.append(last_possible)
        if starts:
            yield self._windows(starts)

    def _compute(self, frames: int) -> None:
        rows = self._features.frames(self._samples, _whole_groups(frames))[:frames]
        still_needed = self._settings.window_frames
        self._rows = np.concatenate([self._rows[-still_needed:], rows])
        self._samples = self._samples[frames * self._settings.hop_samples :]
        self._frames_done += frames

    def _take_starts(self) -> list[int]:
        hop = self._settings.window_hop_frames
        starts = list(range(self._next_start, self._frames_done - self._settings.window_frames + 1, hop))
        self._next_start += hop * len(starts)
        return starts

    def _windows(self, starts: list[int]) -> Windows:
        first_frame = self._frames_done - len(self._rows)
        return self._features.windows(self._rows, np.array(starts, np.int64) - first_frame, first_frame)


def clip_windows(features: Features, samples: np.ndarray) -> Iterator[Windows]:
    """The windows of a whole clip, in batches."""
    return Windower(features).finish(samples)


def _whole_groups(frames: int) -> int:
    return frames + -frames % FRAME_GROUP
