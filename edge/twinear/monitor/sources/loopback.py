"""Ports on loopback that each take one RTSP connection from our own ffmpeg, and then close."""

import os
import re
import select
import socket
import ssl
import sys
from dataclasses import replace
from pathlib import Path

from twinear.monitor.sources.address import Address
from twinear.monitor.sources.certificates import tls_context

_HOST = "127.0.0.1"
_READ_BYTES = 1 << 16  # over a TLS record, so that none is left half read where select cannot see it
_LINUX_SOCKETS = Path("/proc/net/tcp")


class LoopbackPort:
    def __init__(self, timeout: float) -> None:
        self._listener, self._timeout = socket.create_server((_HOST, 0)), timeout
        self._listener.settimeout(timeout)
        self.address = Address("rtsp", "", _HOST, self._listener.getsockname()[1], "/")

    def close(self) -> None:
        self._listener.close()

    def in_place_of(self, camera: Address) -> Address:
        return replace(self.address, login=camera.login, path=camera.path)

    def redirect(self, target: Address) -> None:
        """Tells ffmpeg where the stream is."""
        with self._accept() as ffmpeg:
            number = re.search(rb"CSeq: *(\d+)", ffmpeg.recv(_READ_BYTES))
            answer = f"RTSP/1.0 302 Moved\r\nCSeq: {int(number[1]) if number else 1}\r\nLocation: {target.url}\r\n\r\n"
            ffmpeg.sendall(answer.encode())

    def tunnel(self, camera: Address, fingerprint: str) -> None:
        """Carries ffmpeg's plain RTSP over TLS until either side ends. Nothing is sent to an untrusted camera."""
        host = camera.host.strip("[]")
        with (
            self._accept() as ffmpeg,
            socket.create_connection((host, camera.port), self._timeout) as plain,
            tls_context(fingerprint).wrap_socket(plain, server_hostname=host) as secure,
        ):
            while ready := select.select([ffmpeg, secure], [], [], self._timeout)[0]:
                for sender in ready:
                    sender.setblocking(False)
                    try:
                        data = sender.recv(_READ_BYTES)
                    except ssl.SSLWantReadError:  # part of a record, or one of TLS's own
                        continue
                    finally:
                        sender.settimeout(self._timeout)
                    if not data:
                        return
                    (secure if sender is ffmpeg else ffmpeg).sendall(data)

    def _accept(self) -> socket.socket:
        with self._listener:
            while True:
                connection, peer = self._listener.accept()
                if _is_this_user(peer, connection.getsockname()):
                    connection.settimeout(self._timeout)
                    return connection
                connection.close()


def _is_this_user(peer: tuple[str, int], own: tuple[str, int]) -> bool:
    """Any user can connect to loopback. Only Linux tells who did."""
    if sys.platform != "linux":
        return True
    ends = [f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}" for host, port in (peer, own)]
    rows = map(str.split, _LINUX_SOCKETS.read_text().splitlines())
    # A socket that its owner has closed is listed as root's, with no inode.
    return any(row[1:3] == ends and int(row[7]) == os.geteuid() and row[9] != "0" for row in rows)
