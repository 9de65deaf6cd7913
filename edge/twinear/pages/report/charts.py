"""The timeline and the days-by-hours grids, as HTML that needs no script.

Every class has a row or a grid of its own in one colour, since forty colours could not be told apart.
"""

import base64
import math
from datetime import datetime
from html import escape
from itertools import groupby

import numpy as np

from twinear.errors import printable
from twinear.events.levels import MINUTE_SECONDS
from twinear.history import spans
from twinear.history.level_statistics import Levels
from twinear.history.local_hours import LocalHours, local
from twinear.history.summary import ClassSummary, Summary
from twinear.pages.png import png
from twinear.pages.report.tables import known_hours

UNITS = {"calibrated": "dBA", "uncalibrated": "dBA re full scale", "unknown": "dBA, calibration unknown"}
MOST_TABLE_DAYS = 31  # longer periods get a picture in place of a table of counts
_SHADES = 5
_MOST_TICKS = 6
_WELL_HEARD = 0.99
# Nothing, the shades, then not heard and partly heard. They are translucent, to suit a light page and a dark one.
_PALETTE = np.array(
    [
        (0, 0, 0, 0),
        *((234, 88, 12, alpha) for alpha in (70, 115, 160, 208, 255)),
        *((110, 125, 150, a) for a in (150, 60)),
    ]
)


def text(name: str) -> str:
    return escape(printable(name))


def timeline(summary: Summary) -> str:
    hours = summary.hours
    edges = np.linspace(hours.start, hours.end, hours.columns + 1)
    missing = 1 - spans.covered(summary.heard, edges) / np.diff(edges)
    ticks = _tick_places(hours)
    behind = _bands(np.digitize(missing, [1 - _WELL_HEARD, _WELL_HEARD]))
    behind += "".join(f'<i class="rule" style="left:{place:.2f}%"></i>' for place, _ in ticks)
    labels = "".join(f'<span style="left:{place:.2f}%">{label}</span>' for place, label in ticks if place < 94)
    axis = f'<div class="lane axis"><b></b><div>{labels}</div></div>'
    lanes = "".join(
        f'<div class="lane"><b title="{text(each.label)}">{text(each.label)}</b>'
        f"{_image(_shades(each.by_column)[None], f'When {each.label} was heard')}</div>"
        for each in summary.classes
    )
    curves = "".join(_level_curves(levels, hours) for levels in summary.levels)
    lanes = f'<div class="lanes"><div class="behind">{behind}</div>{curves}{lanes}</div>'
    return f'<div class="timeline">{axis}{lanes}{axis}</div>'


def _bands(kinds: np.ndarray) -> str:
    bands, place, step = [], 0, 100 / len(kinds)
    for kind, run in groupby(kinds.tolist()):
        width = len(list(run))
        if kind:
            name = "gap" if kind == 2 else "partly"
            bands.append(f'<i class="{name}" style="left:{place * step:.2f}%;width:{width * step:.2f}%"></i>')
        place += width
    return "".join(bands)


def _tick_places(hours: LocalHours) -> list[tuple[float, str]]:
    """In percent of the period."""
    return [(100 * (time - hours.start) / (hours.end - hours.start), label) for time, label in _ticks(hours)]


def _ticks(hours: LocalHours) -> list[tuple[float, str]]:
    """At round local times, with the smallest step that gives few enough."""
    seconds = hours.end - hours.start
    if seconds <= 3 * 3600:
        step = next(each for each in (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800) if seconds / each <= _MOST_TICKS)
        times = range(math.ceil(hours.start / step) * step, math.ceil(hours.end), step)
        return [(time, f"{local(time, hours.zone):{'%H:%M' if step >= 60 else '%H:%M:%S'}}") for time in times]
    whole = [each for each in hours.starts if each.timestamp() >= hours.start]
    midnights = [each for each in whole if each.hour == 0]
    choices: list[list[datetime]] = [[each for each in whole if each.hour % step == 0] for step in (1, 2, 3, 6, 12)]
    choices += [midnights[::step] for step in (1, 2, 7, 14)]
    choices += [
        [each for each in midnights if each.day == 1 and (each.month - 1) % step == 0] for step in (1, 2, 3, 6, 12)
    ]
    chosen = next(each for each in choices if len(each) <= _MOST_TICKS + 1)
    form = "%b %Y" if seconds > 400 * 86400 else "%d %b"
    return [(each.timestamp(), f"{each:%H:%M}" if each.hour else f"{each:{form}}".lstrip("0")) for each in chosen]


def _level_curves(levels: Levels, hours: LocalHours) -> str:
    seconds = hours.end - hours.start
    if seconds > 2 * MINUTE_SECONDS * hours.columns or len(levels.time) > 4 * hours.columns:
        _, leq, highest = levels.between(np.linspace(hours.start, hours.end, hours.columns + 1))
        left = np.arange(hours.columns, dtype=float)
        right = left + 1
    else:  # each minute as it is
        order = np.argsort(levels.time)
        leq, highest = 10 * np.log10(levels.energy / levels.seconds)[order], levels.fast_max[order]
        reach = levels.time + np.outer([-0.5, 0.5], levels.seconds) - hours.start
        left, right = reach[:, order] * hours.columns / seconds
    low = 10 * math.floor(np.nanmin(leq) / 10 - 0.2)
    high = max(10 * math.ceil(np.nanmax([leq, highest]) / 10 + 0.1), low + 20)

    def path(values: np.ndarray, name: str) -> str:
        steps, end = [], -math.inf
        for a, b, y in zip(left.tolist(), right.tolist(), (100 * (high - values) / (high - low)).tolist(), strict=True):
            if not math.isnan(y):
                steps.append(f"{'L' if a - end < 0.5 else 'M'}{a:.1f} {y:.1f}H{b:.1f}")
                end = b
        return f'<path class="{name}" d="{"".join(steps)}"/>'

    marks = [(100 * (high - each) / (high - low), each) for each in range(low, high, 10 if high - low <= 70 else 20)]
    grid = "".join(f"M0 {y:.1f}H{hours.columns}" for y, _ in marks)
    scale = "".join(f'<span style="top:{y:.1f}%">{level}</span>' for y, level in marks)
    return (
        f'<div class="lane level"><b><em>{UNITS[levels.scale]}</em>{scale}</b>'
        f'<svg viewBox="0 0 {hours.columns} 100" preserveAspectRatio="none" role="img" aria-label="Level over time">'
        f'<path class="grid" d="{grid}"/>{path(highest, "highest")}{path(leq, "leq")}</svg></div>'
    )


def _shades(counts: np.ndarray) -> np.ndarray:
    return np.ceil(_SHADES * counts / max(counts.max(), 1)).astype(int)


def _image(pixels: np.ndarray, description: str) -> str:
    content = base64.b64encode(png(pixels, _PALETTE)).decode()
    return f'<img alt="{text(description)}" src="data:image/png;base64,{content}">'


def day_grids(summary: Summary) -> str:
    hours = summary.hours
    length, known = (_by_cell(hours, each) for each in (np.diff(hours.edges), known_hours(summary)))
    # 0: heard. 1: not heard. 2: partly. 3: outside the period, or skipped by the clock.
    state = np.select([length == 0, known == 0, known < _WELL_HEARD * length], [3, 1, 2], 0)
    draw = _count_table if len(hours.dates) <= MOST_TABLE_DAYS else _count_picture
    axis = _date_axis(hours) if draw is _count_picture else ""
    figures = []
    for each in summary.classes:
        counts = _by_cell(hours, each.by_hour).astype(int)
        caption = f"<b>{text(each.label)}</b> {each.count:,} in all, up to {counts.max():,} an hour"
        figures.append(f"<figure><figcaption>{caption}</figcaption>{draw(each, hours, counts, state)}{axis}</figure>")
    return f'<div class="grids">{"".join(figures)}</div>'


def _by_cell(hours: LocalHours, values: np.ndarray) -> np.ndarray:
    return np.bincount(hours.cell, values, 24 * len(hours.dates)).reshape(-1, 24)


def _count_table(sound: ClassSummary, hours: LocalHours, counts: np.ndarray, state: np.ndarray) -> str:
    names = ("", " gap", " partly", " none")
    head = "".join(f'<th colspan="3" scope="col">{hour:02}</th>' for hour in range(0, 24, 3))
    rows = []
    for date, *cells in zip(hours.dates, counts.tolist(), _shades(counts).tolist(), state.tolist(), strict=True):
        row = "".join(
            f'<td class="s{shade}{names[kind]}">{count or ""}' for count, shade, kind in zip(*cells, strict=True)
        )
        rows.append(f'<tr><th scope="row">{date:%a} {date.day} {date:%b}</th>{row}')
    return f'<table class="hours" aria-label="{text(sound.label)} by hour"><tr><th></th>{head}{"".join(rows)}</table>'


def _count_picture(sound: ClassSummary, hours: LocalHours, counts: np.ndarray, state: np.ndarray) -> str:
    pixels = np.where(counts > 0, _shades(counts), np.array([0, _SHADES + 1, _SHADES + 2, 0])[state]).T
    clock = "".join(f"<span>{hour:02}</span>" for hour in range(0, 24, 6))
    picture = _image(pixels, f"{sound.label} by day and hour")
    return f'<div class="year"><div class="clock">{clock}</div>{picture}</div>'


def _date_axis(hours: LocalHours) -> str:
    dates = (f'<span style="left:{place:.1f}%">{label}</span>' for place, label in _tick_places(hours) if place < 92)
    return f'<div class="year axis"><b></b><div>{"".join(dates)}</div></div>'
