"""Soundscapes with known events, and the scoring of what a detector finds in them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from benchmarks.common import RATE
from twinear.audio.decoding import read_mono
from twinear.events.tracker import Event, EventTracker
from twinear.learn.dataset import Clip
from twinear.results import Decision
from twinear_train.data.acoustics import add_noise, excerpt

SLOT_SECONDS, CLIPS_PER_SCENE = 9, 12
SNR_DB = (6, 20)
_BACKGROUND_RMS = 0.005


@dataclass(frozen=True)
class Truth:
    label: str
    start: float
    end: float


@dataclass
class Tally:
    seconds: float = 0
    truths: int = 0
    wrong: int = 0  # during a clip, but of another class or a second event for it
    stray: int = 0  # where there is only background
    delays: list[float] = field(default_factory=list)  # one for each hit

    @property
    def precision(self) -> float:
        return len(self.delays) / max(1, len(self.delays) + self.wrong + self.stray)

    @property
    def recall(self) -> float:
        return len(self.delays) / self.truths

    @property
    def f1(self) -> float:
        return 2 * len(self.delays) / (self.truths + len(self.delays) + self.wrong + self.stray)

    def add(self, announced: Sequence[tuple[Event, float]], truths: Sequence[Truth], seconds: float) -> None:
        """A hit has the clip's class and overlaps it. Each clip can be hit once."""
        self.seconds, self.truths, waiting = self.seconds + seconds, self.truths + len(truths), set(truths)
        for event, when in announced:
            during = [truth for truth in truths if event.start < truth.end and event.end > truth.start]
            if hit := next((truth for truth in during if truth.label == event.label and truth in waiting), None):
                waiting.remove(hit)
                self.delays.append(when - hit.start)
            elif during:
                self.wrong += 1
            else:
                self.stray += 1


def soundscapes(clips: Sequence[Clip], backgrounds: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, list[Truth]]]:
    """Every clip once, in a slot of its own, over each background in turn."""
    rng, slot = np.random.default_rng(0), SLOT_SECONDS * RATE
    order = rng.permutation(len(clips))
    for number, first in enumerate(range(0, len(clips), CLIPS_PER_SCENE)):
        chosen, background = order[first : first + CLIPS_PER_SCENE], backgrounds[number % len(backgrounds)]
        scene, truths = excerpt(rng, background, len(chosen) * slot) * (_BACKGROUND_RMS / background.std()), []
        for place, index in enumerate(chosen):
            sound = _trimmed(read_mono(clips[index].path, RATE))
            start = place * slot + int(rng.uniform(2, 2.5) * RATE)
            under = scene[start : start + len(sound)]
            under[:] = add_noise(under, sound, -rng.uniform(*SNR_DB))
            truths.append(Truth(clips[index].label, start / RATE, (start + len(sound)) / RATE))
        yield scene.clip(-1, 1), truths


def _trimmed(sound: np.ndarray) -> np.ndarray:
    """Without the lead and tail that are 20 dB under the loudest 20 ms, so that a clip starts when its sound does."""
    frame = RATE // 50
    power = np.square(sound[: len(sound) // frame * frame]).reshape(-1, frame).mean(axis=1)
    loud = np.flatnonzero(power >= power.max() / 100)
    return sound[loud[0] * frame : (loud[-1] + 1) * frame]


def announced_events(tracker: EventTracker, decisions: Iterable[Decision]) -> list[tuple[Event, float]]:
    """Each finished event, with the time in the audio at which it was announced."""
    when, finished = {}, []
    for decision in decisions:
        for event in tracker.update(decision):
            if event.ended_by:
                finished.append(event)
            else:
                when[event.id] = decision.end
    return [(event, when[event.id]) for event in [*finished, *tracker.close("end_of_input")]]


def idle_sounds(seconds: int = 20) -> dict[str, np.ndarray]:
    """What a microphone gives when nothing happens, each at three levels."""
    rng, time = np.random.default_rng(0), np.arange(seconds * RATE) / RATE
    white = rng.standard_normal(len(time))
    sounds = {"white hiss": white}
    sounds["pink hiss"] = np.fft.irfft(np.fft.rfft(white) / np.sqrt(np.fft.rfftfreq(len(time), 1 / RATE).clip(20)))
    for mains in (50, 60):
        sounds[f"{mains} Hz hum"] = np.sin(2 * np.pi * mains * time) + 0.01 * white
        sounds[f"{mains} Hz buzz"] = sum(np.sin(2 * np.pi * mains * k * time) / k for k in range(1, 12)) + 0.01 * white
    return {"silence": np.zeros(len(time), np.float32)} | {
        f"{name} at {level} dB": (sound / sound.std() * 10 ** (level / 20)).astype(np.float32)
        for name, sound in sounds.items()
        for level in (-70, -50, -30)
    }
