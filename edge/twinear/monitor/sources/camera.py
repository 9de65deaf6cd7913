"""RTSP and HTTP streams, decoded by ffmpeg.

Cameras take passwords in any part of a URL, so no message quotes the URL or ffmpeg's own words.
"""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event

from twinear.errors import TwinearError
from twinear.monitor.sources.source import Chunk, PipeReader, Source, SourceError

_STALL_SECONDS = 5
_START_SECONDS = 8
_ORPHAN_MICROSECONDS = "15000000"  # ends a stalled ffmpeg whose parent was killed
_CHECK = "Check the URL and the network"
_FAILURES = {
    "401 Unauthorized": (
        "refused the login",
        "Check the user and password, and write @ / # ? in them as %40 and so on",
    ),
    "403 Forbidden": ("refused access", "Check the user's rights"),
    "404 Not Found": ("is not at that path", "Check the URL"),
    "Connection refused": ("refused the connection", _CHECK),
    "Failed to resolve": ("has a host name that cannot be found", _CHECK),
    "does not contain any stream": ("has no audio", "Switch on the camera's microphone"),
    "Invalid data found": ("is not audio that ffmpeg knows", "Check the URL"),
}


@contextmanager
def open_stream(url: str, rate: int, *, stop: Event | None = None) -> Iterator[Source]:
    arguments, script = _input_arguments(url)
    command = ["ffmpeg", "-nostdin", "-v", "error", "-threads", "1"]
    command += ["-protocol_whitelist", "pipe,http,https,tcp,tls,rtp,crypto", *arguments]
    command += ["-vn", "-ac", "1", "-ar", str(rate), "-f", "s16le", "-flush_packets", "1", "-"]
    pipes = subprocess.PIPE
    with subprocess.Popen(command, 0, stdin=pipes, stdout=pipes, stderr=pipes, start_new_session=True) as ffmpeg:
        assert ffmpeg.stdin is not None and ffmpeg.stdout is not None and ffmpeg.stderr is not None
        complaints = ffmpeg.stderr
        os.set_blocking(complaints.fileno(), False)
        pipe = PipeReader(ffmpeg.stdout.fileno(), ("The stream sends no audio", _CHECK), stop)
        timeout = _START_SECONDS

        def read() -> Chunk:
            nonlocal timeout
            complaints.read()  # a full pipe would block ffmpeg
            try:
                chunk = pipe.chunk(rate, 1, timeout)
            except EOFError:
                raise _failure((complaints.read() or b"").decode(errors="replace")) from None
            timeout = _STALL_SECONDS
            return chunk

        try:
            with suppress(BrokenPipeError), ffmpeg.stdin:
                ffmpeg.stdin.write(script.encode())
            yield Source("the stream", rate, 1, read)
        finally:
            ffmpeg.kill()


def _input_arguments(url: str) -> tuple[list[str], str]:
    """ffmpeg's arguments, and what it reads on standard input."""
    scheme, _, rest = url.partition("://")
    url, old = f"{scheme.lower()}://{rest}", _is_before_ffmpeg_5()
    options = {"analyzeduration": "500000"}
    if url.startswith("rtsp"):
        options |= {"rtsp_transport": "tcp", "allowed_media_types": "audio"}  # UDP would open ports
        options["stimeout" if old else "timeout"] = _ORPHAN_MICROSECONDS
    else:
        options["rw_timeout"] = _ORPHAN_MICROSECONDS
    if old:  # its scripts cannot carry options
        return [*(word for key, value in options.items() for word in (f"-{key}", value)), "-i", url], ""
    # `ps` and `systemctl status` show arguments, so the URL travels in a one-entry script.
    quoted = url.replace("'", r"'\''")
    script = f"file '{quoted}'\n" + "".join(f"option {key} {value}\n" for key, value in options.items())
    return ["-analyzeduration", "1", "-probesize", "32", "-f", "concat", "-safe", "0", "-i", "pipe:0"], script


@functools.cache
def _is_before_ffmpeg_5() -> bool:
    if not shutil.which("ffmpeg"):
        raise TwinearError("Streams need ffmpeg", "Install it: sudo apt install ffmpeg")
    banner = subprocess.run(["ffmpeg", "-version"], capture_output=True, text=True).stdout
    return bool(re.match(r"ffmpeg version n?[1-4]\.", banner))


def _failure(complaints: str) -> SourceError:
    known = (failure for words, failure in _FAILURES.items() if words in complaints)
    cause, remedy = next(known, ("has ended or cannot be reached", _CHECK))
    return SourceError(f"The stream {cause}", remedy)
