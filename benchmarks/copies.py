"""How well copies are found by their sound, and what is wrongly taken for one."""

import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np
from scipy.signal import correlate

from benchmarks.common import print_table, shared, urban_clips
from twinear.audio.decoding import read_mono
from twinear.learn.dataset import read_dataset
from twinear.learn.fingerprint import fingerprint_file
from twinear.learn.matching import find_matches

ENCODINGS = {
    "MP3 at 96 kbit/s and 44.1 kHz": "-ar 44100 -b:a 96k copy.mp3",
    "Opus at 24 kbit/s": "-b:a 24k -c:a libopus copy.webm",
    "AAC at 16 kbit/s and 16 kHz": "-ar 16000 -b:a 16k copy.m4a",
    "G.711 at 8 kHz": "-ar 8000 -c:a pcm_mulaw copy.wav",
    "30 dB quieter, in 16 bits": "-af volume=-30dB copy.wav",
}
SAMPLE = 200
MOST_TRIMMED_SECONDS = 0.1


def _copies(clips, options):
    """The fingerprint of a copy of each clip, with a little of its start cut off."""
    rng, (*encoding, name) = np.random.default_rng(0), options.split()
    with tempfile.TemporaryDirectory() as folder:
        inputs = [word for clip in clips for word in ("-i", clip.file)]
        outputs = [
            word
            for number in range(len(clips))
            for word in (
                "-map",
                f"{number}:a",
                "-ss",
                f"{rng.uniform(0, MOST_TRIMMED_SECONDS):.4f}",
                *encoding,
                f"{number}-{name}",
            )
        ]
        subprocess.run(["ffmpeg", "-nostdin", "-v", "error", *inputs, *outputs], cwd=folder, check=True)
        return [fingerprint_file(Path(folder, f"{number}-{name}")) for number in range(len(clips))]


def _waveform_correlation(one, other):
    """At the best lag. It is a second opinion, since it uses the phase that fingerprints ignore."""
    one, other = (np.diff(read_mono(clip.path, 8000)) for clip in (one, other))
    products = np.abs(correlate(one, other))
    lag = products.argmax() - len(other) + 1
    one, other = one[max(lag, 0) :], other[max(-lag, 0) :]
    return products.max() / np.linalg.norm(one[: len(other)]) / np.linalg.norm(other[: len(one)])


@click.command()
def copies() -> None:
    """Copies found and false matches, on ESC-50 and the urban subset."""
    esc, urban = read_dataset(shared() / "data/esc50"), urban_clips()
    clips = esc + urban
    fingerprints = [fingerprint_file(clip.path) for clip in clips]
    test = [number for number, clip in enumerate(clips) if clip.fold == ("5" if number < len(esc) else "10")]
    chosen, rows = np.random.default_rng(0).permutation(test)[:SAMPLE].tolist(), []
    for name, options in ENCODINGS.items():
        matches = set(find_matches(fingerprints + _copies([clips[number] for number in chosen], options)))
        rows.append((name, sum((number, len(clips) + place) in matches for place, number in enumerate(chosen))))
    print_table(f"Copies found among {len(clips)} clips", ("copy", f"of {SAMPLE}"), rows)

    pairs = [(clips[one], clips[other]) for one, other in find_matches(fingerprints)]
    rows = [
        (one.label, one.path.stem, other.label, other.path.stem, f"{_waveform_correlation(one, other):.2f}")
        for one, other in pairs
        if one.recording != other.recording
    ]
    header = ("label", "clip", "label", "clip", "correlation of the waveforms")
    print_table("Matches between clips that the data sets give as different recordings", header, rows)
