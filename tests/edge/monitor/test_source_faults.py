"""Each fault is reported once, and is over within ten seconds of its cause."""

import json

import pytest
import soundfile

from tests.edge.monitor.rig import RECOVERY_SECONDS, noise
from tests.edge.monitor.virtual_microphone import NAME, virtual_microphone
from twinear.monitor.sources.microphone import Device, find_device
from twinear.monitor.sources.source import SourceError


def assert_told_once(listener, times=1):
    listener.until(lambda: len(listener.said("input")) >= 2 * times)
    assert [message == "input: working again" for message in listener.said("input")] == [False, True] * times


def test_a_48k_stereo_microphone_that_is_absent_at_start_then_unplugged_and_replugged(listen, logged):
    with virtual_microphone(plugged=False) as microphone:
        microphone.allow_48k_stereo_only()
        listener = listen("--input", "VIRTUAL", env=microphone.environment)
        listener.until_status("deaf")
        for round_ in (1, 2):
            microphone.plug()
            microphone.play_room_noise(20)
            listener.until_status("listening", RECOVERY_SECONDS)
            listener.until_count("start", round_)
            assert listener.health["source"] == f"{NAME}, 48000 Hz, 2 ch"
            if round_ == 1:
                microphone.unplug()
                listener.until_status("deaf")
        assert listener.terminate() == 0
    assert_told_once(listener, times=2)
    assert logged() == listener.records("event") and len(logged()) >= 2


def test_a_microphone_that_turns_into_zeros_without_an_error(listen):
    with virtual_microphone() as microphone:
        microphone.play_room_noise(20)
        listener = listen(env=microphone.environment)
        listener.until_status("listening")
        microphone.add_silent_device()
        microphone.unplug()
        listener.until_status("deaf")
        assert "only zeros" in listener.said("input")[0]
        microphone.plug()
        microphone.play_room_noise(20)
        listener.until_status("listening", RECOVERY_SECONDS)
        assert_told_once(listener)


def test_a_microphone_that_hangs(listen):
    with virtual_microphone() as microphone:
        microphone.play_room_noise(40)
        listener = listen(env=microphone.environment)
        listener.until_count("start", 1)
        microphone.freeze()
        assert listener.until_count("event", 1)[0]["ended_by"] == "source_lost"
        listener.until_status("deaf")
        assert listener.health["audio_age_seconds"] >= 3
        microphone.thaw()
        listener.until_count("start", 2, RECOVERY_SECONDS)
        assert_told_once(listener)
        microphone.freeze()
        assert listener.terminate() == 0


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_stream_that_stalls_without_closing(listen, logged, stream_server, scheme):
    listener = listen("--input", f"{scheme}://ann:hunter2@{stream_server.address}/it's?token=hunter2")
    listener.until_count("start", 1)
    assert "/it's?token=hunter2" in stream_server.requests[0]
    assert "ffmpeg" in listener.child_command_lines() and "hunter2" not in listener.child_command_lines()
    stream_server.flowing.clear()
    assert listener.until_count("event", 1)[0]["ended_by"] == "source_lost"
    stream_server.flowing.set()
    listener.until_count("start", 2, RECOVERY_SECONDS)
    assert listener.terminate() == 0
    assert_told_once(listener)
    assert logged()[0]["level_dba"] > -40
    assert "hunter2" not in str(listener.messages + listener.lines) and b"hunter2" not in listener.log.read_bytes()


def test_a_refused_stream_names_the_cause_but_not_the_url(listen, stream_server):
    listener = listen("--input", f"http://ann:hunter2@{stream_server.address}/missing?key=hunter2")
    listener.until(lambda: len(stream_server.requests) >= 2)
    assert listener.terminate() == 0
    assert listener.said("input") == ["input: The stream is not at that path. Check the URL."]
    assert "hunter2" not in str(listener.messages + listener.lines)


def test_devices_and_record_use_the_microphone(cli, tmp_path, monkeypatch):
    with virtual_microphone() as microphone:
        microphone.allow_48k_stereo_only()
        for key, value in microphone.environment.items():
            monkeypatch.setenv(key, value)
        assert json.loads(cli("devices", "--json").stdout)["name"] == NAME
        silent = cli("record", "bell", "--out", tmp_path, "--count", 1, "--seconds", 0.5)
        assert silent.exit_code == 1 and "only zeros" in silent.stderr
        refused = cli("record", "bell", "--out", tmp_path, "--rate", 16000)
        assert refused.exit_code == 1 and "Leave out the rate" in refused.stderr
        microphone.play(noise(20, 48000))
        done = cli("record", "bell", "--out", tmp_path, "--count", 2, "--seconds", 1, "--prompt", input="\n\n")
    samples, rate = soundfile.read(done.stdout.splitlines()[-1])
    assert (samples.shape, rate) == ((48000, 2), 48000)
    assert samples.std() == pytest.approx(0.05, rel=0.1)


def test_a_microphone_is_chosen_by_any_part_of_its_name():
    names = ["USB Audio: - (hw:1,0)", "USB Camera: - (hw:2,0)", "sysdefault", "default"]
    devices = [Device(index, name, 2, 48000, name == "default") for index, name in enumerate(names)]
    assert [find_device(devices, name).index for name in ("camera", "hw:1", "default", "")] == [1, 0, 3, 3]
    with pytest.raises(SourceError, match="Several microphones match 'usb'"):
        find_device(devices, "usb")
    with pytest.raises(SourceError, match="nearest name is 'default'"):
        find_device(devices, "defualt")
