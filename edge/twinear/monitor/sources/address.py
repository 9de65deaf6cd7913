"""A stream's URL. Cameras take passwords in any part of one, so nothing here quotes it."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from twinear.errors import TwinearError

_DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
# As ffmpeg splits it. urlsplit refuses brackets in a password, and quotes them as it does.
_URL = re.compile(
    r"(?P<scheme>\w+)://(?:(?P<login>[^/?#]*)@)?(?P<host>\[[\da-fA-F:.]+(?:%[\w.%-]+)?\]|(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?)"
    r"(?::(?P<port>\d{0,5}))?(?P<path>[/?#].*)?"
)
# Microphones have names such as "USB Audio: - (hw:1,0)", "plughw:CARD=Device" and "Mic/Line".
_PART_OF_A_URL = re.compile(
    r"[@?\\]|//|[&/]\S*=|^\s*(?:(?:rt[sm]p|http)s?\b|\S*[.:]\S*/|\d+\.\d+\.\d+\.\d+)", re.IGNORECASE
)
_BEGIN = "Begin it with rtsp://, rtsps://, http:// or https://"


@dataclass(frozen=True, repr=False)
class Address:
    scheme: str
    login: str  # "user:password", percent-encoded, or empty
    host: str  # an IPv6 address is in brackets
    port: int
    path: str  # with the query

    @property
    def uses_tls(self) -> bool:
        return self.scheme in ("rtsps", "https")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self._authority}"

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.login and self.login + '@'}{self._authority}{self.path}"

    @property
    def _authority(self) -> str:
        return self.host if self.port == _DEFAULT_PORTS[self.scheme] else f"{self.host}:{self.port}"


def parse_address(url: str) -> Address:
    if (scheme := url.partition("://")[0].lower()) not in _DEFAULT_PORTS:
        raise TwinearError("the input's URL is not supported", _BEGIN)
    parts = _URL.fullmatch(url)
    if not parts or not 0 < (port := int(parts["port"] or _DEFAULT_PORTS[scheme])) < 1 << 16:
        raise TwinearError(
            "the input's URL has no valid host and port",
            f"Write it as {scheme}://USER:PASSWORD@HOST:PORT/PATH, with / ? # in the password as %2F %3F %23",
        )
    login = quote(parts["login"] or "", safe="%:!$&()*+,;=")  # ffmpeg stumbles over @ and [
    return Address(scheme, login, parts["host"], port, parts["path"] or "")


def parse_fingerprint(text: str) -> bytes:
    """Takes it with colons, spaces or neither, and after the label that openssl prints."""
    digits = re.sub(r"[\s:]", "", text.rpartition("=")[2])
    if not re.fullmatch(r"[\da-fA-F]{64}", digits, re.ASCII):
        raise TwinearError("input.fingerprint is not a SHA-256 fingerprint", "Give all of its 64 hexadecimal digits")
    return bytes.fromhex(digits)


def check_input(source: str, fingerprint: str) -> None:
    """Refuses a mistyped URL, which would otherwise be taken for a microphone's name and shown."""
    if "://" in source:
        parse_address(source)
    elif _PART_OF_A_URL.search(source):
        raise TwinearError("the input's URL is not supported", f"{_BEGIN}; for a microphone, give one word of its name")
    if fingerprint:
        parse_fingerprint(fingerprint)
