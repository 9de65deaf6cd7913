"""An evaluation as one HTML page that needs no network and runs no script."""

import base64
import html
import io
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import soundfile
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from twinear.errors import printable
from twinear.features.extraction import Features
from twinear.learn.clip_audio import clip_samples
from twinear.learn.dataset import Clip
from twinear.model.manifest import UNKNOWN
from twinear.pages.spectrogram import draw_spectrogram, new_figure
from twinear_convert.evaluate import tables
from twinear_convert.evaluate.events import Events
from twinear_convert.evaluate.metrics import Calibration, Curves, Mistake, Summary

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .7rem; text-align: right; border-bottom: 1px solid #e3e3e3; white-space: nowrap }
th:first-child { text-align: left } img { max-width: 100% }
.matrix thead th:not(:first-child) span { writing-mode: vertical-rl; rotate: 180deg }
.matrix thead th { vertical-align: bottom } .matrix td { text-align: center; min-width: 1.6rem }
.mistakes { display: grid; grid-template-columns: repeat(auto-fill, minmax(19rem, 1fr)); gap: 1.5rem }
h3 { font-size: 1rem } .doubtful audio { width: 16rem; display: block } .doubtful tbody th { font-weight: normal }
figure { margin: 0; overflow-wrap: anywhere } audio { width: 100%; height: 2rem }
"""


def page(summary: Summary, features: Features) -> str:
    details = f"fused, {summary.details_of}"
    sections = {
        "Events, at the model's own thresholds": _events(summary.events),
        "Clips": _table(tables.accuracy_rows(summary)) + _list(tables.findings(summary)),
        "Right answers for each class": _table(tables.class_rows(summary)),
        f"Confusion ({details})": _confusion(summary),
        "Labels to check": _doubtful(summary.doubtful_labels),
        f"Calibration ({details})": _calibration(summary.calibration),
        "Training": _curves(summary.curves),
        "Worst mistakes": _mistakes(summary.mistakes, features),
    }
    body = "\n".join(f"<h2>{heading}</h2>\n{content}" for heading, content in sections.items())
    title = _text(summary.title)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{_STYLE}</style>\n<h1>{title}</h1>\n{body}\n</html>\n"
    )


def _text(text: str) -> str:
    return html.escape(printable(text))


def _grid(header: Sequence[str], rows: Sequence[tuple[str, str]], kind: str = "") -> str:
    head = "".join(f"<th><span>{_text(cell)}</span></th>" for cell in header)
    body = "".join(f"<tr><th>{_text(name)}</th>{cells}</tr>" for name, cells in rows)
    return f'<div class="scroll"><table class="{kind}"><thead><tr>{head}</tr></thead>{body}</table></div>'


def _table(rows: list[list[str]]) -> str:
    return _grid(rows[0], [(name, "".join(f"<td>{_text(cell)}</td>" for cell in cells)) for name, *cells in rows[1:]])


def _list(lines: Sequence[str]) -> str:
    return (
        "<ul>" + "".join(f"<li>{_text(line).replace('`unknown`', '<i>unknown</i>')}</li>" for line in lines) + "</ul>"
    )


def _events(events: Events | None) -> str:
    if not (events and events.conditions):
        return f"<p>{tables.NO_EVENTS}</p>"
    overall, by_class = _table(tables.condition_rows(events)), _table(tables.class_event_rows(events))
    return f"{overall}{_list(tables.event_findings(events))}<h3>{tables.EACH_CELL}</h3>{by_class}"


def _link(mistake: Mistake) -> str:
    """A media fragment makes the browser play only the span."""
    fragment = "" if mistake.end is None else f"#t={mistake.start:.3f},{mistake.end:.3f}"
    return html.escape(Path(mistake.file).as_uri() + fragment)


def _doubtful(doubtful: Sequence[Mistake]) -> str:
    rows = [
        (
            tables.place(each),
            f"<td>{_text(tables.label_of(each))}</td><td>{_text(each.answer)}</td><td>{each.confidence:.0%}</td>"
            f'<td><audio controls preload="none" src="{_link(each)}"></audio></td>',
        )
        for each in doubtful
    ]
    if not rows:
        return "<p>No clip sounds more like another class than like its own.</p>"
    advice = "<p>The likeliest errors come first. Listen before you change one: the model makes mistakes too.</p>"
    return advice + _grid(["clip", "label", "sounds like", "score", ""], rows, "doubtful")


def _confusion(summary: Summary) -> str:
    def cell(count: int, total: int, right: bool) -> str:
        colour = "40, 130, 200" if right else "230, 100, 30"
        return f'<td style="background: rgba({colour}, {0.75 * (count / total) ** 0.6:.2f})">{count or ""}</td>'

    names = [*summary.classes, UNKNOWN]
    rows = [
        (names[row], "".join(cell(count, sum(counts), row == column) for column, count in enumerate(counts)))
        for row, counts in enumerate(summary.confusion)
        if sum(counts)
    ]
    return _grid(["label ↓ answer →", *names], rows, "matrix")


def _image(figure: Figure, description: str) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return f'<img alt="{description}" src="data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}">'


def _calibration(calibration: Calibration) -> str:
    confidence, accuracy, clips = (
        [getattr(each, key) for each in calibration.bins] for key in ("confidence", "accuracy", "clips")
    )
    with new_figure(4.6, 3.6) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="#bbbbbb", linestyle="--")
        axes.plot(confidence, accuracy, marker="o")
        for point, count in zip(zip(confidence, accuracy, strict=True), clips, strict=True):
            axes.annotate(str(count), point, (0, 7), textcoords="offset points", ha="center")
        axes.set(xlabel="confidence", ylabel="share right", xlim=(0, 1.04), ylim=(-0.04, 1.1))
        return (
            f"<p>Clips that were given a class, counted beside each point. Confidence and accuracy differ by "
            f"{100 * calibration.expected_error:.1f} points on average.</p>{_image(figure, 'Reliability diagram')}"
        )


def _curves(curves: Curves) -> str:
    if not any(epochs for streams in curves.values() for epochs in streams.values()):
        return "<p>There are no training curves: only the runs of neural networks hold them.</p>"
    with new_figure(11, 3) as figure:
        for axes, key in zip(figure.subplots(1, 3), ("loss", "validation_loss", "validation_accuracy"), strict=True):
            for streams in curves.values():
                lines = [
                    axes.plot(
                        range(1, len(epochs) + 1), [getattr(epoch, key) for epoch in epochs], f"C{colour}.-", ms=3
                    )[0]
                    for colour, epochs in enumerate(streams.values())
                ]
            axes.set(title="training loss" if key == "loss" else key.replace("_", " "), xlabel="epoch")
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(lines, list(streams), frameon=False)
        return "<p>One line for each stream of each run.</p>" + _image(figure, "Training curves")


@contextmanager
def _as_file(mistake: Mistake, rate: int) -> Iterator[Path]:
    if mistake.end is None:
        yield Path(mistake.file)
        return
    ((_, samples),) = clip_samples([Clip(mistake.file, "", "", None, mistake.start or 0, mistake.end)], rate)
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "span.wav"), samples, rate, "FLOAT")
        yield path


def _mistakes(mistakes: list[Mistake], features: Features) -> str:
    cards = []
    for mistake in mistakes:
        with new_figure(3.6, 1.7) as figure, _as_file(mistake, features.settings.sample_rate) as path:
            draw_spectrogram(figure.subplots(), features, path)
            picture = _image(figure, "Spectrogram")
        link = _link(mistake)
        cards.append(
            f"<figure><figcaption><b>{_text(tables.label_of(mistake))}</b> heard as <b>{_text(mistake.answer)}</b>, "
            f'{mistake.confidence:.0%}<br><a href="{link}">{_text(tables.place(mistake))}</a></figcaption>'
            f'{picture}<audio controls preload="metadata" src="{link}"></audio></figure>'
        )
    return f'<div class="mistakes">{"".join(cards)}</div>' if cards else "<p>There are none.</p>"
