"""`classify` on one clip, on many, and on long recordings."""

import itertools
import subprocess
import sys

import numpy as np

import twinear
from benchmarks.common import RATE, TWINEAR, cpu_seconds, print_table, run_measured, yamnet_file
from benchmarks.peer import Peer
from benchmarks.scale.inputs import CLIP_SECONDS, FOLDER, MINUTE, copies, recording, scratch, street
from twinear.audio.decoding import read_mono

RATES = (RATE, 44_100, 48_000)
ENCODINGS = list(itertools.product(("wav", "flac", "mp3"), RATES))
_MEDIAPIPE_FIRST_RESULT = """
import sys, wave, numpy
from mediapipe.tasks.python import audio, components
with wave.open(sys.argv[2]) as file:
    samples = numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    samples = samples.reshape(-1, file.getnchannels()).mean(axis=1)
    data = components.containers.AudioData.create_from_array(samples, file.getframerate())
print(audio.AudioClassifier.create_from_model_path(sys.argv[1]).classify(data)[0].classifications[0].categories[0])
"""


def first_answer():
    environment = FOLDER / "mediapipe"
    if not (environment / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", "mediapipe"], check=True)
        (environment / "installed").touch()
    rows = []
    for rate in RATES[:2]:
        clip = street(CLIP_SECONDS, rate)
        theirs = [environment / "bin/python", "-c", _MEDIAPIPE_FIRST_RESULT, yamnet_file(), clip]
        runs = [[run_measured(command) for command in ([TWINEAR, "classify", clip], theirs)] for _ in range(21)]
        ours, peer = np.median(runs, axis=0)
        cells = [f"{wall:.3f} s, {megabytes:.0f} MB" for wall, _, megabytes in (ours, peer)]
        rows.append((f"{rate / 1000:g} kHz WAV", *cells, f"{peer[0] / ours[0]:.1f}x"))
    header = ("clip of 4 s", "`twinear classify`", "YAMNet in MediaPipe", "quicker")
    print_table("From process start to the answer", header, rows)


def with_decoding():
    classifier, peer = twinear.load(), Peer()
    peer.fit(np.eye(3, 1024, dtype=np.float32), ["a", "b", "c"])  # only its cost matters here
    rows = []
    for rate in RATES:
        row = [f"{rate / 1000:g} kHz WAV"]
        for path in street(CLIP_SECONDS, rate), street(MINUTE, rate):
            work = [lambda path=path: classifier.classify(path), lambda path=path: peer.classify(read_mono(path, RATE))]
            ours, theirs = cpu_seconds(dict(enumerate(work)), rounds=15).values()
            row.append(f"{1e3 * ours:.1f} against {1e3 * theirs:.1f}: {theirs / ours:.1f}x")
        rows.append(row)
    print_table("`classify(path)` beside YAMNet on the same reader, ms of CPU", ("", "4 s", "60 s"), rows)


def _classify_table(make, sizes, header):
    def cost(size, rate, suffix):
        with scratch("files") as folder:
            return run_measured([TWINEAR, "classify", make(folder, size, rate, suffix)])

    rows = [
        (f"{rate / 1000:g} kHz {suffix.upper()}", *(cost(size, rate, suffix) for size in sizes))
        for suffix, rate in ENCODINGS
    ]
    print_table("`twinear classify`", ("", *header), rows)


def many_files():
    _classify_table(copies, (1000, 10_000), ("1,000 files of 4 s", "10,000 files"))


def long_recordings():
    _classify_table(recording, (60, 600), ("1 hour", "10 hours"))
