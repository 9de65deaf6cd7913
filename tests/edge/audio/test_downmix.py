import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twinear.audio.downmix import Downmixer


def mixed(*channels, rate=16000):
    return Downmixer(rate, len(channels))(np.column_stack(channels).astype(np.float32))


def hiss(seconds, level, seed=0, rate=16000):
    return np.random.default_rng(seed).normal(0, level, round(seconds * rate))


def kept(mono, sound):
    """The share of `sound` that is in `mono`."""
    return abs(np.dot(mono, sound) / np.dot(sound, sound))


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 384000])
@pytest.mark.parametrize("polarity", [1, -1])
@pytest.mark.parametrize("offsets", [(0.01, -0.01), (0.01, 0.01), (0.5, -0.3)])
def test_offsets_say_nothing_about_polarity(wail, rate, polarity, offsets):
    sound = 0.003 * wail(2, rate)
    mono = mixed(sound + offsets[0], polarity * sound + offsets[1], rate=rate)[rate // 20 :]
    assert kept(mono - mono.mean(), sound[rate // 20 :]) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("hertz", [0.5, 50])
def test_drift_or_hum_in_opposite_phase_does_not_cancel_a_quieter_sound(wail, hertz):
    sound, hum = 0.03 * wail(), 0.05 * np.sin(2 * np.pi * hertz * np.arange(48000) / 16000)
    assert kept(mixed(sound + hum, sound - hum), sound) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("first", [1, -1])
def test_a_loud_past_is_forgotten_within_a_second(first):
    loud, faint = hiss(10, 0.3), hiss(2, 0.001)
    mono = mixed(np.append(loud, faint), np.append(first * loud, -first * faint))
    assert kept(mono[-16000:], faint[-16000:]) == pytest.approx(1)


def test_a_verdict_outlasts_noise_and_a_change_of_the_louder_channel():
    sound = np.concatenate([hiss(1, 0.1), np.zeros(80000), hiss(0.01, 0.1), hiss(3, 0.1)])
    mono = mixed(sound + hiss(9.01, 0.001, seed=1), -sound + hiss(9.01, 0.001, seed=2))
    assert kept(mono[96000:96160], sound[96000:96160]) == pytest.approx(1, abs=0.01)
    assert kept(mono[800:], sound[800:]) == pytest.approx(1, abs=0.01)


def test_turning_a_channel_over_makes_no_click():
    tone = 0.5 * np.sin(2 * np.pi * 200 * np.arange(16000) / 16000 + 1)
    assert np.abs(np.diff(mixed(tone, -tone))).max() < 1.05 * np.abs(np.diff(tone)).max()


@settings(max_examples=25)
@given(st.lists(st.integers(0, 48000), max_size=30), st.sampled_from([2, 3, 8]), st.sampled_from([16000, 44100]))
def test_any_cuts_give_the_same_samples(cuts, channels, rate):
    random = np.random.default_rng(len(cuts))
    gains = (random.choice([-1, 0, 1], (24, channels)) * 10 ** random.uniform(-3, 0, (24, 1))).repeat(2000, axis=0)
    samples = (hiss(3, 0.2)[:, None] * gains).astype(np.float32)
    downmix, blocks = Downmixer(rate, channels), np.split(samples, sorted([*cuts, 254, 255, 256, 679, 680]))
    assert np.array_equal(np.concatenate(list(map(downmix, blocks))), Downmixer(rate, channels)(samples))
