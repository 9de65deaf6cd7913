"""The review's web server. Needs the `review` extra.

It listens on loopback, where other users of the machine and any page in the browser can still reach it. So every path
begins with a secret, which unlike a cookie is not sent to other ports, and Host and Origin must be its own.
"""

import hmac
import json
import logging
import re
import secrets
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import bottle
from bottle import HTTPResponse, request
from waitress import create_server

from twinear.errors import TwinearError
from twinear.history.marks import set_mark
from twinear.history.summary import Selection, summarise
from twinear.history.times import parse_time
from twinear.pages.report.page import asset, render
from twinear.pages.review.clip_picture import spectrogram_png
from twinear.pages.review.listing import SHOWN, clip_of, event_page

_LOOPBACK = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # any port, since ssh may forward another
_MOST_BODY_BYTES = 4096
_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; media-src 'self'; "
        "style-src 'unsafe-inline'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
]


class Review:
    """`classes` are offered as corrections, beside those in the log."""

    def __init__(self, log: Path, selection: Selection, title: str, classes: Sequence[str], port: int = 0) -> None:
        self._log, self._selection, self._title, self._classes = log, selection, title, classes
        self._token = secrets.token_urlsafe(24)
        self._summariser = ThreadPoolExecutor(1)  # a summary may take 100 MB, which the allocator keeps for each thread
        self._app = app = bottle.Bottle()
        app.install(_with_plain_errors)
        app.default_error_handler = lambda error: error.status_line  # bottle's own page repeats the address
        root = f"/{self._token}/"
        app.get(root)(self._page)
        app.get(f"{root}review.js")(lambda: HTTPResponse(asset("review.js"), content_type="text/javascript"))
        app.get(f"{root}events")(self._events)
        app.get(f"{root}clip")(self._audio)
        app.get(f"{root}spectrogram")(lambda: HTTPResponse(spectrogram_png(self._clip()), content_type="image/png"))
        app.post(f"{root}mark")(self._mark)
        app.get(root[:-1])(lambda: HTTPResponse(status=308, location=root))
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # a page of pictures always makes a queue
        try:
            self._server = create_server(
                self._guarded, host=_LOOPBACK, port=port, max_request_body_size=_MOST_BODY_BYTES
            )
        except OSError as error:
            raise TwinearError(f"Cannot listen on port {port}: {error.strerror}", "Give another --port") from error
        self.address = f"http://{_LOOPBACK}:{self._server.effective_port}{root}"

    def run(self) -> None:
        """Until Ctrl-C."""
        self._server.run()

    def _guarded(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        def start(status: str, headers: list[tuple[str, str]], *more: Any) -> Any:
            return start_response(status, headers + _HEADERS, *more)

        host, token = environ.get("HTTP_HOST", ""), environ["PATH_INFO"][1:].partition("/")[0]
        origin = environ.get("HTTP_ORIGIN", f"http://{host}" if environ["REQUEST_METHOD"] in ("GET", "HEAD") else None)
        is_own = _OWN_HOST.fullmatch(host) and origin == f"http://{host}"
        if is_own and hmac.compare_digest(token.encode(), self._token.encode()):
            return self._app(environ, start)
        start("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open the whole address that `twinear review` printed. It is new each time.\n"]

    def _selected(self) -> Selection:
        """The page's fields overrule the command line."""
        given = {key: parse_time(text, self._selection.zone) for key in ("since", "until") if (text := _field(key))}
        classes = (name,) if (name := _field("class")) else self._selection.classes
        since, until = given.get("since", self._selection.since), given.get("until", self._selection.until)
        return replace(self._selection, since=since, until=until, classes=classes)

    def _page(self) -> str:
        summary, problem = None, ""
        try:
            selection = replace(self._selected(), classes=self._selection.classes)
            summary = self._summariser.submit(summarise, self._log, selection).result()
        except TwinearError as error:
            problem = str(error)
        logged = sorted(each.label for each in summary.classes) if summary else []
        fields = {
            "since": _field("since"),
            "until": _field("until"),
            "problem": problem,
            "logged": json.dumps(logged),
            "classes": json.dumps(sorted({*logged, *self._classes})),
            "state": "events" if summary else "empty",
        }
        top = Template(asset("review.html")).substitute({key: escape(value) for key, value in fields.items()})
        head = f'<style>{asset("review.css")}</style><script type="module" src="review.js"></script>'
        return render(summary, self._title, head=head, top=top, explain_empty=not problem)

    def _events(self) -> dict[str, Any]:
        show, before = _field("show") or "clips", _field("before")
        if show not in SHOWN or not re.fullmatch(r"[0-9]{0,18}", before):
            raise TwinearError("There is no such list", "Reload the page")
        return event_page(self._log, self._selected(), show, int(before) if before else None)

    def _clip(self) -> Path:
        if (clip := clip_of(self._log, _field("id"))) is None:
            raise HTTPResponse("The clip is no longer there.", 404, content_type="text/plain")
        return clip

    def _audio(self) -> HTTPResponse:
        clip = self._clip()
        return bottle.static_file(clip.name, clip.parent, mimetype="audio/wav", etag=False)

    def _mark(self) -> dict[str, str | None]:
        match request.json:
            case {"id": str(event_id), "label": str() | None as label} if event_id.isprintable():
                return {"mark": set_mark(self._log, event_id, label)}
        raise TwinearError("A mark needs an id and a label", "Reload the page")


def _field(name: str) -> str:
    return request.query.getunicode(name) or ""


def _with_plain_errors(handler: Callable[..., Any]) -> Callable[..., Any]:
    def handle() -> Any:
        try:
            return handler()
        except TwinearError as error:
            return HTTPResponse(str(error), 400, content_type="text/plain; charset=utf-8")

    return handle
