"""Checks a stream's certificate. ffmpeg cannot be left to: most releases have no way to ask it for RTSP."""

import hashlib
import socket
import ssl
from contextlib import suppress
from typing import Any

from twinear.monitor.sources.address import parse_fingerprint
from twinear.monitor.sources.source import SourceError

_WRONG_NAME = {62, 64}  # OpenSSL's codes for a host name and an IP address; its messages for them quote the host


def tls_context(fingerprint: str) -> ssl.SSLContext:
    """Trusts the one certificate with this fingerprint, or without one the system's authorities."""
    if fingerprint:
        return _unchecked(_PinnedContext(parse_fingerprint(fingerprint)))
    context = _AuthorityContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    return context


class _AuthorityContext(ssl.SSLContext):
    def wrap_socket(self, sock: socket.socket, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        peer, timeout = sock.getpeername()[:2], sock.gettimeout()
        try:
            return super().wrap_socket(sock, *arguments, **options)
        except ssl.SSLCertVerificationError as error:
            reason = "it is for another host" if error.verify_code in _WRONG_NAME else error.verify_message
            remedy = "If it is your camera's own, put its SHA-256 in input.fingerprint"
            # A failed handshake keeps no certificate, so a second one, which sends nothing, fetches it.
            context = _unchecked(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
            with (
                suppress(OSError),
                socket.create_connection(peer, timeout) as plain,
                context.wrap_socket(plain, *arguments, **options) as secure,
            ):
                remedy = _how_to_trust(_fingerprint_of(secure))
            raise SourceError(f"The stream's certificate is not trusted ({reason})", remedy) from None


class _PinnedContext(ssl.SSLContext):
    """The fingerprint alone decides: a camera's own certificate often has the wrong name, or dates from 1970."""

    def __new__(cls, fingerprint: bytes) -> "_PinnedContext":
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, fingerprint: bytes) -> None:
        self._fingerprint = fingerprint

    def wrap_socket(self, sock: socket.socket, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        secure = super().wrap_socket(sock, *arguments, **options)
        if (shown := _fingerprint_of(secure)) != self._fingerprint:
            secure.close()
            raise SourceError("The stream's certificate is not the one in input.fingerprint", _how_to_trust(shown))
        return secure


def _unchecked(context: ssl.SSLContext) -> ssl.SSLContext:
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_ciphers("DEFAULT:@SECLEVEL=1")  # older cameras have only RSA key exchange, or keys of 1024 bits
    return context


def _fingerprint_of(secure: ssl.SSLSocket) -> bytes:
    return hashlib.sha256(secure.getpeercert(binary_form=True) or b"").digest()


def _how_to_trust(fingerprint: bytes) -> str:
    return f'If it is your camera\'s own, put this under [input] in the settings: fingerprint = "{fingerprint.hex()}"'
