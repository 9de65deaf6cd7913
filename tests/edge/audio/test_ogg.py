import subprocess

import numpy as np
import pytest
import soundfile

from twinear import AudioError
from twinear.audio.decoding import read_mono

BEEPS = (1, 9, 17, 25)


def encoded(tmp_path, name, *options):
    time = np.arange(30 * 16000) / 16000
    sound = 0.5 * np.sin(5000 * time) * np.isin(time.astype(int), BEEPS) + np.random.default_rng(0).normal(
        0, 0.01, len(time)
    )
    soundfile.write(tmp_path / "a.wav", sound, 16000)
    subprocess.run(["ffmpeg", "-v", "error", "-i", tmp_path / "a.wav", *options, tmp_path / name], check=True)
    return tmp_path / name


def beeps(path):
    loud = np.abs(read_mono(path, 16000))[: 29 * 16000].reshape(-1, 320).max(axis=1) > 0.25
    return (np.flatnonzero(np.diff(loud.astype(int)) == 1) / 50).tolist()


@pytest.mark.parametrize("name", ["a.ogg", "a.opus"])
def test_lost_pages_do_not_move_what_follows(tmp_path, name, monkeypatch):
    pages = (path := encoded(tmp_path, name)).read_bytes().split(b"OggS")
    path.write_bytes(b"OggS".join(pages[:9] + pages[16:]))
    assert beeps(path) == pytest.approx([1, 17, 25], abs=0.15)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AudioError, match="parts missing needs ffmpeg"):
        beeps(path)


def test_opus_whose_clock_slips_is_read_whole(tmp_path, monkeypatch):
    path = encoded(tmp_path, "a.opus", "-af", r"asetpts=PTS-gte(T\,20)*0.005/TB")
    assert beeps(path) == pytest.approx(BEEPS, abs=0.05)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AudioError, match="Install ffmpeg"):
        beeps(path)
