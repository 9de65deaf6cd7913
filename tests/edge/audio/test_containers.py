"""Videos and the other files that go through ffmpeg, and what a folder walk says of the rest."""

import os
import select
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from tests.edge.audio.test_decoding import ffmpeg, likeness, needs_ffmpeg
from twinear import AudioError
from twinear.audio.decoding import open_audio, read_mono
from twinear.audio.finding import expand_paths

RATE = 16000
PICTURE = ("-f", "lavfi", "-i", "color=size=32x32:rate=25:duration=30")
BEEPS = [1, 9, 17, 25]


@pytest.fixture
def beeps(tmp_path):
    time = np.arange(30 * RATE) / RATE
    soundfile.write(tmp_path / "beeps.wav", 0.5 * np.sin(2 * np.pi * 800 * time) * (abs(time % 8 - 1.25) < 0.25), RATE)
    return tmp_path / "beeps.wav"


def onsets(path):
    loud = np.flatnonzero(np.abs(read_mono(path, RATE)) > 0.2) / RATE
    return pytest.approx(loud[np.diff(loud, prepend=-9) > 0.4].tolist(), abs=0.12)


@needs_ffmpeg
def test_a_folder_of_videos_and_rarer_codecs_is_read_whole(tmp_path, beeps):
    videos = {"a.mkv": "aac", "b.MOV": "aac", "c.ts": "aac", "d.avi": "pcm_mulaw", "e.flv": "aac", "f.mpg": "mp2"}
    sounds = {"g.mka": "flac", "h.wv": "wavpack", "i.wav": "g722", "j.ac3": "ac3", "k.tta": "tta"}
    (folder := tmp_path / "all").mkdir()
    outputs = [("-c:a", codec, "-t", 3, folder / name) for name, codec in videos.items()]
    outputs += [("-vn", "-c:a", codec, "-t", 3, folder / name) for name, codec in sounds.items()]
    ffmpeg("-i", beeps, *PICTURE, *sum(outputs, ()))
    assert {path.name: onsets(path) for path in expand_paths([folder])} == {name: [1] for name in videos | sounds}


@needs_ffmpeg
def test_a_wav_of_another_codec_with_a_stale_length(beeps, tmp_path):
    ffmpeg("-i", beeps, "-c:a", "g722", path := tmp_path / "g722.wav")
    before, _, after = path.read_bytes().partition(b"data")
    path.write_bytes(before + b"data" + (1000).to_bytes(4, "little") + after[4:])
    assert onsets(path) == BEEPS


@needs_ffmpeg
@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts", ".flv"])
@pytest.mark.parametrize(("lost", "left"), [((3, 15), [1, 17, 25]), ((0, 7), [9, 17, 25])])
def test_missing_audio_moves_nothing(beeps, cli, suffix, lost, left):
    drop = "aselect='not(between(t,{},{}))'".format(*lost)
    whole, path = beeps.with_name("whole.mkv"), beeps.with_suffix(suffix)
    ffmpeg("-i", beeps, *PICTURE, "-af", f"asetnsamples=1024,{drop}", "-c:a", "aac", "-c:v", "libx264", whole)
    ffmpeg("-i", whole, "-c", "copy", path)
    assert onsets(path) == left
    assert "s of audio are missing" in cli("classify", path).stderr


@needs_ffmpeg
def test_a_change_of_format_in_the_middle_moves_nothing(beeps, tmp_path):
    ffmpeg("-i", beeps, "-t", 8, first := tmp_path / "1.aac", "-t", 8, "-ac", 2, second := tmp_path / "2.aac")
    (path := tmp_path / "both.aac").write_bytes(first.read_bytes() + second.read_bytes())
    assert len(read_mono(path, RATE)) / RATE == pytest.approx(16, abs=0.3)


@needs_ffmpeg
def test_a_long_gap_comes_in_small_blocks_and_an_absurd_one_is_refused(beeps):
    def with_gap(seconds):
        late = f"asetpts='PTS+gt(T,5)*{seconds}/TB'"
        ffmpeg("-y", "-i", beeps, "-af", late, "-c:a", "pcm_s16le", path := beeps.with_suffix(".mka"))
        with open_audio(path) as recording:
            return [len(block) / RATE for block in recording.blocks]

    lengths = with_gap(3600)
    assert sum(lengths) == pytest.approx(3630, abs=0.01) and max(lengths) < 10
    with pytest.raises(AudioError, match="hours of its audio are missing"):
        with_gap(7 * 3600)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["mute.mp4", "mute.ts"])
def test_a_video_without_sound_is_not_called_damaged(tmp_path, name):
    ffmpeg(*PICTURE, tmp_path / name)
    with pytest.raises(AudioError, match=f"{name}: the file has no sound track"):
        read_mono(tmp_path / name, RATE)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["list.mkv", "list.m3u8"])
@pytest.mark.parametrize(
    "template",
    ["ffconcat version 1.0\nfile {}\n", "#EXTM3U\n#EXT-X-TARGETDURATION:30\n#EXTINF:30,\n{}\n#EXT-X-ENDLIST\n"],
)
def test_a_playlist_opens_neither_other_files_nor_the_network(beeps, tmp_path, name, template):
    with socket.create_server(("127.0.0.1", 0)) as server:
        for entry in beeps.name, f"http://127.0.0.1:{server.getsockname()[1]}/a.wav":
            (tmp_path / name).write_text(template.format(entry))
            with pytest.raises(AudioError, match=r"playlist|not audio"):
                read_mono(tmp_path / name, RATE)
        assert not select.select([server], [], [], 0)[0]


@pytest.mark.parametrize("kind", ["OGG VORBIS", "OGG OPUS", "AU PCM_16", "W64 PCM_16", "CAF PCM_16"])
def test_a_cut_off_file_says_so_and_a_whole_one_does_not(tmp_path, wail, cli, kind):
    if "CAF" in kind and not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    container, subtype = kind.split()
    soundfile.write(path := tmp_path / "sound", wail(10), RATE, subtype, format=container)
    content = path.read_bytes()
    assert cli("classify", path).stderr == ""
    for end in {len(content) // 2, len(content) - 10, max(content.rfind(b"OggS"), len(content) // 2)}:
        path.write_bytes(content[:end])
        result = cli("classify", path)
        assert result.exit_code == 0 and "cut off" in result.stderr


@pytest.mark.parametrize("bits", [16, 24, 32])
def test_a_float_file_at_an_integer_scale_is_refused(tmp_path, wail, bits):
    soundfile.write(tmp_path / "a.wav", wail() * 2 ** (bits - 1), RATE, "FLOAT")
    with pytest.raises(AudioError, match="far over full scale"):
        read_mono(tmp_path / "a.wav", RATE)


def test_random_bytes_in_a_float_file_are_damage_and_not_a_scale(tmp_path, wail):
    soundfile.write(path := tmp_path / "a.wav", wail(), RATE, "FLOAT")
    path.write_bytes(path.read_bytes()[:-4096] + np.random.default_rng(0).bytes(4096))
    assert np.array_equal(read_mono(path, RATE)[:-1024], wail()[:-1024])


@pytest.mark.parametrize("command", ["classify", "detect"])
def test_files_that_a_walk_passes_over_are_counted(beeps, tmp_path, cli, command):
    (tmp_path / "deep").mkdir()
    for name in ("a.txt", "deep/b.TXT", "deep/c.raw", "README", ".DS_Store"):
        (tmp_path / name).touch()
    result = cli(command, tmp_path)
    assert result.exit_code == 0
    assert "passed over 4 files in looking for audio (2 .txt, 1 with no extension, 1 .raw)" in result.stderr


def test_a_url_in_place_of_a_file_is_not_quoted(cli):
    result = cli("classify", "rtsp://ann:hunter2@127.0.0.1/stream")
    assert result.exit_code == 1 and "listen --input" in result.stderr and "hunter2" not in result.output


def test_opening_a_file_mutes_no_other_thread(beeps):
    program = f"""
import os, pathlib, threading, soundfile
from twinear.audio.decoding import read_mono

def open_while_another_thread_writes(*arguments, original=soundfile.SoundFile.__init__):
    opening.set()
    other.join()
    original(*arguments)

opening = threading.Event()
other = threading.Thread(target=lambda: opening.wait() and os.write(2, b"heard"))
other.start()
soundfile.SoundFile.__init__ = open_while_another_thread_writes
read_mono(pathlib.Path({os.fspath(beeps)!r}), 16000)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True).stderr == b"heard"


@needs_ffmpeg
def test_real_barks_are_where_a_player_has_them(shared):
    def loudness(path):
        samples = read_mono(path, RATE)
        return samples[: len(samples) // 4000 * 4000].reshape(-1, 4000).std(axis=1)[:120]

    cases = shared / "cases"
    barks = loudness(cases / "four-barks.flac")
    with_loss = barks * (abs(np.arange(120) / 4 - 11) > 4)
    videos = expand_paths([cases / "containers"])
    assert len(videos) == 7
    expected = {cases / "stereo-offsets.flac": barks, cases / "lost-packets.mkv": with_loss}
    for path, original in (expected | dict.fromkeys(videos, barks)).items():
        assert likeness(loudness(path), original) > 0.9, path.name
