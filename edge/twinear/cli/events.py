from collections.abc import Iterable
from dataclasses import fields
from datetime import datetime
from pathlib import Path

import click

from twinear.cli.monitor_options import (
    class_option,
    config_option,
    log_option,
    period_options,
    usual_log,
    warn_of_absent_classes,
)
from twinear.cli.options import csv_option, json_option, one_format
from twinear.common.formatting import csv_line, json_line
from twinear.errors import printable
from twinear.history import database
from twinear.history.records import EVENT_KEYS, LEVEL_KEYS, EventRecord
from twinear.history.times import HourCount, counts_by_hour, parse_time
from twinear.monitor.messages import Record, describe, json_fields


@click.command()
@log_option
@config_option
@period_options
@class_option
@click.option("--by-hour", is_flag=True, help="Count the events of each class in each hour.")
@click.option("--levels", is_flag=True, help="Show each minute's level in place of the events.")
@json_option
@csv_option
def events(
    log: Path | None,
    config: Path | None,
    since: str | None,
    until: str | None,
    classes: tuple[str, ...],
    by_hour: bool,
    levels: bool,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Read the monitor's event log, also while the monitor runs."""
    one_format(json=as_json, csv=as_csv)
    if levels and (by_hour or classes):
        raise click.UsageError("--by-hour and --class are for events. Leave them out with --levels.")
    path = log or usual_log(config)
    span = [parse_time(text) if text else None for text in (since, until)]
    rows: Iterable[Record | HourCount]
    columns: tuple[str, ...]
    if levels:
        rows, columns = database.read_levels(path, *span), LEVEL_KEYS
    elif by_hour:
        rows, columns = counts_by_hour(_events(path, span, classes)), tuple(field.name for field in fields(HourCount))
    else:
        rows, columns = _events(path, span, classes), EVENT_KEYS
    if as_csv:
        click.echo(csv_line(columns))
    row = None
    for row in rows:
        if as_csv:
            click.echo(csv_line(getattr(row, key) for key in columns))
        elif isinstance(row, HourCount):
            click.echo(json_line(vars(row)) if as_json else _describe_hour(row))
        else:
            click.echo(json_line(json_fields(row)) if as_json else describe(row))
    for pending in database.pending_logs(path):
        click.echo(printable(f"More waits in {pending} until the monitor runs again. --log reads it."), err=True)
    if row is None or not (log or as_json or as_csv):
        click.echo(printable(f"{'Read from' if row else 'Nothing matches in'} {path}"), err=True)


def _events(path: Path, span: list[datetime | None], classes: tuple[str, ...]) -> Iterable[EventRecord]:
    warn_of_absent_classes(path, classes)
    return (event for event in database.read_events(path, *span) if not classes or event.label in classes)


def _describe_hour(row: HourCount) -> str:
    hour = row.hour[:16].replace("T", " ")
    return f"{hour}  {printable(row.label):18} {row.count:5} {row.seconds:9.1f} s"
