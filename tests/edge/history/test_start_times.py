import struct
import subprocess
from datetime import datetime, timedelta, timezone

import guano
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.edge.monitor.rig import need
from twinear.errors import TwinearError
from twinear.history.start_times import StartTimes
from twinear.history.times import parse_zone


def wav(path):
    soundfile.write(path, np.zeros(801), 8000, format="WAV")
    return path


def start(path, zone=None, *arguments, **options):
    moment = StartTimes(parse_zone(zone), *arguments, **options).of(path)
    return f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M:%S}"


@pytest.mark.parametrize(
    "name, zone, hour",
    [
        ("20260601_225950.WAV", None, 20),
        ("20260601_225950.WAV", "utc", 22),
        ("20260601_225950.WAV", "+01:00", 21),
        ("20260601_225950.WAV", "europe/london", 21),
        ("SMA01234_20260601$225950_000.wav", None, 20),
        ("20260601T225950Z.wav", "Asia/Tokyo", 22),
        ("20260601T225950+0300.wav", None, 19),
        ("20260601_225950_UTC.wav", None, 22),
        ("20260601_225950-0001.wav", None, 20),  # a part's number
        ("garden 2026-06-01 22.59.50.m4a", None, 20),
        ("Audio 2026-06-01 at 10.59.50 PM.m4a", None, 20),
        ("20260601225950-20260601235950.mp4", None, 20),
    ],
)
def test_the_time_in_a_name(tmp_path, name, zone, hour):
    assert start(wav(tmp_path / name), zone) == f"2026-06-01 {hour}:59:50"


@pytest.mark.parametrize(
    "name, complaint",
    [
        *((name, "--start-time") for name in ("night", "20260601", "01-06-2026 22.59.50", "20261301_225950")),
        ("19700101_000012", "--start-time"),
        ("20261025_023000", "came twice"),
        ("20260329_023000", "was skipped"),
    ],
)
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_time_is_never_guessed(tmp_path, name, complaint, zone):
    with pytest.raises(TwinearError, match=complaint):
        start(wav(tmp_path / f"{name}.wav"), zone)


@pytest.mark.parametrize("zone, hour", [(None, 20), (timezone(timedelta(hours=5)), 17)])
def test_guano_as_its_reference_library_writes_it(tmp_path, zone, hour):
    file = guano.GuanoFile(str(path := wav(tmp_path / "20200101_000000.wav")))
    file["GUANO|Version"], file["Timestamp"] = "1.0", datetime(2026, 6, 1, 22, 59, 50, 120000, zone)
    file.write(make_backup=False)
    assert start(path) == f"2026-06-01 {hour}:59:50"
    assert start(path, "UTC", prefer_name=True) == "2020-01-01 00:00:00"
    assert start(path, None, "2026-01-01 12:00") == "2026-01-01 11:00:00"


@pytest.mark.parametrize(
    "options, hour",
    [
        ("-write_bext|1|-metadata|origination_date=2026:06:01|-metadata|origination_time=22-59-50|-rf64|always", 20),
        ("-metadata|comment=Recorded at 22:59:50 01/06/2026 (UTC+1) by AudioMoth 24F3190361DA5A7B", 21),
        ("-metadata|comment=Recorded at 22:59:50 01/06/2026 (UTC) by AudioMoth 24F3190361DA5A7B", 22),
    ],
)
def test_bext_and_an_audiomoths_comment(tmp_path, options, hour):
    command = [need("ffmpeg"), "-i", wav(tmp_path / "plain.wav"), *options.split("|"), tmp_path / "night.wav"]
    subprocess.run(command, check=True, capture_output=True)
    assert start(tmp_path / "night.wav") == f"2026-06-01 {hour}:59:50"


@given(
    st.lists(
        st.tuples(
            st.sampled_from([b"guan", b"bext", b"LIST", b"ds64", b"data"]),
            st.integers(0, 40) | st.just(2**32 - 1),
            st.binary(max_size=30) | st.just(b"Timestamp: 9999-99-99T1:\xff\n") | st.just(b"\xff" * 20),
        )
    )
)
def test_damaged_metadata_gives_way_to_the_name(tmp_path_factory, chunks):
    path = tmp_path_factory.getbasetemp() / "20260601_225950.wav"
    path.write_bytes(b"RIFF\0\0\0\0WAVE" + b"".join(struct.pack("<4sI", *head) + body for *head, body in chunks))
    assert start(path, "UTC") == "2026-06-01 22:59:50"


def test_a_misspelt_zone_gets_a_suggestion():
    with pytest.raises(TwinearError, match="Europe/Berlin"):
        parse_zone("Europe/Berln")
