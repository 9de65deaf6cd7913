import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.edge.monitor.rig import ANY_SOUND, RATE, bursts, noise
from twinear.history import database
from twinear.history.records import LevelRecord


def rows(log, query):
    with closing(sqlite3.connect(log)) as connection, connection:
        return connection.execute(query).fetchall()


def times(log):
    return sorted(event.time[11:21] for event in database.read_events(log))


@pytest.fixture
def card(tmp_path):
    """Two recordings with the same content, an hour apart."""
    (tmp_path / "card").mkdir()
    for hour in (21, 22):
        soundfile.write(tmp_path / f"card/20260601_{hour}0000.WAV", bursts(1), RATE)
    return tmp_path / "card"


@pytest.fixture
def detect(cli, log):
    return lambda *arguments: cli("detect", *ANY_SOUND, "--log", log, *arguments)


def test_recordings_join_the_log_at_their_own_time_and_only_once(detect, card, log, tmp_path):
    first = detect(card, "--clips", card / "clips", "--calibration-db", 100)
    assert first.exit_code == 0 and "CEST" in first.stderr and times(log) == ["19:00:00.9", "20:00:00.9"]
    assert all(database.full_path(log, event.clip).is_file() for event in database.read_events(log))
    assert [(each.seconds, each.calibration_db) for each in database.read_levels(log)] == [
        (pytest.approx(3, abs=0.05), 100)
    ] * 2
    before = log.read_bytes()
    again = detect(card.rename(tmp_path / "moved"))
    assert again.exit_code == 0 and "had 2 already" in again.stderr and log.read_bytes() == before


def test_a_wrong_zone_is_corrected_with_replace_and_marks_move_along(detect, card, log):
    detect(card)
    rows(log, "INSERT INTO marks SELECT id, 'cat' FROM events LIMIT 1")
    refused = detect(card, "--timezone", "+01:00")
    assert refused.exit_code == 1 and "--replace" in refused.stderr and times(log) == ["19:00:00.9", "20:00:00.9"]
    assert detect(card, "--timezone", "+01:00", "--replace").exit_code == 0
    assert times(log) == ["20:00:00.9", "21:00:00.9"] and len(list(database.read_levels(log))) == 2
    assert rows(log, "SELECT substr(time, 12, 2) FROM events JOIN marks ON id = event") == [("20",)]


def test_a_copy_in_another_format_is_not_counted_twice(detect, card, log):
    soundfile.write(card / "20260601_210000.flac", bursts(1), RATE)
    for arguments in (["--replace"], []):
        result = detect(card, *arguments)
        assert result.exit_code == 1 and "for the same time" in result.stderr and len(times(log)) == 2
    assert detect(card / "20260601_210000.flac", "--replace").exit_code == 0 and len(times(log)) == 2


def test_live_audio_is_never_overlapped(detect, card, log):
    with database.connect(log, create=True) as connection, connection:
        database.store(connection, LevelRecord("2026-06-01T18:59:30.000+00:00", 60, -50, -40), None)
    assert "live audio" in detect(card, "--replace").stderr and times(log) == ["20:00:00.9"]


def test_a_file_with_no_time_is_asked_about_and_the_others_are_added(detect, card, log):
    soundfile.write(card / "night.wav", np.concatenate([noise(1), np.zeros(7 * RATE), noise(1)]), RATE)
    result = detect(card)
    assert result.exit_code == 1 and "--start-time" in result.stderr and len(times(log)) == 2
    assert detect(card, "--start-time", "2026-06-02 03:00").exit_code == 2
    assert "not a date with a time" in detect(card / "night.wav", "--start-time", "2026-06-02").stderr
    assert detect(card / "night.wav", "--start-time", "2026-06-02 03:00").exit_code == 0
    assert rows(log, "SELECT time, seconds FROM deaf") == [("2026-06-02T01:00:01.000+00:00", pytest.approx(7, abs=0.1))]


def test_a_full_log_loses_nothing_to_recordings(detect, card, log, tmp_path):
    with database.connect(log, create=True) as connection, connection:
        for _ in range(3000):
            database.store(connection, LevelRecord("2020-01-01T00:00:00.000+00:00", 60, -50, -40), None)
    (tmp_path / "small.toml").write_text("[log]\nmax_mb = 0.1")
    before = log.read_bytes()
    result = detect(card, "--config", tmp_path / "small.toml")
    assert result.exit_code == 1 and "log.max_mb" in result.stderr and log.read_bytes() == before


def test_a_version_1_log_keeps_its_rows(detect, card, log):
    shutil.copy(Path(__file__).parents[2] / "stored/v1/events.db", log)
    old_events, old_levels = rows(log, "SELECT * FROM events"), rows(log, "SELECT * FROM levels")
    assert detect(card).exit_code == 0 and rows(log, "PRAGMA user_version") == [(2,)]
    assert rows(log, "SELECT * FROM events")[:3] == [(*row, None, None, None) for row in old_events]
    assert rows(log, "SELECT * FROM levels")[:1] == [(*row, None, None, None, None) for row in old_levels]
