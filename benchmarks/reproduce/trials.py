"""Trains and tests a recipe once, remembers each clip's outcome, and tests a claim by those outcomes."""

import json
from dataclasses import dataclass

import click
import numpy as np

from benchmarks.common import print_table
from twinear.common.files import write_text
from twinear_convert import conversion
from twinear_convert.evaluate.evaluation import cross_validate
from twinear_convert.evaluate.tables import percent
from twinear_train.fit.intervals import proportion
from twinear_train.fit.run import load_run, read_record
from twinear_train.fit.scoring import FUSED, best_class
from twinear_train.recipes import load_recipe

EPOCHS = 5  # the steps are divided into this many, and validation picks the best


@dataclass(frozen=True, eq=False)
class Trial:
    """One system on the test clips; each array has a value for each clip."""

    hits: np.ndarray
    labels: np.ndarray
    recordings: np.ndarray

    def __str__(self):
        return percent(proportion(self.hits, self.recordings))

    def by_class(self):
        with np.errstate(invalid="ignore"):  # a part of the data may lack a class
            return 100 * np.bincount(self.labels, self.hits, 10) / np.bincount(self.labels, minlength=10)


def timed_recipe(name, steps):
    return load_recipe(name, epochs=min(EPOCHS, steps), steps_per_epoch=-(-steps // EPOCHS))


def remembered(path, measure):
    if not path.exists():
        write_text(path, json.dumps(measure()))
    return json.loads(path.read_text())


def trial(clips, recipe, folds, out, system=FUSED):
    folder = out / recipe.name

    def outcomes(fold):
        scored = cross_validate(clips, recipe, folder, folds=[fold], int8=False)
        hits = {name: (best_class(scores) == scored.labels).tolist() for name, scores in scored.scores["float"].items()}
        return {**hits, "labels": scored.labels.tolist(), "recordings": [clip.recording for clip in scored.clips]}

    parts = [remembered(folder / f"fold-{fold}.json", lambda fold=fold: outcomes(fold)) for fold in folds]
    if any(read_record(folder / f"fold-{fold}")[0].recipe != recipe for fold in folds):
        raise click.ClickException(f"{folder} holds results of other settings. Delete it to train anew.")
    return Trial(*(np.concatenate([part[key] for part in parts]) for key in (system, "labels", "recordings")))


def verdict(better, worse):
    """The lead that a paper claims for `better`, with a 95% interval from redrawing the test recordings."""
    members = np.unique(better.recordings, return_inverse=True)[1]
    leads, sizes = np.bincount(members, better.hits.astype(int) - worse.hits), np.bincount(members)
    draws = np.random.default_rng(0).integers(len(sizes), size=(4000, len(sizes)))
    low, high = 100 * np.quantile(leads[draws].sum(axis=1) / sizes[draws].sum(axis=1), [0.025, 0.975])
    outcome = "held" if low > 0 else "did not hold" if high < 0 else "undecided"
    return f"{100 * leads.sum() / sizes.sum():+.1f} ({low:+.1f} to {high:+.1f})", outcome


def print_claims(title, claims):
    """Each claim is its wording, the published lead, and the better and worse trials."""
    rows = [(claim, f"[{lead:+.1f}]", *verdict(better, worse)) for claim, lead, better, worse in claims]
    print_table(title, ("claim", "their lead", "lead here, in points", "verdict"), rows)


def print_conversions(folders):
    """Takes each run through `twinear convert`'s gate, which raises if int8 is materially worse."""

    def converted(folder):
        run, path = load_run(folder), folder / "model.twinear"
        card = conversion.convert(run, path, report=lambda table: None).manifest.card
        return run.plan.recipe.name, f"{path.stat().st_size / 1e6:.2f}", card.conversion

    rows = [remembered(folder / "gate.json", lambda folder=folder: converted(folder)) for folder in folders]
    print_table("Through the gate", ("recipe", "MB", "agreement"), rows)
