import os
import shutil
from pathlib import Path

import pytest
import soundfile

from twinear.common.files import MODEL_FILE, check_output, check_writable
from twinear.errors import TwinearError
from twinear.model.file import find_model

# DATA and RUN do not exist, so a message about the output shows that it was checked before any work.
COMMANDS = {
    "thresholds DATA --out precious.twinear": "precious.twinear",
    "convert RUN --out precious.twinear": "precious.twinear",
    "package --board pi4 --out precious.tar.gz": "precious.tar.gz",
    "classify sound.wav --plot precious.png": "precious.png",
    "detect sound.wav --plot precious.png": "precious.png",
    "evaluate DATA --model urban --out .": "report.html",
    "evaluate DATA --out .": "report.json",
    "evaluate DATA --out precious.wav": "precious.wav",
    "train DATA --out precious.wav": "precious.wav",
    "record bell --input - --out precious.wav": "precious.wav",
    "pretrain DATA --sources S --teachers T --work W --out precious.npz": "precious.npz",
}


@pytest.mark.parametrize(("command", "name"), COMMANDS.items())
def test_no_command_replaces_a_recording_whatever_its_name(cli, wail, tmp_path, monkeypatch, command, name):
    monkeypatch.chdir(tmp_path)
    for file in "sound.wav", name:
        soundfile.write(file, wail(1), 16000, format="WAV")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = cli(*command.split())
    assert result.exit_code == 1 and result.stderr.count("\n") == 1
    assert f"{name} exists and is not" in result.stderr or f"{name} is not a folder" in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_file_of_the_same_kind_is_replaced_unless_it_is_an_input(cli, tmp_path):
    shutil.copy(find_model("urban"), model := tmp_path / "mine.twinear")
    (tmp_path / "link").symlink_to(model)
    check_output(model, MODEL_FILE, ["urban", None])
    assert "is an input" in cli("thresholds", tmp_path, "--model", tmp_path / "link", "--out", model).stderr


@pytest.mark.parametrize("suffix", ["png", "svg", "pdf"])
def test_a_plot_can_be_drawn_again(cli, wail, tmp_path, suffix):
    soundfile.write(tmp_path / "a.wav", wail(1), 16000)
    for _ in range(2):
        assert cli("classify", tmp_path / "a.wav", "--plot", tmp_path / f"a.{suffix}").exit_code == 0


def test_what_is_not_a_plain_file_is_never_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in tmp_path / "pipe", tmp_path, Path(os.devnull):
        with pytest.raises(TwinearError, match="is not a model file"):
            check_output(path, MODEL_FILE)


def test_checking_a_place_creates_nothing(tmp_path):
    check_writable(tmp_path / "new/folders/log.db")
    check_writable(tmp_path / "new/folders", folder=True)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(TwinearError, match="it is a folder"):
        check_writable(tmp_path)
