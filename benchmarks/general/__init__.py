"""Makes the general model from a pretraining run, and scores its events beside YAMNet's own class scores."""

from dataclasses import replace
from pathlib import Path

import click

from benchmarks.backbones import quantised, work_argument
from benchmarks.common import shared
from benchmarks.general import events
from twinear.classifier import Classifier
from twinear.diagnostics.probes import probe_outputs
from twinear.model.file import write_model
from twinear.model.manifest import Card
from twinear_train.pretrain.corpus import Corpus
from twinear_train.pretrain.general import LabelledCorpus, general_model
from twinear_train.pretrain.sources import Split, source_files
from twinear_train.pretrain.teachers import Teachers

CARD = Card(
    description="Everyday sounds at home and in the street, several at once",
    backbone="twinear's own, taught by EfficientAT and YAMNet",
    data="Open recordings, model-labelled except for ESC-50's, and generated alarms, bells and beepers",
    credit="See twinear's NOTICE",
    limits="Not trained on your microphone, and has not run on a real board. Not for safety use.",
)


@click.command()
@work_argument
@click.option("--sources", required=True, type=Path, help="As for `twinear pretrain`.")
@click.option("--out", required=True, type=Path, help="The .twinear file to write.")
@click.option("--scenes", default=40_000, show_default=True, help="Mixtures to fit the heads on.")
@click.option("--test", is_flag=True, help="Score on the test folds, for the model's card. They must choose nothing.")
def general(work: Path, sources: Path, out: Path, scenes: int, test: bool) -> None:
    """Fit the general model on the newest backbones in WORK, and score it on validation audio."""
    files, teachers = source_files(shared() / "data", sources), Teachers(shared() / "models")
    training, validation = (LabelledCorpus(files, work, split, teachers) for split in ("training", "validation"))
    model = general_model(*quantised(work), training, validation, scenes)
    split: Split = "test" if test else "validation"
    measured = events.measure(Classifier(model), Corpus(files, work, split), test)
    model = replace(model, manifest=replace(model.manifest, card=CARD, measured=measured if test else {}))
    write_model(replace(model, probes=probe_outputs(model)), out)
