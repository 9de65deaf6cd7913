import io
import os
import re
import socket
import subprocess
from contextlib import ExitStack, closing, suppress
from threading import Thread

import numpy as np
import pytest
import soundfile

from tests.edge.monitor.cameras import LOGIN, Camera, make_certificate
from tests.edge.monitor.rig import RATE, free_port, need, noise
from twinear import TwinearError
from twinear.monitor.settings import InputSettings
from twinear.monitor.sources import camera as camera_module
from twinear.monitor.sources.address import parse_address
from twinear.monitor.sources.camera import open_stream
from twinear.monitor.sources.loopback import LoopbackPort
from twinear.monitor.sources.source import SourceError

OPPOSED = np.outer((noise(3) * 32767).astype(np.int16), [1, -1]).astype(np.int16)


def wav(samples, rate=RATE, subtype="PCM_16"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format="WAV")
    before, _, after = file.getvalue().partition(b"data")
    return before + b"data\xff\xff\xff\xff" + after[4:]


@pytest.fixture
def camera():
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            closing(Camera(**{"body": wav(OPPOSED), "samples": OPPOSED, **options}))
        )


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "own")


@pytest.fixture(scope="module")
def misnamed(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "misnamed", "DNS:camera.invalid")


def first_second(url, fingerprint=""):
    with open_stream(url, RATE, fingerprint) as source:
        samples = source.read().samples
        while len(samples) < RATE:
            samples = np.concatenate([samples, source.read().samples])
        return samples[:RATE]


def refusal(url, fingerprint=""):
    with pytest.raises(SourceError) as caught:
        first_second(url, fingerprint)
    assert "hunter2" not in str(caught.value) and "127.0.0.1" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("scheme", "login"), [("http", "Basic"), ("http", "MD5"), ("HTTP", "SHA-256"), ("rtsp", "Basic"), ("rtsp", "MD5")]
)
def test_a_login_is_made_and_opposite_channels_arrive_unmixed(camera, scheme, login):
    server = camera(login=login)
    assert "refused the login" in refusal(f"{scheme}://ann:hunter2@{server.address}/a")
    assert sum("Authorization" in request for request in server.requests) <= 2
    assert np.array_equal(first_second(f"{scheme}://{LOGIN}@{server.address}/a"), OPPOSED[:RATE])


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_cameras_own_certificate_gets_nothing_until_its_fingerprint_is_set(camera, own, misnamed, scheme):
    server = camera(certificate=misnamed[0], login="MD5")
    url = f"{scheme}://{LOGIN}@{server.address}/a?key=hunter2"
    advice = refusal(url)
    assert "not trusted (self" in advice
    assert "not the one in input.fingerprint" in refusal(url, own[1])
    assert server.requests == []
    for fingerprint in re.search('fingerprint = "(.*)"', advice)[1], misnamed[1]:
        assert np.array_equal(first_second(url, fingerprint), OPPOSED[:RATE])
    assert "/a?key=hunter2 " in server.requests[0]


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_an_authority_vouches_only_for_the_host_that_it_names(camera, own, misnamed, scheme, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(own[0]))
    assert np.array_equal(first_second(f"{scheme}://{camera(certificate=own[0]).address}"), OPPOSED[:RATE])
    monkeypatch.setenv("SSL_CERT_FILE", str(misnamed[0]))
    assert "for another host" in refusal(f"{scheme}://{camera(certificate=misnamed[0]).address}")


def test_a_redirect_escapes_no_check_and_takes_no_password_along(camera, own):
    def redirect_to(url, **options):
        return camera(body=b"", answer=f"HTTP/1.0 302 Found\r\nLocation: {url}", **options).address

    secure, plain, locked = camera(certificate=own[0]), camera(), camera(login="Basic")
    assert "not trusted" in refusal(f"http://{redirect_to(f'https://{secure.address}')}")
    assert "without TLS" in refusal(f"https://{redirect_to(f'http://{plain.address}', certificate=own[0])}", own[1])
    assert secure.requests == plain.requests == []
    assert len(first_second(f"http://{redirect_to(f'http://{plain.address}')}")) == RATE
    assert "login" in refusal(f"http://{LOGIN}@{redirect_to(f'http://{locked.address}', login='Basic')}")
    assert len(locked.requests) == 1 and "Authorization" not in locked.requests[0]


def test_the_fingerprint_in_the_settings_reaches_the_monitor(listen, camera, own):
    url = f"rtsps://{LOGIN}@{camera(certificate=own[0], login='Basic').address}/a"
    listener = listen(config=f'[input]\nsource = "{url}"\nfingerprint = "{own[1]}"')
    assert listener.until_count("start", 1)[0]["level_dba"] > -40
    assert listener.terminate() == 0 and "hunter2" not in str(listener.messages + listener.lines)


@pytest.mark.parametrize("subtype", ["PCM_16", "ULAW"])
def test_a_wav_at_8_khz_starts_on_its_first_five_seconds(camera, subtype):
    assert len(first_second(f"http://{camera(body=wav(noise(5, 8000), 8000, subtype)).address}")) == RATE


def test_a_slow_start_is_waited_out_while_bytes_come(camera, monkeypatch):
    monkeypatch.setattr(camera_module, "_START_SECONDS", 0)
    assert len(first_second(f"http://{camera(pause=0.6).address}")) == RATE


@pytest.mark.parametrize("kind", ["mp3", "adts", "ogg", "mpegts -c:a aac -muxdelay 0", "flv -c:a aac"])
def test_a_radio_of_a_low_bitrate_starts_within_six_seconds(camera, kind):
    command = [need("ffmpeg"), "-v", "error", "-i", "-", "-b:a", "24k", "-f", *kind.split(), "-"]
    body = subprocess.run(command, input=wav(noise(6)), capture_output=True, check=True).stdout
    assert first_second(f"http://{camera(body=body, answer='ICY 200 OK').address}/a b/é").std() > 500


def test_a_playlist_from_a_server_is_not_followed(camera):
    other = camera()
    entry = f"#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nhttp://{other.address}/a.wav\n#EXT-X-ENDLIST\n"
    server = camera(body=b"", answer=f"HTTP/1.0 200 OK\r\n\r\n{entry}")
    assert "playlist" in refusal(f"http://{server.address}/a.m3u8")
    assert other.requests == []


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtsps"])
def test_a_closed_port_is_named_as_the_cause(scheme):
    need("ffmpeg")
    assert "refused the connection" in refusal(f"{scheme}://{LOGIN}@127.0.0.1:{free_port()}/a")


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtsps"])
def test_no_command_line_holds_the_url_even_before_ffmpeg_5(camera, own, scheme, monkeypatch):
    commands, start = [], subprocess.Popen

    def recording_start(command, *arguments, **options):
        commands.append(" ".join(command))
        known = [word.replace("-stimeout", "-timeout") for word in command]
        return start(command if is_old else known, *arguments, **options)

    server = camera(login="MD5", certificate=own[0] if scheme.endswith("s") else None)
    is_old = camera_module._is_before_ffmpeg_5()
    monkeypatch.setattr(camera_module, "_is_before_ffmpeg_5", lambda: True)
    monkeypatch.setattr(subprocess, "Popen", recording_start)
    assert np.array_equal(first_second(f"{scheme}://{LOGIN}@{server.address}/hunter2", own[1]), OPPOSED[:RATE])
    assert commands and "hunter2" not in str(commands)


def test_another_user_is_not_told_the_url(monkeypatch):
    def ask():
        with socket.create_connection(("127.0.0.1", port.address.port)) as client, suppress(ConnectionError):
            client.sendall(b"OPTIONS * RTSP/1.0\r\nCSeq: 1\r\n\r\n")
            return client.recv(4096)
        return b""

    with closing(LoopbackPort(40)) as port:
        (serving := Thread(target=port.redirect, args=(parse_address("rtsp://ann:hunter2@camera.invalid"),))).start()
        with monkeypatch.context() as patch:
            patch.setattr(os, "geteuid", lambda: os.getuid() + 1)
            assert ask() == b""
        assert b"hunter2" in ask()
        serving.join()
        with pytest.raises(ConnectionRefusedError):
            ask()


@pytest.mark.parametrize(
    "source",
    [
        *(f"{start}camera.invalid/live?password=hunter2" for start in ("", "rtsp:/", "rtsp//", "rtsp:", "rstp://")),
        "camera.invalid:554/hunter2",
        "camera/user=ann&password=hunter2",
        "camera/user=ann_password=hunter2",
        "ann;hunter2@camera",
        r"rtsp:\\camera\hunter2",
        "rtsp camera hunter2",
        " rtsp://ann:hunter2@camera",
        "rtsp://ann:hunter2/x@camera/live",
        "rtsp://ann:hunter2",
        "http://camera:99999/hunter2",
        "rtsp:///ann:hunter2@camera",
    ],
)
def test_a_mistyped_address_is_refused_unquoted(source):
    with pytest.raises(TwinearError, match="URL") as caught:
        InputSettings(source)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "name",
    ["USB Audio: - (hw:1,0)", "plughw:CARD=Mic,DEV=0", "Mic/Line", "alsa_input.usb-0.mono", "B&O 2.0", "/dev/dsp"],
)
def test_a_microphones_name_is_not_an_address(name):
    assert InputSettings(name).is_microphone


def test_a_fingerprint_of_the_wrong_length_is_refused():
    with pytest.raises(TwinearError, match="64 hexadecimal digits"):
        InputSettings(fingerprint="ab:" * 20)
