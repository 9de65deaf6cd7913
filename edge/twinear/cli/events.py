import os
from collections.abc import Callable, Iterable
from pathlib import Path

import click

from twinear.cli.monitor_options import class_option, config_option
from twinear.cli.options import PATH, csv_option, json_option, one_format
from twinear.common.formatting import csv_line, json_line
from twinear.errors import printable, suggest
from twinear.monitor.history import counts_by_hour, parse_time
from twinear.monitor.messages import EVENT_KEYS, LEVEL_KEYS, Record, describe
from twinear.monitor.outputs import database
from twinear.monitor.settings import SERVICE_LOG, load_settings


@click.command()
@click.option("--log", type=PATH, help="The event log's file.  [default: your own, or else the service's]")
@config_option
@click.option("--since", metavar="TIME", help="Such as 2026-05-31, '2026-05-31 22:00', today, 30m, 12h or 7d.")
@click.option("--until", metavar="TIME", help="Up to this moment, which is left out.")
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
    path = log or _usual_log(config)
    span = [parse_time(text) if text else None for text in (since, until)]
    records: Iterable[Record] = database.read(path, "levels" if levels else "events", *span)
    if classes:
        logged = database.labels(path)
        for name in sorted(set(classes) - set(logged)) if logged else ():
            click.echo(printable(f"The log has no {name!r}. {suggest(name, logged)}."), err=True)
        records = (record for record in records if record["label"] in classes)

    columns: tuple[str, ...] = LEVEL_KEYS if levels else EVENT_KEYS
    as_text: Callable[[Record], str] = describe
    if by_hour:
        records, columns, as_text = counts_by_hour(records), ("hour", "label", "count", "seconds"), _describe_hour
    if as_csv:
        click.echo(csv_line(columns))
    record = None
    for record in records:
        click.echo(json_line(record) if as_json else csv_line(map(record.get, columns)) if as_csv else as_text(record))
    if record is None or not (log or as_json or as_csv):
        click.echo(printable(f"{'Read from' if record else 'Nothing matches in'} {path}"), err=True)


def _usual_log(config: Path | None) -> Path:
    """The service's settings name no path either, so with --config its log comes first."""
    settings = load_settings(config).log
    places = [settings.file] if settings.path else [settings.file, SERVICE_LOG][:: -1 if config else 1]
    # The service's folder may be closed to this user, which deserves its own error.
    return next((place for place in places if os.path.exists(place.parent)), settings.file)


def _describe_hour(row: Record) -> str:
    hour = row["hour"][:16].replace("T", " ")
    return f"{hour}  {printable(row['label']):18} {row['count']:5} {row['seconds']:9.1f} s"
