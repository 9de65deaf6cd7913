"""An evaluation as tables and sentences, for the terminal and the page."""

from pathlib import Path

from twinear.common.formatting import counted
from twinear.errors import printable
from twinear.model.manifest import UNKNOWN
from twinear_convert.evaluate.events import BACKGROUND_ALONE, MARKED, PROMPT_SECONDS, TITLES, Condition, Counts, Events
from twinear_convert.evaluate.metrics import Mistake, Summary
from twinear_train.data.soundscapes import CONDITIONS
from twinear_train.fit.intervals import Proportion
from twinear_train.fit.scoring import FUSED

_DOUBTFUL_PRINTED = 10
_SHORT_TITLES = {
    MARKED: "marked",
    "background": "noise",
    "pairs": "two at once",
    "g711": "G.711",
    "aac": "AAC",
    "faint": "-30 dB",
    BACKGROUND_ALONE: "background",
}
_BACKGROUNDS = {"held-out": "your held-out background", "generated": "generated noise"}
NO_EVENTS = "Events were not scored: there is no int8 model, or nothing to run it on."
EACH_CELL = "Each class: found / missed / false an hour"


def as_text(summary: Summary) -> str:
    parts = [printable(summary.title)]
    if (events := summary.events) and events.conditions:
        parts.append(f"Events, at the model's own thresholds\n{_aligned(condition_rows(events))}")
        parts += [f"{EACH_CELL}\n{_aligned(class_event_rows(events))}", _lines(event_findings(events))]
    else:
        parts.append(NO_EVENTS)
    parts += [f"Clips\n{_aligned(accuracy_rows(summary))}", _aligned(class_rows(summary)), _lines(findings(summary))]
    if doubtful := summary.doubtful_labels[:_DOUBTFUL_PRINTED]:
        lines = [
            f"  {place(each)}: {label_of(each)}, but sounds like {each.answer} ({each.confidence:.0%})"
            for each in doubtful
        ]
        parts.append(_lines(["Labels to check, the likeliest errors first (answers.csv ranks every clip):", *lines]))
    return "\n\n".join(parts)


def place(mistake: Mistake) -> str:
    name = Path(*Path(mistake.file).parts[-2:])
    return str(name) if mistake.end is None else f"{name} at {mistake.start:.1f} to {mistake.end:.1f} s"


def label_of(mistake: Mistake) -> str:
    return "background" if mistake.label == UNKNOWN else mistake.label


def condition_rows(events: Events) -> list[list[str]]:
    """A header, then all classes together under each condition."""

    def cells(condition: Condition) -> list[str]:
        total, sounds = condition.total, condition.total.found + condition.total.missed
        return [
            f"{total.found} ({total.found / sounds:.0%})" if sounds else "-",
            str(total.missed) if sounds else "-",
            f"{total.false_per_hour:.1f}",
            f"{total.f1:.2f}" if sounds else "-",
            "-" if total.announced_promptly is None else f"{total.announced_promptly:.0%}",
            f"{condition.seconds / 60:.1f}",
        ]

    header = ["condition", "found", "missed", "false an hour", "F1", f"within {PROMPT_SECONDS} s", "minutes"]
    return [header, *([TITLES[name], *cells(condition)] for name, condition in events.conditions.items())]


def class_event_rows(events: Events) -> list[list[str]]:
    """A header, then each class that has a sound or an event, under each condition."""

    def cell(counts: Counts) -> str:
        digits = 1 if 0 < counts.false_per_hour < 10 else 0
        return f"{counts.found} / {counts.missed} / {counts.false_per_hour:.{digits}f}"

    def occurs(label: str) -> bool:
        tallies = (condition.per_class[label] for condition in events.conditions.values())
        return any(each.found or each.missed or each.false for each in tallies)

    rows = [
        [
            label,
            " to ".join(f"{value:g}" for value in sorted({values[0], values[-1]})),
            *(cell(condition.per_class[label]) for condition in events.conditions.values()),
        ]
        for label, values in events.thresholds.items()
        if occurs(label)
    ]
    return [["class", "threshold", *(_SHORT_TITLES.get(name, name) for name in events.conditions)], *rows]


def event_findings(events: Events) -> list[str]:
    conditions, lines = events.conditions, []
    if events.clips:
        under = " or, in folds with none, ".join(_BACKGROUNDS[kind] for kind in reversed(events.backgrounds))
        under += ", as no background of yours was held out" * (events.backgrounds == ["generated"])
        lines.append(f"The conditions mix {counted(events.clips, 'clip')}, one every 9 s, into {under}.")
        lines.append("Their false events include those that other classes set off, so a quiet site has fewer an hour.")
        needs = {"pairs": "a second class", "aac": "ffmpeg"}
        lines += [
            f"Not tried: {CONDITIONS[name]}, which needs {needs[name]}." for name in needs if name not in conditions
        ]
    for name in (MARKED, "quiet"):
        if name in conditions and (each := conditions[name]).strangers:
            share = (
                f"{each.strangers_with_events} of {each.strangers} ({each.strangers_with_events / each.strangers:.0%})"
            )
            lines.append(
                f"Sounds of other classes that raised an event, in {TITLES[name].removeprefix('in ')}: {share}."
            )
    for name in (MARKED, BACKGROUND_ALONE):
        if name in conditions:
            each = conditions[name]
            lines.append(
                f"False events in {TITLES[name]}: {each.total.false} in {each.seconds / 60:.1f} min, so under "
                f"{each.false_per_hour_at_most:.1f} an hour with 95% confidence."
            )
    return lines


def percent(share: Proportion | None) -> str:
    return "-" if share is None else f"{share.value:.1%} ({100 * share.low:.0f}-{100 * share.high:.0f})"


def accuracy_rows(summary: Summary) -> list[list[str]]:
    """A header, then each system in float and int8."""
    columns = [(shares, kind) for shares in (summary.answered, summary.accuracy) for kind in shares]
    header = [f"{'right answer' if shares is summary.answered else 'best class'}, {kind}" for shares, kind in columns]
    systems = summary.accuracy[summary.details_of]
    return [
        ["system", *header],
        *([name, *(percent(shares[kind][name]) for shares, kind in columns)] for name in systems),
    ]


def class_rows(summary: Summary) -> list[list[str]]:
    """A header, then each class's row of the matrix, and its right answers in each system."""
    precision = summary.details_of
    columns = [(precision, system) for system in sorted(summary.answered[precision], key=lambda name: name != FUSED)]
    columns += [("float", FUSED)] * (len(summary.answered) == 2)
    rows = []
    for number, (name, shares) in enumerate(summary.answered_per_class.items()):
        counts = summary.confusion[number]
        split = sum(counts), counts[number], counts[-1], sum(counts[:-1]) - counts[number]
        fused, *others = (shares[kind][system] for kind, system in columns)
        if fused:
            rows.append([name, *map(str, split), percent(fused), *(f"{each.value:.1%}" for each in others if each)])
    return [["class", "clips", "right", "unknown", "wrong", *(f"{system}, {kind}" for kind, system in columns)], *rows]


def findings(summary: Summary) -> list[str]:
    lines = [
        f"{counted(summary.clips, 'clip')} from {counted(summary.recordings, 'recording')}, with 95% intervals that "
        "allow for clips sharing a recording.",
        "`unknown` is not a right answer. Only the best-class columns, which papers report, overlook it.",
        f"Fusion against the better stream, by best class: {100 * summary.fusion_gain:+.1f} points.",
        f"Right best classes that became unknown: {percent(summary.right_answers_lost_to_unknown)}.",
    ]
    if summary.unfamiliar_answered_unknown:
        lines.append(f"Clips of other sounds answered unknown: {percent(summary.unfamiliar_answered_unknown)}.")
    if summary.same_label is not None:
        lines.append(f"int8 and float give the same label on {summary.same_label:.1%} of clips.")
    return [*lines, *summary.notes]


def _lines(lines: list[str]) -> str:
    return "\n".join(map(printable, lines))


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
