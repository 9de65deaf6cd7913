"""Microphones as boards have them, through the real PortAudio and ALSA."""

from contextlib import contextmanager

import numpy as np
import pytest

from tests.edge.monitor.virtual_microphone import RATE, virtual_microphone
from twinear.monitor.sources.microphone import open_microphone
from twinear.monitor.sources.source import is_dead

LIVE, SILENT, STALLED = "microphone.monitor", "spare.monitor", "unrouted"
USB = "USB PnP Audio Device: Audio (hw:2,0)"


@pytest.fixture
def microphone():
    with virtual_microphone() as microphone:
        yield microphone


@contextmanager
def opened(microphone, name=""):
    with pytest.MonkeyPatch.context() as patch:
        for key, value in microphone.environment.items():
            patch.setenv(key, value)
        with open_microphone(name) as source:
            yield source


def first_sound(source):
    return next(samples for samples in (source.read().samples for _ in range(200)) if samples.all())


def start_sound(microphone):
    microphone.play(np.tile([0.1, -0.1], 30 * RATE))
    with opened(microphone, USB) as source:
        first_sound(source)


def test_a_32_bit_microphone_gives_exact_zeros_when_dead_and_exact_samples_when_live(microphone):
    microphone.allow_48k_stereo_only()
    microphone.allow_32_bit_only()
    with opened(microphone) as source:
        assert not any(source.read().samples.any() for _ in range(3))
        microphone.play(np.tile([1, -1, 1 / 32768, -3 / 32768], 5 * RATE))
        assert np.unique(first_sound(source)).tolist() == [-32768, -3, 1, 32767]


def test_an_overrun_is_counted_and_audio_goes_on(microphone):
    microphone.overrun_once()
    with opened(microphone) as source:
        lost = [source.read().lost_seconds for _ in range(6)]
    assert lost[3] > 0.85 and lost[:3] + lost[4:] == [0] * 5


@pytest.mark.parametrize("default", [SILENT, STALLED])
def test_a_jetsons_dead_default_gives_way_to_the_usb_microphone(microphone, default):
    microphone.add_silent_device()
    microphone.add_stalled_device(STALLED)
    ape = {f"NVIDIA Jetson Orin Nano APE: - (hw:1,{number})": default for number in range(20)}
    microphone.add_cards(default, {**ape, USB: LIVE})
    start_sound(microphone)
    with opened(microphone) as source:
        assert source.name == USB and first_sound(source).any()


def test_a_live_default_and_a_named_microphone_are_never_left(microphone):
    microphone.add_silent_device()
    microphone.add_cards(LIVE, {"I2S: - (hw:1,0)": SILENT, USB: LIVE})
    start_sound(microphone)
    for name, expected in (("", "default"), ("I2S", "I2S: - (hw:1,0)")):
        with opened(microphone, name) as source:
            assert source.name == expected


def test_with_every_card_dead_the_default_is_the_one_reported(microphone):
    microphone.add_cards(LIVE, {USB: LIVE})  # nothing plays
    with opened(microphone) as source:
        assert source.name == "default" and is_dead(source.read().samples)
