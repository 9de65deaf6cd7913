"""An evaluation as tables and sentences, for the terminal and the page."""

from twinear.errors import printable
from twinear_convert.evaluate.metrics import Summary
from twinear_train.fit.intervals import Proportion
from twinear_train.fit.scoring import FUSED


def as_text(summary: Summary) -> str:
    tables = map(_aligned, (accuracy_rows(summary), class_rows(summary)))
    return "\n\n".join([printable(summary.title), *tables, "\n".join(map(printable, findings(summary)))])


def percent(share: Proportion | None) -> str:
    return "-" if share is None else f"{share.value:.1%} ({100 * share.low:.0f}-{100 * share.high:.0f})"


def accuracy_rows(summary: Summary) -> list[list[str]]:
    """A header, then each system in float and int8."""
    accuracy = summary.accuracy
    systems = accuracy[summary.details_of]
    rows = [[name, *(percent(accuracy.get(kind, {}).get(name)) for kind in ("float", "int8"))] for name in systems]
    return [["system", "float", "int8"], *rows]


def class_rows(summary: Summary) -> list[list[str]]:
    """A header, then each class in each system, with the fusion in both precisions."""
    precision = summary.details_of
    columns = [(precision, system) for system in summary.accuracy[precision]]
    columns += [("float", FUSED)] * (len(summary.accuracy) == 2)
    rows = [
        [name, str(sum(counts)), *(percent(accuracy[kind][system]) for kind, system in columns)]
        for (name, accuracy), counts in zip(summary.per_class.items(), summary.confusion, strict=False)
    ]
    return [["class", "clips", *(f"{system}, {kind}" for kind, system in columns)], *rows]


def findings(summary: Summary) -> list[str]:
    lines = [
        f"{summary.clips} clips from {summary.recordings} recordings. Accuracy counts the best class, with "
        "95% intervals that allow for clips sharing a recording.",
        f"Fusion against the better stream: {100 * summary.fusion_gain:+.1f} points.",
        f"Right answers that became unknown: {percent(summary.right_answers_lost_to_unknown)}.",
    ]
    if summary.unfamiliar_answered_unknown:
        lines.append(f"Clips of other sounds answered unknown: {percent(summary.unfamiliar_answered_unknown)}.")
    if summary.same_label is not None:
        lines.append(f"int8 and float give the same label on {summary.same_label:.1%} of clips.")
    return [*lines, *summary.notes]


def _aligned(rows: list[list[str]]) -> str:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
