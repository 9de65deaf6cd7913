"""Fetches an HTTP stream for ffmpeg, which so learns neither the URL nor the password."""

import hashlib
import http.client
import string
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, unquote

from twinear.monitor.sources.address import Address
from twinear.monitor.sources.certificates import tls_context
from twinear.monitor.sources.source import SourceError

_READ_BYTES = 1 << 16


def fetch(address: Address, fingerprint: str, timeout: float) -> Iterator[bytes]:
    """The body as it arrives. Raises SourceError or OSError, and the text of the latter may hold the URL."""
    opener = urllib.request.OpenerDirector()  # the usual one would also follow a redirect to FTP
    opener.addheaders = [("User-Agent", "twinear"), ("Accept", "*/*")]
    handlers = [_Connector(fingerprint), _Redirects(), urllib.request.ProxyHandler(), urllib.request.UnknownHandler()]
    handlers += [urllib.request.HTTPErrorProcessor(), urllib.request.HTTPDefaultErrorHandler()]
    if address.login:
        user, _, password = address.login.partition(":")
        passwords = urllib.request.HTTPPasswordMgrWithDefaultRealm()
        passwords.add_password(None, address.origin, unquote(user), unquote(password))
        handlers += [_DigestLogin(passwords), urllib.request.HTTPBasicAuthHandler(passwords)]
    for handler in handlers:
        opener.add_handler(handler)
    try:
        with opener.open(address.origin + quote(address.path, safe=string.punctuation), timeout=timeout) as response:
            yield from iter(lambda: response.read1(_READ_BYTES), b"")
    except http.client.IncompleteRead:
        return
    except (http.client.HTTPException, ValueError, LookupError):
        raise SourceError(
            "The stream's answer is not understood", "Check the URL's scheme and port, and allow Basic or Digest logins"
        ) from None


class _Response(http.client.HTTPResponse):
    def _read_status(self) -> tuple[str, int, str]:
        if self.fp.peek().startswith(b"ICY 200"):  # Shoutcast's dialect
            self.fp.readline(_READ_BYTES)
            return "HTTP/1.0", 200, "OK"
        return super()._read_status()  # type: ignore[misc]


class _Connection(http.client.HTTPConnection):
    response_class = _Response


class _Connector(urllib.request.HTTPHandler):
    https_request = urllib.request.HTTPHandler.http_request

    def __init__(self, fingerprint: str) -> None:
        super().__init__()
        self._fingerprint = fingerprint

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(_Connection, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self.do_open(http.client.HTTPSConnection, request, context=tls_context(self._fingerprint))


class _Redirects(urllib.request.HTTPRedirectHandler):
    http_error_308 = urllib.request.HTTPRedirectHandler.http_error_302  # Python 3.10 lacks it

    def redirect_request(self, request: Any, body: Any, code: int, reason: str, headers: Any, url: str) -> Any:
        if request.full_url.startswith("https:") and not url.startswith("https:"):
            raise SourceError("The stream redirects to an address without TLS", "To allow that, give its http:// URL")
        return super().redirect_request(request, body, http.HTTPStatus.FOUND, reason, headers, url)


class _DigestLogin(urllib.request.HTTPDigestAuthHandler):
    def __init__(self, passwords: urllib.request.HTTPPasswordMgr) -> None:
        super().__init__(passwords)
        self.retried = 4  # it would try a wrong password six times, and cameras lock an account after about five

    def get_algorithm_impls(self, algorithm: str) -> tuple[Callable[[str], str], Callable[[str, str], str]]:
        """Adds SHA-256, and takes names in any case."""

        def digest(text: str) -> str:
            return hashlib.new(algorithm.lower().replace("-", ""), text.encode()).hexdigest()

        return digest, lambda secret, data: digest(f"{secret}:{data}")
