"""The report and the review of a busy year."""

import tempfile
from pathlib import Path

import click

from benchmarks.common import TWINEAR, print_table, run_measured
from tests.edge.history.logs import write_busy_log


@click.command()
def report() -> None:
    """Time and memory for the report of a log with 40 classes, up to a year and a million events."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        for days, events in (7, 20_000), (365, 1_000_000):
            log, page = Path(name, f"{days}.db"), Path(name, "report.html")
            write_busy_log(log, days, events)
            command = [TWINEAR, "report", "--log", log, "--out", page]
            cost = min((run_measured(command) for _ in range(3)), key=lambda each: each.cpu_seconds)
            sizes = (f"{each.stat().st_size / 1e6:.1f}" for each in (log, page))
            rows.append((days, f"{events:,}", *sizes, cost))
    print_table("Report", ("days", "events", "log MB", "page MB", "time (CPU seconds), memory"), rows)
