"""Scores a model file, a run, or a recipe by cross-validation."""

import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from twinear.common.formatting import counted
from twinear.errors import TwinearError
from twinear.learn.copies import copied_from
from twinear.learn.dataset import Clip, classes_of, recording_in_name
from twinear.model.class_names import label_key
from twinear.model.file import Model
from twinear.model.manifest import UNKNOWN
from twinear_convert.conversion import quantised_model
from twinear_convert.device_scores import device_scores
from twinear_convert.evaluate.metrics import Scored
from twinear_train.data.examples import Examples
from twinear_train.data.feature_cache import Cached, FeatureCache
from twinear_train.data.splits import assign_folds, check_trainable, log_split, split_off
from twinear_train.data.usable import usable_clips
from twinear_train.fit.run import Run
from twinear_train.fit.training import train
from twinear_train.recipes import Recipe

_FOLDS_WHEN_NONE = 5


def score_model(model: Model, clips: Sequence[Clip], title: str) -> Scored:
    manifest = model.manifest
    clips = list(usable_clips(FeatureCache.open(model.front_end, manifest.groups), clips))
    labels, notes = _labels(clips, manifest.classes)
    notes += ("A model file has no float networks, and cannot tell whether it was trained on these clips.",)
    scores = device_scores(model, [clip.path for clip in clips])
    return Scored(title, manifest.classes, clips, labels, {"int8": scores}, notes=notes)


def score_run(run: Run, clips: Sequence[Clip], title: str, *, int8: bool = True) -> Scored:
    """Leaves out every recording that the run has heard."""
    features, plan = usable_clips(run.cache, clips), run.plan
    heard = _heard_recordings(run, features)
    clips = [clip for clip in features if clip.recording not in heard]
    if not clips:
        raise TwinearError(
            "The run was trained on all of these recordings, so they cannot score it",
            "Give other recordings, train with --test-fold, or cross-validate with --recipe",
        )
    labels, notes = _labels(clips, plan.classes)
    if len(clips) < len(features):
        notes += (f"Left out {counted(len(features) - len(clips), 'clip')} of recordings that the run was trained on.",)
    if gone := len(plan.clips) - len(run.fingerprints):
        notes += (f"Only exact copies could be found of {counted(gone, 'training file')} that cannot be read now.",)
    logits = run.logits(Examples.gather(run.cache, [features[clip] for clip in clips], range(len(clips))))
    scores = {"float": logits.scores(run.outcome.streams, len(plan.classes))}
    if int8 and plan.recipe.convertible:
        scores["int8"] = device_scores(quantised_model(run), [clip.path for clip in clips])
    return Scored(title, plan.classes, clips, labels, scores, {run.folder.name: run.outcome.history}, notes)


def _heard_recordings(run: Run, features: Mapping[Clip, Cached]) -> set[str]:
    """The recordings that share a name or any audio with the run's training clips."""

    def names(clip: Clip) -> set[str]:
        # Grouping copies renames recordings, so the one that the file's name states counts too.
        return {clip.recording, label_key(recording_in_name(clip.path) or "")} - {""}

    digests, known = set(run.plan.digests), set().union(*map(names, run.plan.clips))
    copied = copied_from(run.fingerprints, {clip.path: cached.fingerprint() for clip, cached in features.items()})
    return {
        clip.recording
        for clip, cached in features.items()
        if clip.path in copied or cached.digest in digests or names(clip) & known
    }


def cross_validate(
    clips: Sequence[Clip],
    recipe: Recipe,
    folder: Path,
    *,
    folds: Sequence[str] = (),
    seed: int = 0,
    yamnet_file: Path | None = None,
    overwrite: bool = False,
    int8: bool = True,
) -> Scored:
    """Tests on each of `folds`, or on all, with a run in `folder` trained on the rest. Finished runs are reused."""
    clips = list(usable_clips(FeatureCache.open(recipe.design(), recipe.groups), clips))
    check_trainable(clips)
    if not any(clip.fold for clip in clips):
        numbers = assign_folds(clips, _FOLDS_WHEN_NONE, seed)
        clips = [replace(clip, fold=str(n + 1) if n >= 0 else None) for clip, n in zip(clips, numbers, strict=True)]
    every_fold = sorted({clip.fold for clip in clips if clip.fold}, key=lambda fold: (len(fold), fold))
    splits = {fold: split_off(clips, fold) for fold in folds or every_fold}
    for fold, (training, _) in splits.items():
        if missing := set(classes_of(clips)) - set(classes_of(training)):
            raise TwinearError(f"Only fold {fold} has {min(missing)!r}", "Spread each class over the folds")
        check_trainable(training)

    parts = []
    for fold, (training, test) in splits.items():
        log_split(fold, len(clips), training, test)
        out = folder / f"fold-{urllib.parse.quote(fold, safe='')}"
        run = train(training, out, recipe, seed=seed, yamnet_file=yamnet_file, overwrite=overwrite)
        parts.append(score_run(run, test, "", int8=int8))
    backbone = " on YAMNet's layers" * (yamnet_file is not None)
    title = f"Recipe {recipe.name}{backbone}, tested on fold{'s' * (len(splits) > 1)} {', '.join(splits)}"
    untested = sum(not clip.fold and clip.label != UNKNOWN for clip in clips)
    notes = (f"Never tested, for having no fold: {counted(untested, 'clip')}.",) if untested else ()
    return _joined(parts, title, notes)


def _joined(parts: Sequence[Scored], title: str, notes: tuple[str, ...]) -> Scored:
    scores = {
        kind: {system: np.concatenate([part.scores[kind][system] for part in parts]) for system in systems}
        for kind, systems in parts[0].scores.items()
    }
    clips, labels = [clip for part in parts for clip in part.clips], np.concatenate([part.labels for part in parts])
    curves = {name: curve for part in parts for name, curve in part.curves.items()}
    return Scored(title, parts[0].classes, clips, labels, scores, curves, notes)


def _labels(clips: Sequence[Clip], classes: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    numbers = {label_key(name): number for number, name in enumerate(classes)}
    labels = np.array([numbers.get(label_key(clip.label), len(classes)) for clip in clips])
    if np.all(labels == len(classes)):
        raise TwinearError("No clip has one of the model's classes", f"Label them with: {', '.join(classes)}")
    foreign = sorted({clip.label for clip in clips if label_key(clip.label) not in numbers} - {UNKNOWN})
    return labels, (f"Not among the classes, so expected to be unknown: {', '.join(foreign)}.",) * bool(foreign)
