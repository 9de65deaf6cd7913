"""The options that `report` and `review` share."""

import re
from pathlib import Path

import click

from twinear.cli.monitor_options import class_option, period_options, together, warn_of_absent_classes
from twinear.errors import TwinearError
from twinear.history.local_hours import USUAL_PARTS
from twinear.history.summary import Selection
from twinear.history.times import parse_time, parse_zone

report_options = together(
    period_options,
    class_option,
    click.option("--timezone", metavar="ZONE", help="Such as Europe/Berlin, UTC or +02:00.  [default: this machine's]"),
    click.option(
        "--day-parts",
        metavar="H,H,H",
        default=",".join(map(str, USUAL_PARTS)),
        show_default=True,
        help="The hours at which day, evening and night begin.",
    ),
    click.option("--title", default="Sound report", show_default=True, help="The page's heading."),
)


def selection_from(
    log: Path, since: str | None, until: str | None, classes: tuple[str, ...], timezone: str | None, day_parts: str
) -> Selection:
    zone = parse_zone(timezone)
    hours = re.fullmatch(r"\s*" + r"[,; ]+".join([r"(\d\d?)(?::00)?"] * 3) + r"\s*", day_parts)
    day, evening, night = map(int, hours.groups()) if hours else (0, 0, 0)
    if not day < evening <= (night := night or 24) <= 24:
        raise TwinearError(f"--day-parts {day_parts} is not three whole hours in order", "Write it like 7,19,23")
    warn_of_absent_classes(log, classes)
    first, last = (parse_time(text, zone) if text else None for text in (since, until))
    return Selection(first, last, classes, zone, (day, evening, night))
