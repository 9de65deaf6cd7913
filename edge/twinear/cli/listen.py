import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

import click

from twinear.cli.monitor_options import (
    clips_option,
    config_option,
    event_options,
    input_options,
    load_classifier,
    model_option,
    settings_from,
)
from twinear.cli.options import PATH, json_option
from twinear.errors import TwinearError
from twinear.monitor.service import Monitor, Style


@click.command(context_settings={"allow_extra_args": True})
@model_option
@input_options
@config_option
@json_option
@click.option("--status", is_flag=True, help="Also print each minute's level, and the monitor's health.")
@event_options
@click.option("--log", type=PATH, help="The event log's file.  [default: ~/.local/state/twinear/events.db]")
@click.option("--no-log", is_flag=True, help="Keep no event log.")
@clips_option
def listen(config: Path | None, as_json: bool, status: bool, log: Path | None, no_log: bool, **options: Any) -> None:
    """Monitor a microphone or a stream until stopped.

    A terminal gets a live view, and a pipe a line for each event. Faults are reported on standard error and waited
    out. No audio is stored and nothing is sent unless the settings say so.
    """
    if click.get_current_context().args:  # click's own message would quote them, and a URL may hold a password
        raise click.UsageError("listen takes no arguments. Give a microphone or a URL with --input.")
    if sys.platform == "win32":  # the sources and standard output wait on pipes with select()
        raise TwinearError("The monitor does not run on Windows", "Use WSL, or `twinear detect` for recordings")
    settings = settings_from(config, **options)
    if log or no_log:
        settings = replace(settings, log=replace(settings.log, enabled=not no_log, path=str(log or "")))
    stop = Event()
    monitor = Monitor(load_classifier(settings), settings, stop)
    style: Style = "json" if as_json else "view" if sys.stdout.isatty() and not status else "text"
    with _stopped_by_signals(stop):
        monitor.run(style, with_status=status)


@contextmanager
def _stopped_by_signals(stop: Event) -> Iterator[None]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup stays in force
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
