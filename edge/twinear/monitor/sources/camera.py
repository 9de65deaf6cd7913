"""RTSP and HTTP streams, decoded by ffmpeg.

Cameras take passwords in any part of a URL, so no message quotes the URL or another program's words, and the URL is
never among ffmpeg's arguments, which `ps` and `systemctl status` show.
"""

import functools
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from threading import Event, Thread
from typing import BinaryIO, NamedTuple, TypeVar

from twinear.audio.ffmpeg import NO_AUDIO_TRACK, SELF_CONTAINED_FORMATS
from twinear.errors import AudioError, TwinearError
from twinear.monitor.sources.address import Address, parse_address
from twinear.monitor.sources.source import Chunk, PipeReader, Source, SourceError
from twinear.monitor.sources.wav_header import WavHeader, read_wav_header

T = TypeVar("T")

_STALL_SECONDS = 5
_START_SECONDS = 8
_SLOW_START_SECONDS = 30  # while bytes keep coming: ffmpeg reads 64 kB of a WAV, up to 8 s, before it gives any
_NETWORK_SECONDS = 15  # also ends a stalled ffmpeg whose parent was killed
_PROBE_MICROSECONDS = 500_000
_CHECK = "Check the URL and the network"
_FAILURES = {  # by a pattern for the words of ffmpeg or of Python
    "401 Unauthorized|HTTP Error 401": (
        "refused the login",
        "Check the user and password, and write @ / # ? in them as %40 and so on",
    ),
    "403 Forbidden|HTTP Error 403": ("refused access", "Check the user's rights"),
    "404 Not Found|HTTP Error 404": ("is not at that path", "Check the URL"),
    "Connection refused": ("refused the connection", _CHECK),
    "Failed to resolve|gaierror": ("has a host name that cannot be found", _CHECK),
    r"\[SSL": ("does not speak TLS 1.2 or later on that port", "Check the URL's scheme and port"),
    NO_AUDIO_TRACK: ("has no audio", "Switch on the camera's microphone"),
    "Invalid data found|not on whitelist": (
        "is not audio that ffmpeg knows",
        "Give the stream, not a page or playlist",
    ),
}


class _Input(NamedTuple):
    arguments: list[str]
    standard_input: Iterable[bytes]
    serve: Callable[[], None] = lambda: None  # what ffmpeg needs after that


@contextmanager
def open_stream(url: str, rate: int, fingerprint: str = "", *, stop: Event | None = None) -> Iterator[Source]:
    if not shutil.which("ffmpeg"):
        raise TwinearError("Streams need ffmpeg", "Install it: sudo apt install ffmpeg")
    address = parse_address(url)
    with ExitStack() as stack:
        is_http = address.scheme.startswith("http")
        stream = _http_input(address, fingerprint) if is_http else _rtsp_input(address, fingerprint, stack)
        ffmpeg = _Ffmpeg(stream, rate, stop, stack)
        try:
            channels = ffmpeg.read(ffmpeg.header).channels
        except AudioError as error:
            raise SourceError(f"The stream cannot be used: {error.cause}", error.remedy) from None

        def read() -> Chunk:
            return ffmpeg.read(lambda pipe: pipe.chunk(rate, channels, _STALL_SECONDS))

        yield Source("the stream", rate, channels, read)


class _Ffmpeg:
    """Gives 16-bit WAV with all the channels: ffmpeg's own mix would cancel a pair in opposite phase."""

    def __init__(self, stream: _Input, rate: int, stop: Event | None, stack: ExitStack) -> None:
        command = ["ffmpeg", "-nostdin", "-v", "error", "-threads", "1", *stream.arguments, "-vn", "-ar", str(rate)]
        command += ["-map_metadata", "-1", "-f", "wav", "-flush_packets", "1", "-"]
        reading, writing = os.pipe()
        stdin, pipes = open(writing, "wb"), subprocess.PIPE  # noqa: SIM115  (the thread closes it)
        with open(reading, "rb") as their_end:
            process = subprocess.Popen(command, 0, stdin=their_end, stdout=pipes, stderr=pipes, start_new_session=True)
        stack.enter_context(process)
        stack.callback(process.kill)
        assert process.stdout is not None and process.stderr is not None
        self._complaints = process.stderr
        os.set_blocking(self._complaints.fileno(), False)
        self._pipe = PipeReader(process.stdout.fileno(), ("The stream sends no audio", _CHECK), stop)
        self._network_error: Exception | None = None
        self._stop, self._last_fed = stop or Event(), time.monotonic()
        self._serving = Thread(target=self._serve, args=(stream, stdin), name="stream", daemon=True)
        self._serving.start()

    def _serve(self, stream: _Input, stdin: BinaryIO) -> None:
        try:
            with stdin:
                for data in stream.standard_input:
                    stdin.write(data)
                    stdin.flush()
                    self._last_fed = time.monotonic()
            stream.serve()
        except (OSError, SourceError) as error:
            self._network_error = error

    def header(self, pipe: PipeReader) -> WavHeader:
        deadline = time.monotonic() + _SLOW_START_SECONDS
        while True:
            try:
                return read_wav_header(pipe, _START_SECONDS)
            except SourceError:
                if self._stop.is_set() or time.monotonic() > min(deadline, self._last_fed + _STALL_SECONDS):
                    raise

    def read(self, take: Callable[[PipeReader], T]) -> T:
        # Read each time, since a full pipe would block ffmpeg.
        earlier = self._complaints.read() or b""
        try:
            return take(self._pipe)
        except EOFError:
            self._serving.join(0.5)  # a failed connection ends ffmpeg a moment before its error is stored
            complaints = earlier + (self._complaints.read() or b"")
            raise _failure(self._network_error, complaints.decode(errors="replace")) from None


def _http_input(address: Address, fingerprint: str) -> _Input:
    from twinear.monitor.sources.http_stream import fetch  # a microphone needs neither its memory nor OpenSSL's

    arguments = ["-protocol_whitelist", "pipe", "-format_whitelist", SELF_CONTAINED_FORMATS]
    # Otherwise ffmpeg holds back 32 packets of a WAV to guess its codec, which is 8 s at 8 kHz.
    arguments += ["-max_probe_packets", "1", "-analyzeduration", str(_PROBE_MICROSECONDS)]
    return _Input([*arguments, "-i", "pipe:0"], fetch(address, fingerprint, _NETWORK_SECONDS))


def _rtsp_input(camera: Address, fingerprint: str, stack: ExitStack) -> _Input:
    from twinear.monitor.sources.loopback import LoopbackPort  # as in _http_input

    def new_port() -> LoopbackPort:
        return stack.enter_context(closing(LoopbackPort(_NETWORK_SECONDS)))

    tunnel = new_port() if camera.uses_tls else None
    target = tunnel.in_place_of(camera) if tunnel else camera
    # The URL travels in a one-entry script. Before ffmpeg 5 a script cannot carry options, so it comes in a redirect.
    redirector = new_port() if _is_before_ffmpeg_5() else None
    options = {
        "rtsp_transport": "tcp",  # UDP would open ports
        "allowed_media_types": "audio",
        "analyzeduration": _PROBE_MICROSECONDS,
        "stimeout" if redirector else "timeout": _NETWORK_SECONDS * 10**6,
    }

    def serve() -> None:
        if redirector:
            redirector.redirect(target)
        if tunnel:
            tunnel.tunnel(camera, fingerprint)

    arguments = ["-protocol_whitelist", "pipe,tcp,rtp,rtsp"]  # no TLS, which ffmpeg would not check
    if redirector:
        arguments += [word for key, value in options.items() for word in (f"-{key}", str(value))]
        return _Input([*arguments, "-i", redirector.address.url], [], serve)
    quoted = target.url.replace("'", r"'\''")
    script = f"file '{quoted}'\n" + "".join(f"option {key} {value}\n" for key, value in options.items())
    arguments += ["-analyzeduration", "1", "-probesize", "32", "-f", "concat", "-safe", "0"]
    return _Input([*arguments, "-i", "pipe:0"], [script.encode()], serve)


@functools.cache
def _is_before_ffmpeg_5() -> bool:
    """By its library, since builds name their own version freely."""
    banner = subprocess.run(["ffmpeg", "-version"], capture_output=True, text=True).stdout
    return bool(re.search(r"libavformat +5[0-8]\.", banner))


def _failure(network_error: Exception | None, complaints: str) -> SourceError:
    if isinstance(network_error, SourceError):
        return network_error
    # Where the network failed, ffmpeg's words only describe the empty input that this left it.
    is_ours = network_error and not isinstance(network_error, BrokenPipeError)
    words = f"{network_error} {network_error!r}" if is_ours else complaints
    known = (failure for pattern, failure in _FAILURES.items() if re.search(pattern, words))
    cause, remedy = next(known, ("has ended or cannot be reached", _CHECK))
    return SourceError(f"The stream {cause}", remedy)
