import json

import numpy as np
import pytest
import soundfile

from tests.edge.monitor.rig import ANY_SOUND, bursts

RATE = 48_000


@pytest.fixture
def detect(cli, tmp_path):
    """Two recordings with one name. The second's last event is cut off by its end."""
    for day, seconds in ("monday", 9), ("tuesday", 4.7):
        (tmp_path / "data" / day).mkdir(parents=True)
        audio = bursts(3).repeat(3)[: round(seconds * RATE)]
        soundfile.write(tmp_path / "data" / day / "night.flac", np.column_stack([audio, audio / 2]), RATE)

    def run(*arguments, settings=""):
        (tmp_path / "monitor.toml").write_text(f'[clips]\nfolder = "data/zclips"\n{settings}')
        return cli("detect", "--json", "--config", tmp_path / "monitor.toml", *ANY_SOUND, tmp_path / "data", *arguments)

    return run


def test_detect_saves_each_event_as_it_is_in_the_recording(detect, tmp_path):
    result = detect()
    events = [json.loads(line) for line in result.stdout.splitlines()]
    clips = sorted((tmp_path / "data/zclips").iterdir())
    assert result.exit_code == 0 and len(events) == len(clips) == 5 and "Saved 5 clips" in result.stderr
    for event in events:
        (clip,) = (clip for clip in clips if clip.stem.endswith(f"-{event['id']}"))
        span = slice(max(0, round((event["start"] - 1) * RATE)), round((event["end"] + 1) * RATE))
        samples, rate = soundfile.read(clip, dtype="int16")
        assert rate == RATE and np.array_equal(samples, soundfile.read(event["file"], dtype="int16")[0][span])
    assert detect().exit_code == 0  # which walks the clips too
    assert sorted((tmp_path / "data/zclips").iterdir()) == clips


def test_detect_stops_at_the_cap_and_deletes_none_of_the_monitors_clips(detect, tmp_path):
    (folder := tmp_path / "data/zclips").mkdir()
    soundfile.write(live := folder / "20260101T000000Z_siren_0123456789ab-1.wav", np.zeros(200_000), RATE)
    result = detect(settings="max_mb = 1")
    assert result.exit_code == 1 and "clips.max_mb" in result.stderr and len(result.stdout.splitlines()) == 5
    assert live.exists() and len(list(folder.iterdir())) == 2


def test_no_clips_overrules_the_settings_and_other_files_are_counted(detect, tmp_path):
    (tmp_path / "data/notes.txt").write_text("windy")
    result = detect("--no-clips")
    assert result.exit_code == 0 and not (tmp_path / "data/zclips").exists()
    assert "passed over 1 file" in result.stderr


def test_a_plot_never_replaces_a_recording(cli, detect, tmp_path):
    monday, tuesday = sorted(tmp_path.glob("data/*/night.flac"))
    before = tuesday.rename(tmp_path / "precious.png").read_bytes()
    assert cli("detect", monday, "--plot", tmp_path / "precious.png").exit_code == 1
    assert (tmp_path / "precious.png").read_bytes() == before
