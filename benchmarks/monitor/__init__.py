"""The live monitor: events in soundscapes and CPU beside YAMNet, then memory, idle cost and a day's run."""

import click

import twinear
from benchmarks.common import UNHEARD_FOLD, ambient, urban_clips
from benchmarks.monitor import events, process
from benchmarks.monitor.scenes import mixed_scenes


@click.command()
@click.option("--model", default="urban", help="A model of UrbanSound8K's classes that has not heard the fold.")
@click.option("--fold", default=UNHEARD_FOLD["urban"], show_default=True)
@click.option("--only", type=click.Choice(["events", "memory", "idle", "day"]), help="Run one part.")
@click.option("--hours", default=24.0, show_default=True, help="Of audio through standard input.")
def monitor(model: str, fold: str, only: str | None, hours: float) -> None:
    """Event F1, false alarms, delay and CPU beside YAMNet; memory; idle cost; a day through standard input."""
    clips, unheard = urban_clips(), ambient(heard=False)
    tested = [clip for clip in clips if clip.fold == fold]
    scene = next(mixed_scenes(tested, list(unheard.values()))).samples
    if only in (None, "events"):
        classifier, peer = twinear.load(model), events.fitted_peer([clip for clip in clips if clip.fold != fold])
        events.in_soundscapes(classifier, peer, tested, unheard)
        events.false_alarms(classifier, peer, unheard)
        events.cpu(classifier, peer, scene)
    if only in (None, "memory"):
        process.memory(model, scene)
    if only in (None, "idle"):
        process.idle(model)
    if only in (None, "day"):
        process.day(model, scene, hours)
