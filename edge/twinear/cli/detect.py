from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click

from twinear.audio.batch import each_file
from twinear.audio.finding import expand_paths
from twinear.cli.monitor_options import config_option, event_options, load_classifier, model_option, settings_from
from twinear.cli.options import PATH, csv_option, json_option, one_format
from twinear.common.formatting import csv_line, json_line
from twinear.errors import AudioError, TwinearError, printable
from twinear.events.detection import audacity_labels, detect_events
from twinear.events.tracker import Event
from twinear.monitor.messages import counted, describe_sound
from twinear.monitor.outputs.file_clips import FileClips


@click.command()
@click.argument("paths", nargs=-1, required=True, type=PATH)
@model_option
@config_option
@json_option
@csv_option
@click.option("--audacity", is_flag=True, help="Print one file's events as an Audacity label track.")
@click.option("--plot", type=PATH, help="Draw one file's spectrogram, beliefs and events to this image.")
@event_options
@click.option("--no-clips", is_flag=True, help="Save no clips, although the settings name a folder for them.")
@click.option("--jobs", type=click.IntRange(1), help="Processes to use.  [default: all cores, for many files]")
def detect(
    paths: tuple[Path, ...],
    config: Path | None,
    as_json: bool,
    as_csv: bool,
    audacity: bool,
    plot: Path | None,
    no_clips: bool,
    jobs: int | None,
    **options: Any,
) -> None:
    """Find timed events in long recordings, as `listen` would. Folders are walked.

    A file that cannot be read is named on standard error, the others are still searched, and the exit status is 1.
    """
    one_format(json=as_json, csv=as_csv, audacity=audacity)
    settings, files = settings_from(config, **options), expand_paths(paths)
    if len(files) > 1 and (plot or audacity):
        raise click.UsageError(f"--{'plot' if plot else 'audacity'} describes one file. Give just one.")
    clips = FileClips(settings) if settings.clips.folder and not no_clips else None
    classifier = load_classifier(settings)

    def events_in(path: Path) -> list[Event]:
        find = partial(detect_events, classifier, settings.events, calibration_db=settings.input.calibration_db)
        if plot is None:
            return find(classifier.score_windows(path))
        from twinear.pages.belief_plot import FilePlot  # needs the `plot` extra

        picture = FilePlot(classifier, path, plot)
        events = find(picture.evidence())
        picture.draw(events)
        return events

    if as_csv:
        click.echo(csv_line(["file", *Event.__annotations__]))
    failed, ids = False, count(1)
    for path, found in zip(files, each_file(events_in, files, jobs), strict=True):
        if isinstance(found, AudioError):
            click.echo(f"Error: {found}", err=True)
            failed = True
            continue
        found = [replace(event, id=str(next(ids))) for event in found]
        rows = [{"file": str(path), **vars(event)} for event in found]
        if audacity:
            click.echo(audacity_labels(found), nl=False)
        elif as_json or as_csv:
            for row in rows:
                click.echo(json_line(row) if as_json else csv_line(row.values()))
        else:
            click.echo(printable(f"{path}: {len(rows) or 'no'} event{'' if len(rows) == 1 else 's'}"))
            for event in found:
                click.echo(f"  {_clock(event.start)}  {describe_sound(event)}")
        if clips:
            try:
                clips.save(path, found)
            except TwinearError as error:
                click.echo(f"Error: No more clips are saved. {error}", err=True)
                failed, clips = True, None
    if clips and clips.saved:
        click.echo(printable(f"Saved {counted(clips.saved, 'clip')} in {settings.clips.folder}"), err=True)
    if failed:
        raise SystemExit(1)


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}"
