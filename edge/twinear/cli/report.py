from pathlib import Path
from typing import Any

import click

from twinear.cli.monitor_options import config_option, log_option, usual_log
from twinear.cli.options import PATH
from twinear.cli.report_options import report_options, selection_from
from twinear.common.files import check_output, write_text
from twinear.errors import printable
from twinear.history import database
from twinear.history.summary import summarise
from twinear.pages.report.page import REPORT_FILE, render
from twinear.pages.report.tables import check_csv_folder, write_csv


@click.command()
@log_option
@config_option
@report_options
@click.option("--out", type=PATH, metavar="PAGE.html", help="The page to write.  [default: report.html]")
@click.option("--csv", "folder", type=PATH, metavar="FOLDER", help="Also write the tables there, as CSV files.")
def report(
    log: Path | None, config: Path | None, title: str, out: Path | None, folder: Path | None, **options: Any
) -> None:
    """Write a page of events, levels and gaps from an event log. It opens offline, and prints."""
    path, out = log or usual_log(config), out or Path("report.html")
    check_output(out, REPORT_FILE, [path])
    if folder:
        check_csv_folder(folder)
    summary = summarise(path, selection_from(path, **options))
    write_text(out, render(summary, title))
    if folder:
        write_csv(summary, folder)
    for pending in database.pending_logs(path):
        click.echo(printable(f"The report lacks what waits in {pending} until the monitor runs again."), err=True)
    if summary is None:
        click.echo(printable(f"{path} has no entries for this period."), err=True)
    click.echo(printable(f"Wrote {out}{f' and the tables in {folder}' if folder else ''}, from {path}"))
