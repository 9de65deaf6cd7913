"""Command-line options that the monitor's commands share. Each overrules the settings file."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click

import twinear
from twinear.audio.samples import MAX_CHANNELS, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from twinear.classifier import Classifier
from twinear.cli.options import PATH
from twinear.common.schema import parse
from twinear.model.file import DEFAULT_MODEL
from twinear.monitor.settings import Settings, check_classes, load_settings

T = TypeVar("T")

config_option = click.option("--config", type=PATH, help="The monitor's settings, a TOML file.")
model_option = click.option("--model", help=f"A .twinear file, or a shipped model's name.  [default: {DEFAULT_MODEL}]")
class_option = click.option(
    "--class", "classes", multiple=True, metavar="NAME", help="Only this class. May be repeated."
)


def _together(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


input_options = _together(
    click.option(
        "--input",
        "source",
        metavar="NAME|URL|-",
        help="Part of a microphone's name, an RTSP or HTTP URL, or - for 16-bit PCM.  [default: the usual microphone]",
    ),
    click.option(
        "--rate",
        type=click.IntRange(MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
        metavar="HZ",
        help="[default: the microphone's; 16000 for -]",
    ),
    click.option(
        "--channels", type=click.IntRange(1, MAX_CHANNELS), metavar="N", help="[default: the microphone's; 1 for -]"
    ),
)
event_options = _together(
    class_option,
    click.option(
        "--threshold", type=click.FloatRange(0, 1), metavar="SCORE", help="The score that starts an event of any class."
    ),
    click.option("--min-seconds", type=click.FloatRange(0, 600), metavar="S", help="Ignore shorter sounds."),
    click.option(
        "--gap-seconds", type=click.FloatRange(0, 600), metavar="S", help="Shorter pauses do not end an event."
    ),
    click.option("--calibration-db", type=click.FloatRange(0, 200), metavar="DB", help="Add this to every level."),
)


def settings_from(config: Path | None, **options: Any) -> Settings:
    """Each option has the name of the setting that it overrules."""
    settings = load_settings(config)
    given = {key: value for key, value in options.items() if value is not None and value != ()}
    for key, value in given.items():
        if isinstance(value, float):
            parse(float, value, f"--{key.replace('_', '-')}")  # click's ranges let NaN through
    if "threshold" in given:
        given["thresholds"] = {}

    def overruled(section: T) -> T:
        return replace(section, **{key: value for key, value in given.items() if hasattr(section, key)})  # type: ignore[type-var]

    return replace(overruled(settings), input=overruled(settings.input), events=overruled(settings.events))


def load_classifier(settings: Settings) -> Classifier:
    classifier = twinear.load(settings.model, threads=settings.threads)
    check_classes(settings, classifier.classes)
    return classifier
