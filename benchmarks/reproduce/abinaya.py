"""Abinaya et al.'s comparison of classifiers and clip lengths, on ESC-10 since their data is not available."""

from dataclasses import replace

import numpy as np
import soundfile

from benchmarks.common import print_table
from benchmarks.reproduce import published
from benchmarks.reproduce.trials import print_claims, print_conversions, timed_recipe, trial
from twinear.audio.decoding import read_mono
from twinear.common.files import atomic_path

RATE, FOLDS, SECONDS = 16_000, tuple("12345"), (2, 3, 5)
BPNN_STEP_FACTOR = 5  # it learns slowly and cheaply, and an unfinished baseline would flatter the CNN


def _loudest_part(clip, seconds, folder):
    if not (path := folder / clip.path.with_suffix(".wav").name).exists():
        samples, length = read_mono(clip.path, RATE), seconds * RATE
        samples = np.pad(samples, (0, max(0, length - len(samples))))
        energy = np.concatenate([[0], np.cumsum(np.square(samples, dtype=float))])
        with atomic_path(path) as partial:
            soundfile.write(partial, samples[np.argmax(energy[length:] - energy[:-length]) :][:length], RATE, "FLOAT")
    return replace(clip, file=str(path.resolve()))


def _trial(clips, name, seconds, steps, out):
    folder = out / f"esc10-{seconds}s"
    recipe = timed_recipe(name, steps * (BPNN_STEP_FACTOR if name == "mfcc-bpnn" else 1))
    frames = recipe.front_end.frames_in(seconds * RATE)
    recipe = replace(recipe, front_end=replace(recipe.front_end, window_frames=frames))
    return trial([_loudest_part(clip, seconds, folder) for clip in clips], recipe, FOLDS, folder)


def reproduce(clips, steps, out):
    theirs = published.ABINAYA
    ours = {(name, seconds): _trial(clips, name, seconds, steps, out) for seconds in SECONDS for name in theirs}
    length = f"{steps} steps ({steps * BPNN_STEP_FACTOR} for mfcc-bpnn)"
    print_table(
        f"Abinaya et al.'s comparison on ESC-10's five folds, {length}",
        ("classifier", "on their data", *(f"{seconds} s" for seconds in SECONDS)),
        [(name, f"[{theirs[name]}]", *(ours[name, seconds] for seconds in SECONDS)) for name in theirs],
    )
    claims = [
        (f"mfcc-cnn beats {name} at {s} s", theirs["mfcc-cnn"] - theirs[name], ours["mfcc-cnn", s], ours[name, s])
        for name in ("mfcc-svm", "mfcc-bpnn")
        for s in SECONDS
    ]
    print_claims(f"Abinaya et al.'s claims, {length}", claims)
    print_conversions(out / f"esc10-{SECONDS[0]}s/{name}/fold-{FOLDS[-1]}" for name in ("mfcc-cnn", "mfcc-bpnn"))
