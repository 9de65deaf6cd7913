"""The report and the review of a busy year."""

import os
import subprocess
import tempfile
import time
from collections import deque
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import click

from benchmarks.common import TWINEAR, Cost, compiled_environment, print_table, run_measured
from tests.edge.history.logs import write_busy_log
from twinear.history.database import read_events


def _review_cost(log: Path) -> Cost:
    """The server's, from its start until it has sent the page and the first events."""
    began, command = time.perf_counter(), [TWINEAR, "review", "--log", log]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, env=compiled_environment(), **pipes) as server:
        try:
            address = urlsplit(server.stdout.readline().strip())
            connection = HTTPConnection(address.netloc)
            for path in ("", "events"):
                connection.request("GET", address.path + path)
                if (response := connection.getresponse()).status != 200:
                    raise click.ClickException(response.read().decode())
                response.read()
            ticks = sum(map(int, Path(f"/proc/{server.pid}/stat").read_text().split()[13:15]))
            kilobytes = int(Path(f"/proc/{server.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
            return Cost(time.perf_counter() - began, ticks / os.sysconf("SC_CLK_TCK"), kilobytes * 1024 / 1e6)
        finally:
            server.terminate()


@click.command()
def report() -> None:
    """Time and memory for the report and the review of a log with 40 classes, up to a year and a million events."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        for days, events in (7, 20_000), (365, 1_000_000):
            log, page = Path(name, f"{days}.db"), Path(name, "report.html")
            write_busy_log(log, days, events)
            Path(name, "clips").mkdir(exist_ok=True)
            for event in deque(read_events(log), 1000):  # the monitor has deleted the older clips
                Path(name, event.clip).touch()
            command = [TWINEAR, "report", "--log", log, "--out", page]
            cost = min((run_measured(command) for _ in range(3)), key=lambda each: each.cpu_seconds)
            sizes = (f"{each.stat().st_size / 1e6:.1f}" for each in (log, page))
            rows.append((days, f"{events:,}", *sizes, cost, min(_review_cost(log) for _ in range(3))))
    print_table(
        "Reports: time (CPU seconds), memory", ("days", "events", "log MB", "page MB", "`report`", "`review`"), rows
    )
