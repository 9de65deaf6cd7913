import csv
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from twinear.learn.dataset import Clip
from twinear_convert.evaluate.metrics import Scored, summarise
from twinear_convert.evaluate.tables import class_rows
from twinear_train.data.toy_data import toy_clip, write_clips
from twinear_train.fit.intervals import proportion
from twinear_train.fit.run import load_run

HOSTILE = "<img src=x onerror=document.title='ran'> $\\x{$"


@pytest.fixture(scope="module")
def evaluated(cli, toy_run, toy_data, tmp_path_factory):
    """New clips, two copies of training clips, a wrongly labelled one, and a foreign class."""
    data, out = tmp_path_factory.mktemp("new"), tmp_path_factory.mktemp("report")
    write_clips(data, per_class=5, first_seed=100)
    shutil.copy(toy_data / "siren/siren-0.wav", data / "siren/heard.wav")
    soundfile.write(data / "engine/heard.mp3", soundfile.read(toy_data / "engine/engine-0.wav")[0][999:] / 2, 16000)
    (data / HOSTILE).mkdir()
    for path in (data / "engine/engine-100.wav", data / "siren/siren-100.wav"):
        path.rename(data / HOSTILE / f'"{path.name}')
    (data / "knocks/knocks-101.wav").rename(data / "beeps/misfiled.wav")
    return data, out, cli("evaluate", data, "--run", toy_run.folder, "--out", out, "--event-clips", 6)


def test_a_run_is_scored_on_what_it_has_not_heard(evaluated):
    _, out, result = evaluated
    summary = json.loads((out / "report.json").read_text())
    assert summary["clips"] == np.sum(summary["confusion"]) == 20 and "Left out 2 clips " in result.stdout
    assert summary["unfamiliar_answered_unknown"]["clips"] == 2
    for kind in ("float", "int8"):
        assert list(summary["accuracy"][kind]) == ["lmc", "mc", "average", "fused"]
        assert summary["accuracy"][kind]["fused"]["value"] > 0.7


def test_the_report_keeps_the_keys_of_version_1(evaluated):
    summary = json.loads((evaluated[1] / "report.json").read_text())
    assert " ".join(summary) == (
        "format version title notes classes clips recordings details_of accuracy per_class fusion_gain same_label "
        "right_answers_lost_to_unknown unfamiliar_answered_unknown confusion calibration curves mistakes "
        "answered answered_per_class doubtful_labels events"
    )
    assert list(summary["per_class"]["siren"]["int8"]["fused"]) == ["value", "low", "high", "clips"]
    assert list(summary["calibration"]) == ["bins", "expected_error"]
    assert list(summary["calibration"]["bins"][0]) == ["confidence", "accuracy", "clips"]
    assert list(summary["mistakes"][0]) == ["file", "label", "answer", "confidence", "start", "end"]
    (curves,) = summary["curves"].values()
    assert list(curves["lmc"][0]) == ["loss", "validation_loss", "validation_accuracy"]


def test_a_model_gets_the_answers_of_classify(cli, evaluated, toy_model, tmp_path):
    data, _, _ = evaluated
    summary = json.loads(
        cli("evaluate", data, "--model", toy_model, "--out", tmp_path, "--json", "--event-clips", 0).stdout
    )
    labels = [
        json.loads(line)["label"] for line in cli("classify", "--json", "--model", toy_model, data).stdout.splitlines()
    ]
    assert np.sum(summary["confusion"], axis=0).tolist() == [labels.count(n) for n in [*summary["classes"], "unknown"]]


def test_events_come_first_under_every_condition(evaluated):
    _, out, result = evaluated
    events = json.loads((out / "report.json").read_text())["events"]
    assert list(events["conditions"]) == ["quiet", "background", "pairs", "g711", "aac", "faint"]
    quiet = events["conditions"]["quiet"]
    assert quiet["total"]["found"] + quiet["total"]["missed"] == 6 and quiet["total"]["found"] >= 3
    assert quiet["strangers"] == 2 and quiet["seconds"] == 8 * 9
    assert events["backgrounds"] == ["generated"] and "generated noise" in result.stdout
    assert result.stdout.index("false an hour") < result.stdout.index("right answer")


def test_every_answer_is_saved_and_the_wrong_label_is_near_the_top(evaluated):
    _, out, result = evaluated
    rows = list(csv.DictReader((out / "answers.csv").open()))
    (wrong,) = [row for row in rows[:3] if row["file"].endswith("misfiled.wav")]
    assert len(rows) == 20 and (wrong["label"], wrong["answer"], wrong["right"]) == ("beeps", "knocks", "0")
    assert "beeps/misfiled.wav: beeps, but sounds like knocks" in result.stdout
    assert not any(
        each["label"] == HOSTILE for each in json.loads((out / "report.json").read_text())["doubtful_labels"]
    )


def test_the_class_table_counts_unknown_as_the_matrix_does():
    scores = np.array([[0.9, 0, 0.1], [0.3, 0.1, 0.6], [0.3, 0.1, 0.6], [0.1, 0.8, 0.1]])
    clips = [Clip(f"/{number}", "dog", str(number)) for number in range(4)]
    summary = summarise(Scored("", ("dog", "cat"), clips, {"int8": {"lmc": scores, "fused": scores}}))
    assert summary.confusion[0] == [1, 1, 2] and summary.per_class["dog"]["int8"]["fused"].value == 0.75
    (row,) = class_rows(summary)[1:]
    assert row[:5] == ["dog", "4", "1", "2", "1"] and all(cell.startswith("25.0%") for cell in row[5:])


def test_training_data_gives_no_score(cli, toy_run, toy_data, tmp_path):
    result = cli("evaluate", toy_data, "--run", toy_run.folder, "--out", tmp_path)
    assert result.exit_code == 1 and "trained on all of these" in result.stderr


@pytest.mark.parametrize("lost", ["data", "run/fingerprints.npz"])
def test_a_run_knows_its_clips_in_another_encoding_from_either_its_fingerprints_or_its_files(cli, tmp_path, lost):
    write_clips(tmp_path / "data", per_class=2)
    cli("train", tmp_path / "data", "--out", tmp_path / "run", "--recipe", "mfcc-svm")
    for number, path in enumerate(sorted(tmp_path.glob("data/*/*.wav"))):
        (folder := tmp_path / "copies" / path.parent.name).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{number}.ogg", *soundfile.read(path))
    (tmp_path / lost).rename(tmp_path / "elsewhere")
    result = cli("evaluate", tmp_path / "copies", "--run", tmp_path / "run", "--out", tmp_path / "report")
    assert result.exit_code == 1 and "trained on all of these" in result.stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser_keeps_names_as_text_and_needs_no_network(evaluated, tmp_path):
    _, out, _ = evaluated
    command = ["chromium", "--headless", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
    command += ["--disable-component-update", "--disable-sync", "--disable-quic", f"--user-data-dir={tmp_path}"]
    command += ["--no-sandbox"] * (os.geteuid() == 0) + ["--dump-dom", (out / "report.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>Run " in page and "&lt;img src=x" in page and "<audio" in page
    assert {link.partition(":")[0] for link in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data", "file"}


def test_cross_validation_tests_each_clip_once_by_a_run_that_never_heard_it(cli, toy_data, tmp_path):
    summary = json.loads(cli("evaluate", toy_data, "--recipe", "mfcc-svm", "--out", tmp_path, "--json").stdout)
    assert summary["clips"] == 48 and summary["accuracy"]["float"]["svm"]["value"] > 0.5
    heard = [clip.file for folder in tmp_path.glob("fold-*") for clip in load_run(folder).plan.clips]
    assert set(map(heard.count, heard)) == {4}
    assert "desktop baseline" in cli("convert", tmp_path / "fold-1", "--out", tmp_path / "m.twinear").stderr


def test_each_background_recording_is_held_out_once(cli, tmp_path):
    write_clips(data := tmp_path / "data", per_class=3)
    (data / "background").mkdir()
    for seed in range(2):
        soundfile.write(data / f"background/{seed}.wav", toy_clip("rush", seed), 16000)
    summary = json.loads(cli("evaluate", data, "--recipe", "mfcc-svm", "--out", tmp_path / "out", "--json").stdout)
    assert sum(summary["confusion"][-1]) == 2 and summary["events"] is None


def test_intervals_are_wilsons_and_widen_with_shared_recordings():
    hits = np.arange(100) < 80
    apart, together = proportion(hits, np.arange(100)), proportion(hits, np.arange(100) // 10)
    assert (apart.low, apart.high) == pytest.approx((0.711, 0.867), abs=0.002)
    assert together.low < 0.5 and together.high > 0.93
