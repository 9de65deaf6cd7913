"""Mixing channels down to one, so that a channel wired in opposite phase does not cancel the others."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Polarity is judged on the differences between samples taken at about this rate. Differences ignore an offset, and
# weigh mains hum 25 dB less than a tone of 1 kHz.
_PROBE_RATE = 5300
_SEGMENT_PROBES = 85  # 16 ms between verdicts
_REMEMBERED_SEGMENTS = 32
# Correlations with the loudest channel. Between the two the last verdict stands, so it outlasts silence and noise.
_OPPOSED, _AGREED = -0.7, 0.2


class _Turn(NamedTuple):
    frame: int  # where the signs begin to fade, over one segment, from `before` to `after`
    before: np.ndarray
    after: np.ndarray


class Downmixer:
    """Averages channels, turning over any that is the negative of the loudest. Block sizes change nothing."""

    def __init__(self, sample_rate: float, channels: int) -> None:
        self._step = max(1, round(sample_rate / _PROBE_RATE))
        self._segment_frames = self._step * _SEGMENT_PROBES
        self._frames_seen = self._segments_seen = 0
        self._probes = np.empty((channels, 0))  # of the segment that is not yet complete
        self._products = np.zeros((_REMEMBERED_SEGMENTS - 1, channels, channels))  # of the latest segments
        self._signs = np.ones(channels, np.float32)  # after the last turn
        self._turns: list[_Turn] = []  # not yet over

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if block.shape[1] == 1:
            return block[:, 0]
        start = self._frames_seen
        self._frames_seen += len(block)
        self._judge(block[-start % self._step :: self._step])
        parts, done = [], 0
        for frame, before, after in self._turns:
            first, last = np.clip([frame - start, frame - start + self._segment_frames], 0, len(block))
            progress = (np.arange(first, last) + (start - frame)).astype(np.float32)[:, None] / self._segment_frames
            parts += [_mix(block[done:first], before), _mix(block[first:last], before + (after - before) * progress)]
            done = last
        self._turns = [turn for turn in self._turns if turn.frame + self._segment_frames > self._frames_seen]
        rest = _mix(block[done:], self._signs)
        return np.concatenate([*parts, rest]) if parts else rest

    def _judge(self, probes: np.ndarray) -> None:
        """Adds a turn at the end of each segment that calls for one."""
        waiting = np.concatenate([self._probes, probes.T], axis=1)
        count = waiting.shape[1] // _SEGMENT_PROBES
        self._probes = waiting[:, count * _SEGMENT_PROBES :]
        if not count:
            return
        segments = waiting[:, : count * _SEGMENT_PROBES].reshape(-1, count, _SEGMENT_PROBES)
        changes = np.diff(segments)  # (channels, segments, probes)
        products = np.concatenate([self._products, np.einsum("asp,bsp->sab", changes, changes)])
        self._products = products[count:]
        first_end, self._segments_seen = self._segments_seen + 1, self._segments_seen + count
        if products.min() >= 0 and self._signs.min() > 0:  # most recordings
            return
        recent = sliding_window_view(products, _REMEMBERED_SEGMENTS, axis=0).sum(axis=-1)
        energy, rows = recent.diagonal(axis1=1, axis2=2), np.arange(count)  # (segments, channels)
        loudest = energy.argmax(axis=1)
        shared, scale = recent[rows, loudest], np.sqrt(energy * energy[rows, loudest, None])
        opposed, agreed = shared < _OPPOSED * scale, shared > _AGREED * scale
        row = 0
        while True:
            # The loudest channel keeps its sign, or a change of leader would turn the whole sound over.
            is_turned = self._signs != self._signs[loudest[row:], None]
            wrong = np.where(is_turned, agreed[row:], opposed[row:])
            if not wrong.any():
                return
            ahead = int(wrong.any(axis=1).argmax())
            before, self._signs = self._signs, np.where(wrong[ahead], -self._signs, self._signs)
            self._turns.append(_Turn((first_end + row + ahead) * self._segment_frames, before, self._signs))
            row += ahead + 1


def _mix(block: np.ndarray, gains: np.ndarray) -> np.ndarray:
    if (gains != 1).any():
        block = block * gains
    mono = block[:, 0] + block[:, 1]  # mean(axis=1) is thirty times slower
    for channel in range(2, block.shape[1]):
        mono += block[:, channel]
    mono *= np.float32(1 / block.shape[1])
    return mono
