import signal
import sys
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

import click

from twinear.cli.monitor_options import (
    config_option,
    event_options,
    input_options,
    load_classifier,
    model_option,
    settings_from,
)
from twinear.cli.options import PATH, json_option
from twinear.monitor.service import Monitor, Style


@click.command()
@model_option
@input_options
@config_option
@json_option
@click.option("--status", is_flag=True, help="Also print each minute's level, and the monitor's health.")
@event_options
@click.option("--log", type=PATH, help="The event log's file.  [default: ~/.local/state/twinear/events.db]")
@click.option("--no-log", is_flag=True, help="Keep no event log.")
def listen(config: Path | None, as_json: bool, status: bool, log: Path | None, no_log: bool, **options: Any) -> None:
    """Monitor a microphone or a stream until stopped.

    A terminal gets a live view, and a pipe a line for each event. Faults are reported on standard error and waited
    out. No audio is stored and nothing is sent unless the settings say so.
    """
    settings = settings_from(config, **options)
    if log or no_log:
        settings = replace(settings, log=replace(settings.log, enabled=not no_log, path=str(log or "")))
    stop = Event()
    monitor = Monitor(load_classifier(settings), settings, stop)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup stays in force
            signal.signal(number, lambda *_: stop.set())
    style: Style = "json" if as_json else "view" if sys.stdout.isatty() and not status else "text"
    monitor.run(style, with_status=status)
