"""Large inputs, made of real street sounds."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache

import numpy as np
import soundfile

from benchmarks.common import RATE, UNHEARD_FOLD, WORK, urban_clips
from twinear.audio.decoding import read_mono
from twinear.common.files import atomic_path

FOLDER = WORK / "scale"
CLIP_SECONDS, MINUTE = 4, 60
_SAMPLE_FORMATS = {"wav": "s16", "flac": "s16", "mp3": "s16p"}


def _ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


@contextmanager
def scratch(name):
    """An empty folder, deleted afterwards."""
    shutil.rmtree(folder := FOLDER / name, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


def street(seconds, rate=RATE, suffix="wav"):
    """Mono at 16 kHz, and stereo with unlike channels above."""
    if not (source := FOLDER / "street.wav").exists():
        clips = [clip for clip in urban_clips() if clip.fold == UNHEARD_FOLD["urban"]][::30]
        left = np.concatenate([read_mono(clip.path, 48_000) for clip in clips])
        with atomic_path(source) as partial:
            soundfile.write(partial, np.column_stack([left, 0.7 * np.roll(left, 20)]), 48_000)
    if not (path := FOLDER / f"{rate}-{seconds}s.{suffix}").exists():
        encoding = ("-ar", rate, "-ac", 1 if rate == RATE else 2, "-sample_fmt", _SAMPLE_FORMATS[suffix])
        with atomic_path(path) as partial:
            _ffmpeg("-stream_loop", -1, "-i", source, "-t", seconds, *encoding, partial)
    return path


def recording(folder, minutes, rate=RATE, suffix="wav"):
    """A minute repeated without encoding it again. As a recorder's does, a WAV past 4 GB has a wrong header."""
    path, minute = folder / f"{minutes}.{suffix}", street(MINUTE, rate, suffix)
    command = ["ffmpeg", "-nostdin", "-v", "quiet", "-stream_loop", str(minutes - 1), "-i", minute]
    # FLAC's header and frames are numbered, so it is the one that must be encoded.
    subprocess.run([*command, *(("-compression_level", "1") if suffix == "flac" else ("-c", "copy")), path], check=True)
    return path


def copies(folder, count, rate=RATE, suffix="wav"):
    (folder := folder / str(count)).mkdir()
    for number in range(count):
        os.link(street(CLIP_SECONDS, rate, suffix), folder / f"{number}.{suffix}")
    return folder


@cache
def _sounds():
    clips = urban_clips()
    chosen = np.random.default_rng(0).permutation(len(clips))[:1000]
    return [(clips[index], read_mono(clips[index].path, RATE)) for index in chosen]


def labelled_clips(folder, count):
    """A folder per class. Sounds repeat, shifted a little each time, so that no two files are equal."""
    for number in range(count):
        turn, index = divmod(number, len(_sounds()))
        clip, sound = _sounds()[index]
        (folder / clip.label).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / clip.label / f"{clip.recording}__{number}.wav", np.roll(sound, 37 * turn), RATE)
    return folder


def labelled_hours(folder, labels, hours_each):
    """Each hour repeats its own part of the class's sounds, or the hours would be copies of one recording."""
    for label in labels:
        sound = np.concatenate([sound for clip, sound in _sounds() if clip.label == label])
        (folder / label).mkdir(parents=True)
        for hour, part in enumerate(np.array_split(sound, hours_each)):
            soundfile.write(folder / label / f"{hour}.wav", np.resize(part, 3600 * RATE), RATE)
    return folder
