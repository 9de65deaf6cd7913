import numpy as np
import pytest

from twinear.events.scoring import Detection
from twinear_train.data.soundscapes import CONDITIONS, Sound, condition_scenes, score_conditions, trimmed

RATE = 16_000
TONES = {"low": 500, "high": 6000, "stranger": 1500}


def tone(hertz, seconds=2):
    return np.sin(2 * np.pi * hertz * np.arange(seconds * RATE) / RATE).astype(np.float32)


@pytest.fixture(scope="module")
def scenes():
    sounds = [Sound((label,), tone(hertz)) for label, hertz in TONES.items()]
    noise = np.random.default_rng(0).standard_normal(5 * RATE, np.float32)
    return list(condition_scenes(sounds, [noise], ["low", "high"], RATE))


@pytest.mark.parametrize(
    ("name", "levels"), [("quiet", (-26, -56)), ("background", (-25.6, -36)), ("faint", (-56, -86))]
)
def test_the_levels_of_the_sound_and_the_background(scenes, name, levels):
    scene = dict(scenes)[name]
    parts = scene.samples[int(scene.sounds[0].start * RATE) :][: 2 * RATE], scene.samples[:RATE]
    assert [20 * np.log10(part.std()) for part in parts] == pytest.approx(levels, abs=0.3)


def test_a_detector_of_tones_loses_the_high_one_at_8_khz(scenes):
    def detect(samples):
        spectra = np.abs(np.fft.rfft(samples.reshape(-1, 9 * RATE)))
        return [
            Detection(label, 9 * slot + 3, 9 * slot + 4, 0)
            for slot, spectrum in enumerate(spectra)
            for label in ("low", "high")
            if spectrum[9 * TONES[label]] > 0.3 * spectra.max()
        ]

    scores = score_conditions(detect, scenes, ["low", "high"], RATE)
    assert list(scores) == list(CONDITIONS) and scores["pairs"].seconds == 9
    found = {name: [tally.found for tally in score.classes.values()] for name, score in scores.items()}
    assert found.pop("g711") == [1, 0] and found.pop("aac")[0] == 1
    assert all(counts == [1, 1] for counts in found.values())
    assert (scores["quiet"].strangers, scores["quiet"].total.false) == (1, 0)


def test_a_long_clip_gives_its_loudest_sound():
    samples = np.concatenate([0.3 * tone(500), np.zeros(9 * RATE), tone(900), np.zeros(RATE)])
    assert np.array_equal(trimmed(samples, RATE), tone(900))
