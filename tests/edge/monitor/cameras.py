"""A camera on loopback that sends given audio over HTTP or RTSP, with TLS and a login if asked."""

import base64
import hashlib
import re
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import suppress
from urllib.request import parse_http_list, parse_keqv_list

from tests.edge.monitor.rig import need

USER, PASSWORD = "ann", "hunter2@[/"
LOGIN = "ann:hunter2@[%2F"


def make_certificate(folder, name, subject="IP:127.0.0.1"):
    """A self-signed certificate's path and its fingerprint as openssl prints it. The key is beside it."""
    path = folder / f"{name}.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=camera -addext"
    command = [need("openssl"), *request.split(), f"subjectAltName={subject}", "-out", path]
    subprocess.run([*command, "-keyout", path.with_suffix(".key")], check=True, capture_output=True)
    return path, subprocess.getoutput(f"openssl x509 -noout -fingerprint -sha256 -in {path}")


class Camera(socketserver.ThreadingTCPServer):
    """Sends all of `body` (HTTP) or `samples` (RTSP, 16 kHz) at once, and leaves the connection open."""

    daemon_threads = True

    def __init__(self, body=b"", samples=None, certificate=None, login=None, answer="HTTP/1.0 200 OK", pause=0):
        need("ffmpeg")
        super().__init__(("127.0.0.1", 0), _Handler)
        self.body, self.samples, self.login, self.answer, self.pause = body, samples, login, answer, pause
        self.address, self.requests, self.closed = f"127.0.0.1:{self.server_address[1]}", [], threading.Event()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := b"\n".join(iter(lambda: self.rfile.readline().strip(), b"")).decode():
                self.server.requests.append(request)
                if request.startswith("GET"):
                    return self._http(request)
                self._rtsp(request)

    def _challenge(self, request):
        """The header that asks for a login, unless the request has the right one."""
        kind, given = self.server.login, re.search(r"Authorization: \w+ (.*)", request)
        if kind == "Basic":
            is_right = given and base64.b64decode(given[1]).decode() == f"{USER}:{PASSWORD}"
            return "" if is_right else 'WWW-Authenticate: Basic realm="cam"\r\n'
        if kind is None or (given and self._is_right_digest(request.split()[0], given[1])):
            return ""
        return f'WWW-Authenticate: Digest realm="cam", nonce="n", qop="auth", algorithm={kind}\r\n'

    def _is_right_digest(self, method, header):
        def digest(*parts):
            return hashlib.new(self.server.login.replace("-", ""), ":".join(parts).encode()).hexdigest()

        given = parse_keqv_list(parse_http_list(header))
        secret, asked = digest(USER, "cam", PASSWORD), digest(method, given["uri"])
        return given["response"] == digest(secret, "n", given["nc"], given["cnonce"], "auth", asked)

    def _http(self, request):
        if challenge := self._challenge(request):
            self.wfile.write(f"HTTP/1.0 401 No\r\n{challenge}\r\n".encode())
            return
        self.wfile.write(f"{self.server.answer}\r\n\r\n".encode() + self.server.body[:100])
        self.server.closed.wait(self.server.pause)
        self.wfile.write(self.server.body[100:])
        if self.server.body:
            self.server.closed.wait()

    def _rtsp(self, request):
        samples, challenge = self.server.samples, self._challenge(request)
        head, body = challenge or "Session: 1\r\n", ""
        if request.startswith("DESCRIBE") and not challenge:
            body = f"v=0\r\ns=test\r\nm=audio 0 RTP/AVP 96\r\na=rtpmap:96 L16/16000/{samples.shape[1]}\r\n"
        elif request.startswith("SETUP"):
            head += "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
        head += f"CSeq: {re.search(r'CSeq: (.*)', request)[1]}\r\nContent-Length: {len(body)}\r\n"
        self.wfile.write(f"RTSP/1.0 {'401 Unauthorized' if challenge else '200 OK'}\r\n{head}\r\n{body}".encode())
        if request.startswith("PLAY") and not challenge:
            for number, start in enumerate(range(0, len(samples), 320)):
                packet = struct.pack(">BBHII", 0x80, 96, number, start, 1)
                packet += samples[start : start + 320].astype(">i2").tobytes()
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
