"""What users stored with a release must open in every later one. Never write the files in v1/ again."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import twinear
from tests.stored.signals import RATE, signals
from twinear_train.data.toy_data import CLASSES, toy_clip, write_clips


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))


def siren_score(model):
    return twinear.load(model).classify(toy_clip("siren", 100), sample_rate=16000).scores["siren"]


def test_a_model_file_answers_as_it_did(stored, cli):
    assert twinear.load("model.twinear").classes == CLASSES
    assert siren_score("model.twinear") == pytest.approx(0.752, abs=0.01)
    assert cli("verify", "--model", "model.twinear").exit_code == 0


@pytest.mark.parametrize("name", signals())
def test_the_first_shipped_model_answers_as_it_did(stored, name):
    pinned, urban = json.loads(Path("urban-answers.json").read_text())[name], twinear.load("urban.twinear")
    result, stream = urban.classify(signals()[name], sample_rate=RATE), urban.stream(sample_rate=RATE)
    assert (result.label, result.also) == (pinned["label"], ())
    # Processors round the features differently, which can move an input by one int8 step.
    beliefs = [*result.scores.values(), result.other, result.ignorance, result.conflict]
    assert beliefs == pytest.approx(pinned["beliefs"], abs=0.02)
    decisions = stream.feed(signals()[name]) + stream.finish()
    for decision, (start, label, confidence, level) in zip(decisions, pinned["windows"], strict=True):
        assert (decision.start, decision.level_dba) == pytest.approx((start, level), abs=0.01)
        assert {**decision.scores, "unknown": decision.other}[label] == pytest.approx(confidence, abs=0.05)


def test_a_run_converts_to_the_same_answers(stored, cli):
    write_clips(Path("clips"), per_class=4)
    assert cli("convert", "run", "--out", "again.twinear").exit_code == 0
    assert siren_score("again.twinear") == pytest.approx(0.752, abs=0.03)


def test_an_event_log_is_read_and_continued(stored, cli):
    def logged(*options):
        return [
            json.loads(line) for line in cli("events", "--json", "--log", "events.db", *options).stdout.splitlines()
        ]

    before = logged()
    assert [(event["label"], event["start"], event["end"]) for event in before] == [
        ("siren", 0.986, 5.006),
        ("car_horn", 7.526, 9.506),
        ("gun_shot", 12.126, 13.286),
    ]
    assert [level["level_dba"] for level in logged("--levels")] == [-31.3]
    command = [sys.executable, "-m", "twinear", "listen", "--input", "-", "--log", "events.db", "--threshold", "0"]
    pcm = (toy_clip("siren", 100) * 32767).astype("<i2").tobytes()
    subprocess.run([*command, "--class", "siren"], input=pcm, capture_output=True, check=True)
    assert logged()[:-1] == before
