import contextlib
import io
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from twinear import AudioError
from twinear.audio.decoding import open_audio, read_mono
from twinear.audio.finding import expand_paths

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def ffmpeg(*arguments, **options):
    return subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True, **options)


def likeness(first, second):
    size = min(len(first), len(second))
    return np.corrcoef(first[:size], second[:size])[0, 1]


@pytest.fixture
def wav(tmp_path, wail):
    soundfile.write(tmp_path / "wail.wav", (wail() * 32768).astype(np.int16), 16000)
    return tmp_path / "wail.wav"


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *(("WAV", subtype) for subtype in ("PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *((kind, "PCM_16") for kind in ("WAVEX", "RF64", "W64", "FLAC", "AIFF", "AU", "CAF")),
    ],
)
def test_lossless_encodings_give_the_same_samples(tmp_path, wail, kind, subtype):
    data = wail() if subtype in ("FLOAT", "DOUBLE") else (wail() * 32768).astype(np.int16)
    soundfile.write(tmp_path / "sound", data, 16000, subtype, format=kind)
    assert np.array_equal(read_mono(tmp_path / "sound", 16000), wail())


@pytest.mark.parametrize(
    ("name", "subtype"),
    [
        *(("a.wav", s) for s in ("PCM_U8", "ULAW", "ALAW", "IMA_ADPCM", "MS_ADPCM")),
        ("a.ogg", "VORBIS"),
        ("a.ogg", "OPUS"),
    ],
)
def test_lossy_encodings_give_the_same_sound(tmp_path, wail, name, subtype):
    soundfile.write(tmp_path / name, wail(), 16000, subtype)
    assert likeness(read_mono(tmp_path / name, 16000), wail()) > 0.98


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 192000])
def test_any_rate(tmp_path, wail, rate):
    soundfile.write(tmp_path / "a.wav", np.column_stack([wail(rate=rate)] * 3), rate)
    samples = read_mono(tmp_path / "a.wav", 16000)
    assert len(samples) == 48000
    assert likeness(samples, wail()) > 0.98


@needs_ffmpeg
@pytest.mark.parametrize("header", [1, 0])
def test_a_long_variable_bitrate_mp3_is_read_whole(tmp_path, wail, header):
    # It starts loud, so that a length guessed from the first frame's bitrate is far too short.
    sound = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 44100), 0.01 * wail(19, 44100)])
    sound[5 * 44100 : 15 * 44100] = 0
    soundfile.write(tmp_path / "a.wav", sound, 44100)
    ffmpeg("-i", tmp_path / "a.wav", "-q:a", 2, "-write_xing", header, tmp_path / "a.mp3")
    ffmpeg("-i", tmp_path / "a.mp3", "-c:a", "pcm_f32le", tmp_path / "decoded.wav")
    expected, samples = soundfile.read(tmp_path / "decoded.wav")[0], read_mono(tmp_path / "a.mp3", 44100)
    assert len(samples) == len(expected)
    assert np.abs(samples - expected).max() < 1e-3

    (tmp_path / "cut.mp3").write_bytes((tmp_path / "a.mp3").read_bytes()[:-50])
    assert len(read_mono(tmp_path / "cut.mp3", 44100)) / 44100 == pytest.approx(20, abs=0.2)


@needs_ffmpeg
def test_m4a_goes_through_ffmpeg_or_says_that_it_needs_to(wav, wail, monkeypatch):
    ffmpeg("-i", wav, m4a := wav.with_suffix(".m4a"))
    assert likeness(read_mono(m4a, 16000), wail()) > 0.98
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AudioError, match="needs ffmpeg"):
        read_mono(m4a, 16000)


@needs_ffmpeg
@pytest.mark.parametrize(("kind", "name"), [("webm", "a.wav"), ("adts", "a.mp3"), ("wav", "a.m4a"), ("flac", "a.wav")])
def test_the_content_decides_the_format(wav, wail, kind, name):
    ffmpeg("-i", wav, "-f", kind, misnamed := wav.with_name(name))
    delay = 1024 * (kind == "adts")
    assert likeness(read_mono(misnamed, 16000)[delay:], wail()) > 0.98


@needs_ffmpeg
@pytest.mark.parametrize("kind", ["wav", "wav -rf64 always", "w64", "flac", "aiff", "au", "caf"])
def test_a_file_written_to_a_pipe(wav, wail, kind):
    piped = wav.with_name("piped")
    piped.write_bytes(ffmpeg("-i", wav, "-f", *kind.split(), "-", stdout=subprocess.PIPE).stdout)
    assert np.array_equal(read_mono(piped, 16000), wail())


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64", "AIFF"])
def test_a_recorder_that_lost_power_before_closing_its_file(tmp_path, wail, cli, kind):
    with soundfile.SoundFile(tmp_path / "open", "w", 16000, 1, "PCM_16", format=kind) as recorder:
        recorder.write((wail() * 32768).astype(np.int16))
        shutil.copy(tmp_path / "open", tmp_path / "left")
    assert "wrong length" in cli("classify", tmp_path / "left").stderr
    assert np.array_equal(read_mono(tmp_path / "left", 16000), wail())


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.aiff", "a.aac"])
def test_a_file_cut_in_half_gives_that_half_and_says_so(tmp_path, wail, cli, name):
    soundfile.write(tmp_path / "a.wav", wail(20), 16000)
    ffmpeg("-i", tmp_path / "a.wav", path := tmp_path / name)
    whole = read_mono(path, 16000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    half, result = read_mono(path, 16000), cli("classify", path)
    assert len(half) / 16000 == pytest.approx(10, abs=0.5)
    assert np.array_equal(half[:-2048], whole[: len(half) - 2048])
    assert result.exit_code == 0 and "reading" in result.stderr


def test_damage_inside_a_flac_is_an_error(tmp_path, wail):
    soundfile.write(path := tmp_path / "a.flac", wail(20), 16000)
    content = path.read_bytes()
    path.write_bytes(content[:20_000] + bytes(3000) + content[23_000:])
    with pytest.raises(AudioError, match="damaged after"):
        read_mono(path, 16000)


@needs_ffmpeg
@pytest.mark.parametrize("suffix", [".ogg", ".opus", ".mp3"])
def test_joined_recordings_are_read_whole_or_refused(wav, suffix, monkeypatch):
    parts = [ffmpeg("-y", "-i", wav, path := wav.with_suffix(suffix)) and path.read_bytes() for _ in range(2)]
    path.write_bytes(b"".join(parts))
    assert len(read_mono(path, 16000)) / 16000 == pytest.approx(6, abs=0.2)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(AudioError, match="joined needs ffmpeg"):
        read_mono(path, 16000)


@needs_ffmpeg
def test_a_decoder_that_dies_is_not_the_end_of_the_file(wav, tmp_path, monkeypatch):
    ffmpeg("-i", wav, m4a := wav.with_suffix(".m4a"))
    (dying := tmp_path / "ffmpeg").write_text(f'#!/bin/sh\n{shutil.which("ffmpeg")} "$@" | head -c 50000\nkill -9 $$')
    dying.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(AudioError, match="stopped before the end"):
        read_mono(m4a, 16000)


def test_a_wav_past_four_gigabytes_is_read_to_its_end(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(1), 48000, "DOUBLE")
    frames = 2**29 + 1000
    with path.open("r+b") as file:
        file.seek(8 * (frames - 2), os.SEEK_END)  # a hole, which takes no disk
        file.write(struct.pack("<d", 0.5))
    with open_audio(path) as recording:
        sizes, last_samples = zip(*((len(block), block[-1, 0]) for block in recording.blocks), strict=True)
    assert (sum(sizes), last_samples[-1]) == (frames, 0.5)


@pytest.mark.parametrize("stated", [0, 1000, 10**7, 0xFFFFFFFF])
def test_a_stale_length_is_reported_and_read_past(wav, wail, cli, stated):
    content = bytearray(wav.read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", min(stated + 36, 0xFFFFFFFF)), struct.pack("<I", stated)
    wav.write_bytes(content)
    assert "wrong length" in cli("classify", wav).stderr
    assert np.array_equal(read_mono(wav, 16000), wail())


@pytest.mark.parametrize("tail", [b"LIST\x0c\0\0\0INFOISFT\0\0\0\0", b"TAG" + b"x" * 125])
def test_metadata_after_the_data_is_not_sound(wav, wail, tail):
    wav.write_bytes(wav.read_bytes() + tail)
    assert np.array_equal(read_mono(wav, 16000), wail())


def test_samples_that_are_not_numbers_are_silence(tmp_path, wail, cli):
    sound = wail()
    sound[100:200] = np.nan
    soundfile.write(tmp_path / "a.wav", sound, 16000, "FLOAT")
    assert "not numbers" in cli("classify", tmp_path / "a.wav").stderr
    assert np.array_equal(read_mono(tmp_path / "a.wav", 16000), np.nan_to_num(sound))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.wav", b"", "is empty"),
        ("a.wav", b"RIFF", "not audio"),
        ("a.mp3", b"junk" * 1000, "not audio"),
        ("a.flac", b"fLaC" + b"\1" * 100, "not audio"),
        ("a.wav", None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(AudioError, match=f"{name}: .*{cause}"):
        read_mono(tmp_path / name, 16000)


@pytest.mark.parametrize(
    ("shape", "rate", "cause"), [((0, 1), 8000, "no samples"), ((9, 33), 8000, "33 ch"), ((9, 1), 5, "rate")]
)
def test_limits(tmp_path, shape, rate, cause):
    soundfile.write(tmp_path / "a.wav", np.zeros(shape), rate)
    with pytest.raises(AudioError, match=cause):
        read_mono(tmp_path / "a.wav", 16000)


@given(
    st.sampled_from(["WAV", "RF64", "AIFF", "MP3", "OGG", "FLAC"]),
    st.integers(4, 130),
    st.binary(max_size=4),
    st.booleans(),
)
def test_any_damage_to_a_header_gives_samples_or_a_clean_error(tmp_path_factory, wail, kind, place, junk, cut):
    soundfile.write(file := io.BytesIO(), wail(0.3), 16000, format=kind)
    content = file.getvalue()
    path = tmp_path_factory.getbasetemp() / "fuzzed-audio"
    path.write_bytes(content[:place] + junk + content[place + len(junk) :] * (not cut))
    with contextlib.suppress(AudioError):
        assert np.isfinite(read_mono(path, 16000)).all()


def test_folders_are_walked_in_order_once_without_litter(tmp_path):
    for name in ("b/2.WAV", "b/._2.WAV", "b/.DS_Store", "a.flac", "notes.txt", "__MACOSX/x.wav", "b/1.mp3"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    os.symlink(tmp_path, tmp_path / "b/loop")
    assert [str(path.relative_to(tmp_path)) for path in expand_paths([tmp_path])] == ["a.flac", "b/1.mp3", "b/2.WAV"]


@needs_ffmpeg
def test_every_ordinary_file_of_the_format_collection(shared, urban):
    refused = set()
    for path in expand_paths([shared / "data/formats"]):
        try:
            urban.classify(path)
        except AudioError:
            refused.add(path.stem.rpartition("Hz-le-")[2])
    widths = {f"3ch-5S-{bits}bit" for bits in (36, 45, 53)}
    assert refused == widths | {"1ch-4bytes-early-eof-no-data", "1ch-4bytes-incomplete-chunk"}
