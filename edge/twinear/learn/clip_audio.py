"""The samples of clips, with each file decoded once however many clips it holds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from twinear.audio.decoding import mono_blocks
from twinear.errors import AudioError
from twinear.learn.dataset import Clip
from twinear.learn.marks import LONGEST_STRETCH_SECONDS


def by_file(clips: Sequence[Clip]) -> list[list[int]]:
    """The indexes of the clips that one pass can read: a whole file, or the spans of one file in their order."""
    groups: dict[str | int, list[int]] = {}
    for index in sorted(range(len(clips)), key=lambda index: clips[index].start):
        groups.setdefault(clips[index].file if clips[index].is_span else index, []).append(index)
    return list(groups.values())


def clip_blocks(clips: Sequence[Clip], rate: int) -> Iterator[Iterable[np.ndarray]]:
    """For each clip of one group of `by_file`, its mono samples in blocks."""
    blocks = mono_blocks(clips[0].path, rate)
    held, position = np.empty(0, np.float32), 0  # of the first sample held
    with closing(blocks):  # type: ignore[type-var]
        for clip in clips:
            if clip.end is None:
                yield blocks
                continue
            first = round(clip.start * rate)
            stop, pieces, reached = max(round(clip.end * rate), first + 1), [held], position + len(held)
            while reached < stop and (block := next(blocks, None)) is not None:
                if reached <= first:
                    pieces, position = [], reached
                pieces.append(block)
                reached += len(block)
            if reached <= first:
                raise AudioError(f"{clip.file} ends before its mark at {clip.start:g} s", "Put the whole file back")
            held, position = np.concatenate(pieces)[first - position :], first
            yield [held[: stop - first]]


def clip_samples(clips: Sequence[Clip], rate: int) -> Iterator[tuple[Clip, np.ndarray]]:
    """File by file. Of a clip that is longer than a minute, only about the first minute."""
    for group in by_file(clips):
        members = [clips[index] for index in group]
        for clip, blocks in zip(members, clip_blocks(members, rate), strict=True):
            pieces, count = [], 0
            for block in blocks:
                pieces.append(block)
                if (count := count + len(block)) >= LONGEST_STRETCH_SECONDS * rate:
                    break
            yield clip, np.concatenate(pieces)
