"""How many planted wrong labels `twinear evaluate` ranks near the top."""

from collections import Counter
from dataclasses import replace

import click
import numpy as np

from benchmarks.common import URBAN_TEST_FOLDS, WORK, print_table, urban_clips
from twinear.learn.dataset import classes_of
from twinear_convert.evaluate.evaluation import cross_validate
from twinear_train.recipes import load_recipe

PLANTED_SHARE = 0.05


def planted_labels(per_recording):
    """A sample of the urban subset with some labels changed at random, and the files that have those."""
    rng, clips, taken, kept = np.random.default_rng(0), urban_clips(), Counter(), []
    for index in rng.permutation(len(clips)):
        taken[clips[index].recording] += 1
        if taken[clips[index].recording] <= per_recording:
            kept.append(clips[index])
    count, classes = round(PLANTED_SHARE * len(kept)), classes_of(kept)
    kept = [kept[index] for index in rng.permutation(len(kept))]
    wrong = [replace(c, label=str(rng.choice([name for name in classes if name != c.label]))) for c in kept[:count]]
    return sorted([*wrong, *kept[count:]], key=lambda clip: clip.file), {clip.file for clip in wrong}


@click.command()
@click.option("--per-recording", default=3, show_default=True, help="The most clips to take from one recording.")
def labels(per_recording: int) -> None:
    """Plants 5% wrong labels in the urban subset, cross-validates, and counts those in the first tenth listed."""
    clips, planted = planted_labels(per_recording)
    scored = cross_validate(clips, load_recipe(), WORK / f"labels-{per_recording}", folds=URBAN_TEST_FOLDS)
    order = np.argsort(-scored.doubts[1], kind="stable")
    is_planted = np.array([scored.clips[index].file in planted for index in order])
    found, total = is_planted[: len(order) // 10].sum(), is_planted.sum()
    print_table(
        "Wrong labels",
        ["clips", "planted", "in the first tenth"],
        [(len(order), total, f"{found} ({found / total:.0%})")],
    )
