"""What to do about copies among clips, so that no sound is on both sides of a split or counted twice."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from twinear.errors import printable
from twinear.learn.dataset import Clip, live_session
from twinear.learn.fingerprint import fingerprint_file
from twinear.learn.matching import find_matches

log = logging.getLogger(__name__)
_PAIRS_NAMED = 5
_Audio = TypeVar("_Audio", Path, Clip)


def group_copies(clips: Sequence[Clip], digests: Sequence[str], fingerprints: Sequence[np.ndarray]) -> dict[int, Clip]:
    """The clips to keep, by index. Recordings that share a sound become one recording.

    Equal digests mean equal samples. Such clips are kept once, or not at all if their labels differ. Clips that
    only sound the same are all kept, since a quiet event may be what tells them apart.
    """
    originals: dict[str, int] = {}
    links, disputed = [], set()
    for index, (clip, digest) in enumerate(zip(clips, digests, strict=True)):
        if (first := originals.setdefault(digest, index)) != index:
            links.append((first, index))
            same_label = clips[first].labels == clip.labels
            action = "using it once" if same_label else "leaving both out, as their labels differ"
            log.warning("%s is the same sound as %s; %s", printable(clip.name), printable(clips[first].name), action)
            if not same_label:
                disputed.add(digest)
    distinct = list(originals.values())
    found = _matches([clips[index].path for index in distinct], [fingerprints[index] for index in distinct])
    matches = [(distinct[one], distinct[other]) for one, other in found]
    _report([(clips[one], clips[other]) for one, other in matches if clips[one].recording != clips[other].recording])
    leaders = _leaders(len(clips), [*links, *matches, *_recording_links(clips)])
    return {
        index: replace(clips[index], recording=clips[leaders[index]].recording)
        for digest, index in originals.items()
        if digest not in disputed
    }


def copied_from(known: Mapping[_Audio, np.ndarray], new: Mapping[_Audio, np.ndarray]) -> set[_Audio]:
    """The new files or clips that hold the audio of a known one, going by their fingerprints."""
    paths = [Path(each) for each in (*known, *new)]
    leaders = _leaders(len(paths), _matches(paths, [*known.values(), *new.values()]))
    return {path for path, leader in zip(new, leaders[len(known) :], strict=True) if leader < len(known)}


def distinct_files(paths: Sequence[Path]) -> list[Path]:
    """Of files that hold the same audio, only the longest."""
    if len(paths) < 2:
        return list(paths)
    fingerprints = list(map(fingerprint_file, paths))
    order = sorted(range(len(paths)), key=lambda index: -len(fingerprints[index]))
    leaders = _leaders(len(paths), find_matches([fingerprints[index] for index in order]))
    kept = {index: order[leader] for index, leader in zip(order, leaders, strict=True)}
    for index, longest in sorted(kept.items()):
        if index != longest:
            log.warning("%s", printable(f"{paths[index]} repeats the audio of {paths[longest]}; counting it once"))
    return [path for index, path in enumerate(paths) if kept[index] == index]


def _matches(paths: Sequence[Path], fingerprints: Sequence[np.ndarray]) -> list[tuple[int, int]]:
    """Takes of a doorbell that rings from start to end sound like copies, but two live sessions cannot be."""
    sessions = list(map(live_session, paths))
    return [pair for pair in find_matches(fingerprints) if len({sessions[index] for index in pair} - {None}) < 2]


def _recording_links(clips: Sequence[Clip]) -> list[tuple[int, int]]:
    firsts: dict[str, int] = {}
    return [(firsts.setdefault(clip.recording, index), index) for index, clip in enumerate(clips)]


def _leaders(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each item, the lowest item that a chain of links connects it to."""
    parents = list(range(count))

    def leader(item: int) -> int:
        while parents[item] != item:
            parents[item] = parents[parents[item]]
            item = parents[item]
        return item

    for link in links:
        lower, higher = sorted(map(leader, link))
        parents[higher] = lower
    return list(map(leader, range(count)))


def _report(pairs: Sequence[tuple[Clip, Clip]]) -> None:
    """Names the first few pairs, and every pair whose labels differ."""
    if pairs:
        log.warning("Pairs of files that hold the same audio, and so count as one recording: %d", len(pairs))
    for number, (one, other) in enumerate(pairs):
        if one.label != other.label:
            log.warning(
                "  %s", printable(f"{one.name} ({one.label}) and {other.name} ({other.label}): check the labels")
            )
        elif number < _PAIRS_NAMED:
            log.warning("  %s", printable(f"{one.name} and {other.name}"))
