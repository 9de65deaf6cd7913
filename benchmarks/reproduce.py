"""Both papers' experiments on twinear's recipes, with the published figures in brackets."""

import json
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import soundfile

from benchmarks import leak, published
from benchmarks.common import URBAN_TEST_FOLDS, WORK, cpu_seconds, esc_clips, print_table, urban_clips
from twinear.audio import read_mono
from twinear.features import Features
from twinear.files import atomic_path, write_text
from twinear.plot import new_figure
from twinear.windowing import clip_windows
from twinear_convert.evaluation import cross_validate
from twinear_train import metrics
from twinear_train.dataset import classes_of, read_dataset
from twinear_train.job import network_inputs, predict_batch
from twinear_train.recipe import load_recipe
from twinear_train.run import load_run
from twinear_train.scaling import fit_normalisation
from twinear_train.splits import split_off

# A stream trains the same alone as beside another, so LMCNet and MCNet are read off TSCNN-DS.
SYSTEMS = {
    "LMCNet": ("tscnn-ds", "lmc"),
    "MCNet": ("tscnn-ds", "mc"),
    "MLMC": ("mlmc", "mlmc"),
    "TSCNN-DS": ("tscnn-ds", "fused"),
}
EPOCHS = 10  # the steps are divided into this many, and validation picks the best


def _recipe(name, steps, depth=4):
    return load_recipe(
        name if depth == 4 else f"{name}-{depth}", epochs=min(EPOCHS, steps), steps_per_epoch=-(-steps // EPOCHS)
    )


def _remembered(path, measure):
    if not path.exists():
        write_text(path, json.dumps(measure()))
    return json.loads(path.read_text())


def _tested(clips, recipe, folds, out):
    folder = out / recipe.name
    return _remembered(
        folder / f"folds-{'-'.join(folds)}.json",
        lambda: metrics.summarise(cross_validate(clips, recipe, folder, folds=folds, int8=False)),
    )


def _by_class(summary, system):
    shares = [accuracy["float"][system] for accuracy in summary["per_class"].values()]
    return [100 * share["value"] if share else np.nan for share in shares]


def _depth_table(clips, depth, folds, steps, out):
    summaries = {
        name: _tested(clips, _recipe(recipe, steps, depth), folds, out) for name, (recipe, _) in SYSTEMS.items()
    }
    ours = {name: _by_class(summaries[name], system) for name, (_, system) in SYSTEMS.items()}
    columns = [
        [f"{new:.1f} [{old}]" for new, old in zip([*ours[name], np.nanmean(ours[name])], theirs, strict=True)]
        for name, theirs in published.SU_BY_CLASS[depth].items()
    ]
    overall = [metrics.percent(summaries[name]["accuracy"]["float"][system]) for name, (_, system) in SYSTEMS.items()]
    rows = [*zip([*classes_of(clips), "mean of classes"], *columns, strict=True), ("all clips", *overall)]
    title = f"Table {({4: 2, 6: 4, 8: 5})[depth]}: {depth} layers, folds {', '.join(folds)}, {steps} steps"
    print_table(title, ("class", *SYSTEMS), rows)
    return ours


def _spread_and_cost(ours, clip, fold, out):
    """Su's Table 3: the deviation is over the ten classes."""
    work = {}
    for name, (recipe, system) in SYSTEMS.items():
        run = load_run(out / recipe / f"fold-{fold}")
        windows = next(clip_windows(Features(run.cache.front_end, run.cache.groups), read_mono(clip.path, 22_050)))
        calls = [
            (run.networks[stream.name], network_inputs(windows, stream.inputs, run.normalisation))
            for stream in run.outcome.streams
            if system in (stream.name, "fused")
        ]
        work[name] = lambda calls=calls: [predict_batch(*call) for call in calls]
    rows = [
        (
            name,
            f"{np.nanmean(ours[name]):.1f} [{published.SU_BY_CLASS[4][name][-1]}]",
            f"{np.nanstd(ours[name], ddof=1):.1f} [{np.std(published.SU_BY_CLASS[4][name][:-1], ddof=1):.1f}]",
            f"{seconds:.3f} [{published.SU_SECONDS[name]}]",
        )
        for name, seconds in cpu_seconds(work).items()
    ]
    print_table("Table 3", ("system", "mean", "deviation", "Keras CPU seconds a clip [on a GPU]"), rows)


def _feature_pictures(clip, path):
    recipe = load_recipe("mlmc")
    windows = next(clip_windows(Features(recipe.design(), recipe.groups), read_mono(clip.path, 22_050)))
    normalisation = fit_normalisation(windows.groups, recipe.groups)
    with new_figure(10, 4.5) as figure:
        for axes, name in zip(figure.subplots(1, 3), ("lmcnet", "mcnet", "mlmc"), strict=True):
            (groups,) = load_recipe(name).streams[0].inputs
            axes.imshow(normalisation.apply(windows, groups)[0].T, "magma", origin="lower", aspect="auto")
            edges = np.cumsum([0, *map(recipe.design().width, groups)]) - 0.5
            axes.set_yticks((edges[1:] + edges[:-1]) / 2, groups)
            axes.hlines(edges[1:-1], -0.5, 40.5, "white", linewidth=0.8)
            axes.set(title=f"{name.removesuffix('net').upper()}, {clip.label}", xlabel="frame")
        with atomic_path(path) as partial:
            figure.savefig(partial)
    click.echo(f"\nFigures 1 and 5: {path}")


def _su(clips, folds, deep_folds, steps, out):
    example = next(clip for clip in clips if clip.label == "siren")
    _feature_pictures(example, out / "features.png")
    ours = _depth_table(clips, 4, folds, steps, out)
    _spread_and_cost(ours, example, folds[-1], out)

    run = load_run(out / f"tscnn-ds/fold-{folds[-1]}")
    honest = leak.window_accuracy(run, split_off(clips, folds[-1])[1])
    leaky = _remembered(out / "leak.json", lambda: leak.leaky_window_accuracy(run, out / "leak"))
    rows = [(f"fold {folds[-1]} held out", f"{honest:.1%}"), ("windows dealt at random", f"{leaky:.1%}")]
    print_table(f"TSCNN-DS on single windows, {steps} steps [97.2]", ("split", "accuracy"), rows)

    for depth in published.SU_BY_CLASS:
        if depth != 4 or deep_folds != folds:
            _depth_table(clips, depth, deep_folds, steps, out)
    rows = []
    for depth, theirs in published.SU_STACKED.items():
        summary = _tested(clips, _recipe("stacked", steps, depth), deep_folds, out)
        rows.append((depth, f"{metrics.percent(summary['accuracy']['float']['fused'])} [{theirs}]"))
    print_table(f"Table 6: stacked, folds {', '.join(deep_folds)}, {steps} steps", ("layers", "accuracy"), rows)
    rows = [(name, f"[{value}]") for name, value in published.SU_OTHERS.items()]
    rows += [(name, f"{np.nanmean(ours[name]):.1f} [{published.SU_BY_CLASS[4][name][-1]}]") for name in SYSTEMS]
    print_table("Table 7", ("model", "accuracy"), rows)


def _loudest_part(clip, seconds, folder):
    if not (path := folder / clip.path.with_suffix(".wav").name).exists():
        samples, length = read_mono(clip.path, 16_000), seconds * 16_000
        samples = np.pad(samples, (0, max(0, length - len(samples))))
        energy = np.concatenate([[0], np.cumsum(np.square(samples, dtype=float))])
        with atomic_path(path) as partial:
            soundfile.write(partial, samples[np.argmax(energy[length:] - energy[:-length]) :][:length], 16_000, "FLOAT")
    return replace(clip, file=str(path.resolve()))


def _abinaya(steps, out):
    rows = {name: [name, f"[{theirs}]"] for name, theirs in published.ABINAYA.items()}
    for seconds in (2, 3, 5):
        folder = out / f"esc10-{seconds}s"
        clips = [_loudest_part(clip, seconds, folder) for clip in esc_clips()]
        for name, row in rows.items():
            recipe = _recipe(name, steps)
            recipe = replace(recipe, front_end=replace(recipe.front_end, window_frames=100 * seconds - 1))
            row.append(metrics.percent(_tested(clips, recipe, tuple("12345"), folder)["accuracy"]["float"]["fused"]))
    title = f"Abinaya et al.'s comparison on ESC-10's five folds, {steps} steps"
    print_table(title, ("classifier", "on their data", "2 s", "3 s", "5 s"), rows.values())


@click.command()
@click.option("--data", type=Path, help="UrbanSound8K, whole or in part.  [default: the urban subset]")
@click.option("--only", type=click.Choice(["su", "abinaya"]), help="Run one paper's part.")
@click.option("--steps", default=1500, show_default=True, help="Batches of 32 for each of Su's networks.")
@click.option("--abinaya-steps", default=400, show_default=True)
def reproduce(data, only, steps, abinaya_steps) -> None:
    """The papers' tables and figures. Takes hours; repeat the command to resume."""
    if only != "abinaya":
        clips = read_dataset(data) if data else urban_clips()
        present = tuple(sorted({clip.fold for clip in clips}, key=int))
        folds, deep_folds = (present, present) if len(present) == 10 else (URBAN_TEST_FOLDS, URBAN_TEST_FOLDS[-1:])
        _su(clips, folds, deep_folds, steps, WORK / f"su-{len(clips)}-clips-{steps}-steps")
    if only != "su":
        _abinaya(abinaya_steps, WORK / f"abinaya-{abinaya_steps}-steps")
