"""Both papers' experiments on twinear's recipes, with the published figures in brackets."""

from pathlib import Path

import click

from benchmarks.common import WORK, esc_clips, urban_clips
from benchmarks.reproduce import abinaya, su
from twinear.learn.dataset import read_dataset


@click.command()
@click.option("--data", type=Path, help="UrbanSound8K, whole or in part.  [default: the urban subset]")
@click.option("--only", type=click.Choice(["su", "abinaya"]), help="Run one paper's part.")
@click.option("--steps", type=click.IntRange(1), default=500, show_default=True, help="For each of Su's networks.")
@click.option("--abinaya-steps", type=click.IntRange(1), default=400, show_default=True)
def reproduce(data, only, steps, abinaya_steps) -> None:
    """The papers' tables and figures. Takes hours; repeat the command to resume. A step is a batch of 32."""
    if only != "abinaya":
        clips = read_dataset(data) if data else urban_clips()
        su.reproduce(clips, steps, WORK / f"su-{len(clips)}-clips-{steps}-steps")
    if only != "su":
        abinaya.reproduce(esc_clips(), abinaya_steps, WORK / f"abinaya-{abinaya_steps}-steps")
