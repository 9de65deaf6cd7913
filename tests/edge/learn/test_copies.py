import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from twinear.learn import matching
from twinear.learn.copies import copied_from
from twinear.learn.dataset import read_dataset
from twinear.learn.fingerprint import BAND_BINS, BANDS, Fingerprinter, fingerprint_file
from twinear.learn.matching import find_matches
from twinear.monitor.recorder import take_paths
from twinear_train.data.toy_data import toy_clip

RATE = 16000


def fingerprint(*blocks, rate=RATE):
    fingerprinter = Fingerprinter(rate)
    for block in blocks:
        fingerprinter.feed(block.astype(np.float32))
    return fingerprinter.finish()


def noise(seed, seconds, level=0.1):
    return np.random.default_rng(seed).normal(0, level, int(seconds * RATE))


@given(st.lists(st.integers(0, RATE), max_size=6), st.sampled_from([4000, 16000, 22050]))
def test_the_size_of_the_blocks_changes_nothing(cuts, rate):
    sound = noise(0, 1)
    assert np.array_equal(fingerprint(*np.split(sound, sorted(cuts)), rate=rate), fingerprint(sound, rate=rate))


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.parametrize(
    "options",
    [
        "-ar 44100 -ac 2 copy.mp3",
        "-b:a 48k copy.m4a",
        "-b:a 32k copy.opus",
        "-ar 8000 -c:a pcm_mulaw copy.wav",
        "-af volume=-30dB copy.flac",
        "-ss 0.21 -t 1.5 copy.ogg",
        "-af adelay=777,apad=pad_dur=1 copy.wav",
    ],
)
def test_a_copy_is_found_among_sounds_of_its_kind(tmp_path, options):
    sounds = [toy_clip("engine", seed) for seed in range(6)]
    soundfile.write(tmp_path / "a.wav", sounds[2], RATE)
    subprocess.run(["ffmpeg", "-v", "error", "-i", "a.wav", *options.split()], cwd=tmp_path, check=True)
    assert find_matches([*map(fingerprint, sounds), fingerprint_file(tmp_path / options.split()[-1])]) == [(2, 6)]


def test_an_excerpt_of_a_long_recording_is_found():
    long = noise(0, 60)
    assert find_matches(list(map(fingerprint, (long, noise(1, 4), long[500_123:564_000])))) == [(0, 2)]


def test_the_same_hum_on_different_days_is_no_copy():
    time = np.arange(3 * RATE) / RATE
    hum = sum(np.sin(2 * np.pi * 50 * harmonic * time) / harmonic for harmonic in range(1, 64)) / 8
    assert find_matches([fingerprint(hum + noise(seed, 3, 0.002)) for seed in range(8)]) == []


@pytest.mark.parametrize("family", ["beeps", "knocks", "siren"])
def test_takes_of_one_fixed_sound_are_no_copies(family):
    sound = np.pad(toy_clip(family, 1), RATE * 3 // 4)
    assert find_matches([fingerprint(sound + noise(seed, 3.5, 0.001)) for seed in range(5)]) == []


def test_two_sessions_of_record_are_no_copies_even_if_one_sound_fills_them(tmp_path):
    first, second = (next(take_paths(tmp_path, "bell")) for _ in range(2))
    known, new = (fingerprint(toy_clip("siren", 1) + noise(seed, 2, 0.001)) for seed in range(2))
    assert copied_from({first: known}, {second: new}) == set()
    assert copied_from({first: known}, {Path("renamed.wav"): new}) == {Path("renamed.wav")}


def test_silence_and_clicks_match_nothing():
    assert (
        find_matches([fingerprint(np.zeros(length)) for length in (0, 1, RATE, RATE)] + [fingerprint(np.ones(1))] * 2)
        == []
    )


def test_many_copies_are_connected_by_a_linear_number_of_checks(monkeypatch):
    checks, agree = [], matching._agree
    monkeypatch.setattr(matching, "_agree", lambda *pair: checks.append(1) or agree(*pair))
    prints = list(np.random.default_rng(0).integers(BAND_BINS, size=(1000, 60, BANDS), dtype=np.uint8))
    copies = {Path(f"copy {number}"): prints[0] for number in range(300)}
    others = {Path(f"other {number}"): each for number, each in enumerate(prints[1:])}
    assert copied_from({Path("original"): prints[0]}, others | copies) == copies.keys()
    assert len(checks) < 1500


def test_real_steady_sounds_match_their_copies_and_no_other_recording(shared, tmp_path):
    clips = read_dataset(shared / "data/esc50")
    clips = [clip for clip in clips if clip.label in ("rain", "engine", "wind", "washing_machine")]
    copies = [tmp_path / f"{number}.mp3" for number in range(16)]
    for clip, copy in zip(clips[::10], copies, strict=True):
        soundfile.write(copy, soundfile.read(clip.path)[0][3000:] / 3, RATE)
    recordings = [clip.recording for clip in clips + clips[::10]]
    matches = find_matches(list(map(fingerprint_file, [clip.path for clip in clips] + copies)))
    assert set(matches) >= {(10 * number, len(clips) + number) for number in range(16)}
    assert all(recordings[one] == recordings[other] for one, other in matches)


def test_thresholds_counts_a_background_once_however_it_is_given(cli, tmp_path):
    for folder, family, seconds in ("siren", "siren", 2), ("background", "hiss", 12):
        (tmp_path / "data" / folder).mkdir(parents=True)
        soundfile.write(tmp_path / "data" / folder / "a.wav", toy_clip(family, 0, seconds), RATE)
    soundfile.write(tmp_path / "night.mp3", toy_clip("hiss", 0, 12)[RATE:], RATE)
    soundfile.write(tmp_path / "day.wav", toy_clip("hiss", 1, 6), RATE)
    given = [f"--background={tmp_path / name}" for name in ("data/background", "night.mp3", "day.wav", "day.wav")]
    assert " in 0.3 min" in cli("thresholds", tmp_path / "data", *given).stderr
