"""The audio on which the monitor is measured."""

from collections.abc import Iterator, Sequence

import numpy as np

from benchmarks.common import RATE
from twinear.audio.decoding import read_mono
from twinear.learn.dataset import Clip
from twinear_train.data.soundscapes import Scene, Sound, soundscapes, trimmed

SNR_DB = (6, 20)


def sounds_of(clips: Sequence[Clip]) -> list[Sound]:
    return [Sound((clip.label,), trimmed(read_mono(clip.path, RATE), RATE)) for clip in clips]


def mixed_scenes(clips: Sequence[Clip], backgrounds: Sequence[np.ndarray]) -> Iterator[Scene]:
    """Every clip once, in a slot of its own, over each background in turn."""
    return soundscapes([[sound] for sound in sounds_of(clips)], backgrounds, RATE, SNR_DB)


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
