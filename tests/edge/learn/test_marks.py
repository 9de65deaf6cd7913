import contextlib
import itertools

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from twinear import TwinearError
from twinear.audio.decoding import read_mono
from twinear.learn.clip_audio import clip_samples
from twinear.learn.dataset import Clip, classes_of, read_dataset
from twinear.learn.marks import Mark, stretches

SPANS = [(1, 6.5, "dog"), (17, 22, "cock crow")]
RAVEN = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\t"


def record(folder, *names, seconds=24):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / name, np.zeros(seconds * 8000), 8000)


def spans(data, **options):
    return [(clip.start, clip.end, *clip.labels) for clip in read_dataset(data, **options)]


@pytest.fixture
def yard(tmp_path):
    record(tmp_path, "yard.flac")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("yard.txt", "1.000000\t6.500000\tdog\n\\\t200.0\t4000.0\n17.000000\t22.000000\tcock crow\n"),
        ("YARD.flac.TXT", "\ufeff17,000000\t22,000000\tcock crow\r\n\r\n1,000000\t6,500000\t dog\r\n"),
        ("yard_labels.txt", "start\tend\tlabel\n1\t4\tdog\n3\t6.5\tDog\n17\t22\tcock crow"),
        ("Labels 1.txt", "1.0  6.5  dog\n17.0  22.0  cock crow"),
        (
            "yard.Table.1.selections.txt",
            f"{RAVEN}Annotation\n1\tWaveform 1\t1\t1\t6.5\t0\t\n1\tSpectrogram 1\t1\t1\t6.5\t0\tdog\n"
            "2\tSpectrogram 1\t1\t17\t22\t0\tcock crow\n",
        ),
        ("yard.txt", f"{RAVEN}Notes\tWho\n1\tS\t1\t1,0\t6,5\t0\tfar\tdog\n2\tS\t1\t17\t22\t0\t\tcock crow\n"),
        (
            "night.txt",
            f"{RAVEN}Begin Path\tFile Offset (s)\tSpecies\n1\tS\t1\t601\t606.5\t0\tD:\\me\\yard.flac\t1\tdog\n"
            "2\tS\t1\t617\t622\t0\tD:\\me\\yard.flac\t17\tcock crow\n",
        ),
        ("spans.csv", "file,start,end,label\nyard.flac,1,6.5,dog\nyard.flac,17,22,cock crow\n"),
        ("spans.csv", "File;Start (s);End (s);Class\nyard.flac;0:01;0:06,5;dog\nyard.flac;17,0;00:00:22;cock crow\n"),
        ("spans.tsv", "filename\tonset\toffset\tevent_label\nyard.flac\t1\t6.5\tdog\nyard.flac\t17\t22\tcock crow\n"),
        ("spans.csv", "file,offset,duration,label\nyard.flac,1,5.5,dog\nyard.flac,17,5,cock crow\n"),
    ],
)
def test_each_format_gives_the_same_spans(yard, name, text):
    (yard / name).write_bytes(text.encode())
    assert spans(yard, partly_marked=True) == spans(yard / name, partly_marked=True) == SPANS


def test_unmarked_time_is_background_of_the_same_recording(yard):
    (yard / "yard.txt").write_text("1\t6\tdog\n12\t12\tknock\n")
    expected = [(0, 0.75, "unknown"), (1, 6, "dog"), (6.25, 9.75, "unknown"), (11.75, 12.75, "knock")]
    assert spans(yard) == spans(yard / "yard.flac") == [*expected, (14.75, 24, "unknown")]
    assert len({clip.recording for clip in read_dataset(yard)}) == 1


def test_overlaps_keep_every_label_and_background_can_be_marked(yard):
    (yard / "yard.txt").write_text("1\t6\tdog\n4\t8\tcat\n7\t12\tBackground\n")
    assert spans(yard, partly_marked=True) == [(1, 4, "dog"), (4, 6, "cat", "dog"), (6, 8, "cat"), (8, 12, "unknown")]


@pytest.mark.parametrize("text", ["file,label\nyard.flac,dog\nyard.flac,cat", 'file,labels\nyard.flac,"dog, cat"'])
def test_a_whole_clip_with_several_labels(yard, text):
    (yard / "labels.csv").write_text(text)
    assert spans(yard) == [(0, None, "cat", "dog")]


def test_a_raven_selection_runs_on_into_the_next_file(tmp_path):
    record(tmp_path, "a.wav", "b.wav", seconds=10)
    (tmp_path / "both.txt").write_text(
        f"{RAVEN}Begin File\tEnd File\tFile Offset (s)\tClass\n1\tS\t1\t8\t13\t0\ta.wav\tb.wav\t8\towl"
    )
    clips = read_dataset(tmp_path, partly_marked=True)
    assert [(clip.path.name, clip.start, clip.end) for clip in clips] == [("a.wav", 8, 10), ("b.wav", 0, 3)]


def test_folders_of_days_are_no_classes_but_class_folders_beside_marks_are(tmp_path, caplog):
    record(tmp_path, "monday/a.wav", "monday/a_2.wav", "monday/quiet.wav", "tuesday/a.wav", seconds=2)
    (tmp_path / "monday/a.txt").write_text("0\t2\tdog\n")
    (tmp_path / "monday/quiet.txt").touch()
    assert spans(tmp_path) == [(0, 2, "dog"), (0, 2, "unknown")] and "2 files with no label track" in caplog.text
    (tmp_path / "tuesday").rename(tmp_path / "cat")
    record(tmp_path, "dog/b.wav", seconds=1)
    assert classes_of(read_dataset(tmp_path)) == ("cat", "dog")


def test_notes_beside_clips_are_not_tracks(tmp_path):
    record(tmp_path, "dog/a.wav", "cat/b.wav", "cat/c.wav", seconds=1)
    (tmp_path / "dog/a.txt").write_bytes(b"0 46797 caf\xe9")
    (tmp_path / "cat/b.txt").touch()
    assert spans(tmp_path) == [(0, None, "cat"), (0, None, "cat"), (0, None, "dog")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("yard.txt", b"1\t2\tdog\n3\t4\t\n", "line 2 has no label"),
        ("yard.txt", b"1\t2\tdog\nsoon\t4\tdog\n", "line 2: 'soon' is not a time"),
        ("yard.txt", b"1\tn/a\tdog\n3\t4\tdog\n", "line 1: 'n/a' is not a time"),
        ("yard.txt", b"5\t2\tdog\n", "before it"),
        ("yard.txt", b"1000\t2000\tdog\n", "lasts 24.0 s"),
        ("yard.txt", "1\t2\tdog\n".encode("utf-16"), "not UTF-8"),
        ("yard.txt", f"{RAVEN}\n1\tS\t1\t1\t2\t0".encode(), "no column of labels"),
        (
            "yard.txt",
            f"{RAVEN}Begin File\tClass\n1\tS\t1\t1\t2\t0\ta\tx\n2\tS\t1\t3\t4\t0\tb\tx".encode(),
            "File Offset",
        ),
        ("a.csv", b"file,start,label\nyard.flac,1,dog", "not both"),
        ("a.csv", b"file,start_ms,end_ms,label\nyard.flac,1,9,dog", "in seconds"),
        ("a.csv", b"file,start,end,label\nyard.flac,1,,dog", "not a time"),
        ("a.csv", b"file,start,end,label,fold\nyard.flac,1,2,dog,1\nyard.flac,3,4,dog,2", "two folds"),
    ],
)
def test_unclear_marks_name_the_cause(yard, name, content, cause):
    (yard / name).write_bytes(content)
    with pytest.raises(TwinearError, match=cause):
        read_dataset(yard)


@given(st.sampled_from(["1\t2\ta\n", f"{RAVEN}Class\n1\tS\t1\t"]), st.text('\t\n\r"\\.,:-e 019a\0', max_size=30))
def test_any_track_gives_clips_or_a_clean_error(tmp_path_factory, head, text):
    record(folder := tmp_path_factory.getbasetemp() / "fuzzed-tracks", "a.wav", seconds=3)
    (folder / "a.txt").write_text(head + text)
    with contextlib.suppress(TwinearError):
        assert all(clip.label and 0 <= clip.start < clip.end <= 3 for clip in read_dataset(folder))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 199), st.integers(1, 150)), max_size=6))
def test_stretches_say_of_each_moment_what_the_marks_say(triples):
    marks = [Mark(label, start, start + length, "") for label, start, length in triples]
    found = stretches(marks, None, 200, partly_marked=False)
    assert all(one.end <= other.start for one, other in itertools.pairwise(found))
    assert all(each.end - each.start <= 60 for each in found)
    for moment in np.arange(200) + 0.501:
        (labels,) = [each.labels for each in found if each.start <= moment < each.end]
        assert set(labels) == ({mark.label for mark in marks if mark.start <= moment < mark.end} or {"unknown"})


def test_spans_get_their_own_samples(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 60 * 22050), 22050)
    clips = [Clip(str(path), "a", "a", None, *times) for times in [(50, 60), (0, 0.1), (0.1, 20), (31.5, 32)]]
    whole, samples = read_mono(path, 16000), dict(clip_samples(clips, 16000))
    assert all(np.array_equal(samples[c], whole[round(c.start * 16000) : round(c.end * 16000)]) for c in clips)
