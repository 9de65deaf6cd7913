"""The audio that the backbones hear: permissively licensed recordings and generated sound, freely mixed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twinear.audio.decoding import read_mono
from twinear.audio.finding import find_audio
from twinear_train.data import acoustics, synthesis
from twinear_train.data.synthesis import Rng, log_uniform, unit_rms
from twinear_train.pretrain import speech_and_music

SONIC_PI_SAMPLES = Path("/usr/share/sonic-pi/samples")
# Kept for testing, or under a licence that is not permissive.
UNHEARD_BACKGROUNDS = ("coffee-shop", "summer-night", "boat", "wind", "running_tap")
_UNHEARD_ESC_FOLD = "5"
_SAMPLING_PLUS = {40730, 96460}
_ALSO_IN_URBANSOUND = {
    *(9032, 30226, 30344, 32318, 44831, 50668, 59513, 65750, 85362, 97392, 100032, 110389, 114280, 114587),
    *(116400, 117271, 118072, 118964, 144028, 155312, 157695, 163459, 170015, 180256, 180977, 183992),
    *(184575, 191687, 192236, 194754, 199261, 203128, 207124, 208030),
}
# How often each kind of source is drawn.
_SHARES = {"esc": 0.3, "ambient": 0.1, "samples": 0.07, "speech": 0.09, "music": 0.12, "synthetic": 0.32}

Sources = dict[str, list[np.ndarray]]


def allowed_recordings(data: Path) -> dict[str, list[Path]]:
    def allowed(clip: Path) -> bool:
        fold, recording, _ = clip.stem.split("-")
        return fold != _UNHEARD_ESC_FOLD and int(recording) not in _SAMPLING_PLUS | _ALSO_IN_URBANSOUND

    return {
        "esc": [clip for clip in find_audio(data / "esc10") if allowed(clip)],
        "ambient": [path for path in find_audio(data / "ambient") if path.stem not in UNHEARD_BACKGROUNDS],
    }


def recorded_sources(data: Path, rate: int) -> Sources:
    paths = {**allowed_recordings(data), "samples": list(find_audio(SONIC_PI_SAMPLES))}
    return {kind: _audible([read_mono(path, rate) for path in files]) for kind, files in paths.items()}


def generated_sources(rng: Rng, rate: int, count: int) -> Sources:
    """`count` synthetic sounds, and a fifth as many each of speech and music."""
    families = list(synthesis.FAMILIES.values())[2:] + [synthesis.motor, synthesis.engine, synthesis.calls] * 2
    families += [synthesis.hiss, synthesis.hum]
    return {
        "synthetic": _audible([families[index % len(families)](rng, 4 * rate, rate) for index in range(count)]),
        "speech": _audible([speech_and_music.speech(rng, rate) for _ in range(count // 5)]),
        "music": _audible(speech_and_music.music(rng, rate, count // 5)),
    }


def _audible(sounds: Sequence[np.ndarray]) -> list[np.ndarray]:
    loud = [(sound, np.flatnonzero(np.abs(sound) > 1e-3)) for sound in sounds]
    return [sound[places[0] : places[-1]] for sound, places in loud if len(places) > 200]


def scene(rng: Rng, sources: Sources, length: int, rate: int) -> np.ndarray:
    """One to four sources at random speeds and levels, in a room, through a microphone."""
    layers = [
        layer(rng, sources, rng.choice(list(_SHARES), p=list(_SHARES.values())), length, rate)
        for _ in range(rng.choice([1, 2, 3, 4], p=[0.25, 0.4, 0.25, 0.1]))
    ]
    sound = layers[0]
    for quieter in layers[1:]:
        sound = sound + quieter * np.float32(log_uniform(rng, 0.04, 1))
    sound = unit_rms(acoustics.colour(rng, sound, rate, depth_db=rng.uniform(1, 7), room=rng.random() < 0.5))
    sound = over_ambience(rng, sources, sound, 0.6)
    if rng.random() < 0.08:
        sound = np.tanh(sound * np.float32(log_uniform(rng, 0.3, 3)))
    if rng.random() < 0.05:  # a short clip, padded
        sound[rng.integers(rate // 10, length) :] = 0
    return sound * np.float32(0.1)


def over_ambience(rng: Rng, sources: Sources, sound: np.ndarray, chance: float) -> np.ndarray:
    """Most recordings have a floor of distant sound."""
    if rng.random() >= chance:
        return sound
    floor = acoustics.excerpt(rng, sources["ambient"][rng.integers(len(sources["ambient"]))], len(sound))
    return acoustics.add_noise(sound, floor, rng.uniform(5, 40))


def layer(rng: Rng, sources: Sources, kind: str, length: int, rate: int, speed_spread: float = 0.3) -> np.ndarray:
    """One source, or a crowd of speakers."""
    crowd = rng.integers(2, 6) if kind == "speech" and rng.random() < 0.4 else 1
    speed = np.exp(rng.normal(0.15, 0.2) if kind == "speech" else rng.normal(0, speed_spread))
    needed = int(length * speed) + 8
    mixed = np.zeros(needed, np.float32)
    for _ in range(crowd):
        sound = sources[kind][rng.integers(len(sources[kind]))]
        if len(sound) < needed:
            sound = np.pad(sound, (0, int(rng.uniform(0, 0.7) * rate)))
        mixed += acoustics.excerpt(rng, sound, needed)
    if rng.random() < 0.05:
        mixed = mixed[::-1].copy()
    return unit_rms(np.resize(acoustics.change_speed(mixed, speed), length))
