"""Whole commands and Python entry points, on small and large inputs."""

import os
import shutil
import subprocess
import sys

import click
import numpy as np
import soundfile

import twinear
from benchmarks.common import (
    TWINEAR,
    UNHEARD_FOLD,
    WORK,
    cpu_seconds,
    print_table,
    run_measured,
    shared,
    urban_clips,
    yamnet_file,
)
from benchmarks.peer import RATE, Peer
from twinear.audio import read_mono

FOLDER = WORK / "scale"
CLIP_SECONDS, MINUTE = 4, 60
_MEDIAPIPE_FIRST_RESULT = """
import sys, wave, numpy
from mediapipe.tasks.python import audio, components
with wave.open(sys.argv[2]) as file:
    samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    data = components.containers.AudioData.create_from_array(samples, file.getframerate())
print(audio.AudioClassifier.create_from_model_path(sys.argv[1]).classify(data)[0].classifications[0].categories[0])
"""


def _ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


def _street(rate, suffix, seconds):
    """Real audio in a real encoding: mono at 16 kHz, stereo above."""
    if not (source := FOLDER / "street.wav").exists():
        clips = [clip for clip in urban_clips() if clip.fold == UNHEARD_FOLD["urban"]][::30]
        soundfile.write(source, np.concatenate([read_mono(clip.path, 22_050) for clip in clips]), 22_050)
    if not (path := FOLDER / f"{rate}-{seconds}s.{suffix}").exists():
        _ffmpeg(
            "-i",
            source,
            "-t",
            seconds,
            "-ar",
            rate,
            "-ac",
            1 if rate == RATE else 2,
            "-sample_fmt",
            "s16p" if suffix == "mp3" else "s16",
            path,
        )
    return path


def _long(rate, suffix, minutes):
    path = FOLDER / f"long.{suffix}"
    codec = ("-compression_level", 0) if suffix == "flac" else ("-c", "copy")  # FLAC frames are numbered
    _ffmpeg(
        "-stream_loop",
        minutes - 1,
        "-i",
        _street(rate, suffix, MINUTE),
        *codec,
        *("-rf64", "auto") * (suffix == "wav"),
        path,
    )
    return path


def _many(rate, suffix, count):
    folder = FOLDER / "many"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for number in range(count):
        os.link(_street(rate, suffix, CLIP_SECONDS), folder / f"{number}.{suffix}")
    return folder


def _cell(command):
    wall, cpu, megabytes = run_measured(command)
    return f"{wall:.2f} s, {cpu:.2f} s CPU, {megabytes:.0f} MB"


def _first_answer():
    environment = FOLDER / "mediapipe"
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", "mediapipe"], check=True)
        (environment / "installed").touch()
    clip = _street(RATE, "wav", CLIP_SECONDS)
    commands = {
        "`twinear classify`": [TWINEAR, "classify", clip],
        "YAMNet in MediaPipe": [environment / "bin/python", "-c", _MEDIAPIPE_FIRST_RESULT, yamnet_file(), clip],
    }
    runs = [{name: run_measured(command) for name, command in commands.items()} for _ in range(9)]
    medians = {name: np.median([each[name] for each in runs], axis=0) for name in commands}
    rows = [(name, f"{wall:.2f}", f"{megabytes:.0f}") for name, (wall, _, megabytes) in medians.items()]
    print_table("From process start to the answer for one clip", ("", "seconds", "MB"), rows)


def _files(count, minutes):
    rows = []
    for rate, suffix in (RATE, "wav"), (44_100, "wav"), (48_000, "flac"), (44_100, "mp3"):
        cells = [_cell([TWINEAR, "classify", _many(rate, suffix, size)]) for size in (count // 10, count)]
        cells += [_cell([TWINEAR, "classify", _long(rate, suffix, size)]) for size in (minutes // 10, minutes)]
        (FOLDER / f"long.{suffix}").unlink()
        rows.append((f"{rate / 1000:g} kHz {suffix.upper()}", *cells))
    header = ("", f"{count // 10} files of 4 s", f"{count} files", f"{minutes // 10} minutes", f"{minutes} minutes")
    print_table("`twinear classify`", header, rows)


def _with_decoding():
    classifier, peer = twinear.load(), Peer()
    peer.fit(np.eye(3, 1024, dtype=np.float32), ["a", "b", "c"])  # only its cost matters here
    rows = []
    for rate in (RATE, 44_100, 48_000):
        row = [f"{rate / 1000:g} kHz WAV"]
        for path in _street(rate, "wav", CLIP_SECONDS), _street(rate, "wav", MINUTE):
            work = [lambda path=path: classifier.classify(path), lambda path=path: peer.classify(read_mono(path, RATE))]
            ours, theirs = cpu_seconds(dict(enumerate(work)), rounds=15).values()
            row.append(f"{1e3 * ours:.1f} against {1e3 * theirs:.1f}: {theirs / ours:.1f}x")
        rows.append(row)
    print_table("`classify(path)` beside YAMNet on the same reader, ms of CPU", ("", "4 s", "60 s"), rows)


def _training():
    run, cache = FOLDER / "run", FOLDER / "cache"
    for folder in run, cache:
        shutil.rmtree(folder, ignore_errors=True)
    cold = ["env", f"TWINEAR_CACHE={cache}", TWINEAR]
    rows = [
        ("`twinear train`", _cell([*cold, "train", shared() / "data/esc10", "--out", run])),
        ("`twinear convert`", _cell([*cold, "convert", run, "--out", run / "model.twinear"])),
    ]
    print_table("ESC-10's 400 clips, with no cached features", ("", "cost"), rows)


PARTS = ("start", "decoding", "training", "files")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--files", default=10_000, show_default=True)
@click.option("--minutes", default=600, show_default=True, help="Of the long recording; it takes up to 7 GB of disk.")
def scale(parts, files, minutes) -> None:
    """Start-up beside MediaPipe, decoding, training, and many or long files. Needs ffmpeg."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    steps = (_first_answer, _with_decoding, _training, lambda: _files(files, minutes))
    for name, step in zip(PARTS, steps, strict=True):
        if name in (parts or PARTS):
            step()
