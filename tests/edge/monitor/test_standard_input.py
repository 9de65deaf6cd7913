import io
import os
import subprocess
import tracemalloc
from contextlib import suppress
from threading import Event

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.edge.monitor.rig import RATE, need, noise, pcm
from twinear import AudioError
from twinear.audio.decoding import read_mono
from twinear.audio.finding import find_audio
from twinear.audio.signatures import HEAD_BYTES, is_encoded
from twinear.monitor.sources import standard_input
from twinear.monitor.sources.source import SourceError
from twinear.monitor.sources.standard_input import StandardInput

SOUND = np.frombuffer(pcm(noise(2)), "<i2")


def saved(samples, rate=RATE, kind="WAV", subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def converted(options):
    command = [need("ffmpeg"), "-v", "error", "-i", "-", *options.split(), "-"]
    return subprocess.run(command, input=saved(SOUND), capture_output=True, check=True).stdout


@pytest.fixture
def read(tmp_path):
    """The source and all its samples."""

    def read_all(content, rate=None, channels=None):
        (tmp_path / "input").write_bytes(content)
        with (tmp_path / "input").open("rb") as file:
            source, chunks = StandardInput(rate, channels, Event(), file.fileno()).open(), []
            with suppress(EOFError):
                while True:
                    chunks.append(source.read().samples)
        return source, np.concatenate(chunks)

    return read_all


@pytest.mark.parametrize(
    ("options", "rate", "channels"), [("-ar 96000", 96000, 1), ("-ac 4", RATE, 4), ("-rf64 always", RATE, 1)]
)
def test_ffmpegs_own_wav(read, options, rate, channels):
    source, samples = read(converted(f"-f wav {options}"))
    assert (source.sample_rate, source.channels) == (rate, channels)
    assert samples.tobytes() == converted(f"-f s16le -ar {rate} -ac {channels}")


@pytest.mark.parametrize("kind", ["WAV", "WAVEX", "RF64"])
def test_metadata_and_the_next_files_header_are_not_sound(read, kind):
    file = saved(SOUND, kind=kind) + b"LIST\x05\0\0\0INFOx\0"
    assert np.array_equal(read(file * 2)[1].ravel(), np.tile(SOUND, 2))
    with pytest.raises(AudioError, match="another format follows"):
        read(file + saved(SOUND, 8000))


@pytest.mark.parametrize("stated", [0, 1001, 0xFFFFFFFF])
def test_samples_go_on_past_a_stated_length_and_after_a_long_header(read, stated):
    content = saved(SOUND)
    cover = b"id3 " + (99_999).to_bytes(4, "little") + bytes(100_000)
    content = content[:36] + cover + b"data" + stated.to_bytes(4, "little") + content[44:]
    assert np.array_equal(read(content)[1].ravel(), SOUND)


def test_a_stall_inside_the_header_loses_nothing(monkeypatch):
    monkeypatch.setattr(standard_input, "_STALL_SECONDS", 0)
    content = saved(SOUND[:1600], 8000)
    content = content[:36] + b"JUNK\0\x20\0\0" + bytes(0x2000) + content[36:]
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        source = StandardInput(None, None, Event(), reading)
        pipe.write(content[:5000])
        with pytest.raises(SourceError):
            source.open()
        pipe.write(content[5000:])
        assert np.array_equal(source.open().read().samples.ravel(), SOUND[:1600])


HEADERLESS = ["mp3 -ar 44100 -b:a 320k", "mp3 -ar 8000", "mp2 -ar 48000", "adts", "ac3 -ar 44100", "mpegts"]


@pytest.mark.parametrize(
    "kind", [*HEADERLESS, "mp4 -movflags empty_moov", "matroska", "flv -c:a aac", "avi", "vob", "w64", "caf", "asf"]
)
def test_an_encoded_file_is_not_taken_for_pcm(read, kind):
    content = converted(f"-f {kind}")
    for skipped in (0, 77) if kind in HEADERLESS else (0,):
        with pytest.raises(AudioError, match=r"not PCM.*ffmpeg"):
            read(content[skipped:])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"night.wav\n", "holds text"),
        (saved(SOUND)[:30], "ends inside"),
        (saved(SOUND, subtype="PCM_24", kind="WAVEX"), "not plain 16-bit"),
        (saved(SOUND, subtype="FLOAT"), "not plain 16-bit"),
        (saved(np.zeros((9, 33))), "33 channels"),
        (b"RIFF\0\0\0\0WAVE" + bytes(99_999), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(read, content, cause):
    with pytest.raises(AudioError, match=cause):
        read(content)


@given(st.integers(-32768, 32767), st.integers(0, 15), st.integers(2, 400), st.booleans())
def test_no_tone_noise_or_offset_is_taken_for_a_file(offset, bits, period, is_noise):
    wave = noise(0.2) * 5 if is_noise else np.sin(2 * np.pi * np.arange(3200) / period)
    for level in offset, 0, -1:
        assert not is_encoded((wave * 2**bits + level).clip(-32768, 32767).astype("<i2").tobytes()[:HEAD_BYTES])


def test_no_real_pcm_is_taken_for_a_file(shared):
    for path in list(find_audio(shared / "data/esc10"))[::20]:
        content = pcm(read_mono(path, RATE).clip(-1, 1))
        assert not any(is_encoded(content[at : at + HEAD_BYTES]) for at in range(0, len(content), HEAD_BYTES))


def test_the_heaviest_format_is_mixed_down_as_it_is_read(read):
    mono = np.tile(SOUND, 12)
    content = np.repeat(mono, 32).tobytes()
    tracemalloc.start()
    source, samples = read(content, 384_000, 32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert source.channels == 1 and np.array_equal(samples.ravel(), mono)
    assert peak < len(content) / 2
