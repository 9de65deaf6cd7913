import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.parity.emulation import ARMV7, run_on
from twinear import TwinearError
from twinear.model.file import find_model, read_model, write_model
from twinear.monitor.settings import load_settings
from twinear_convert.boards.profiles import board_names, check_fits, check_loads, load_board, load_system

PROFILE = 'description = "Small"\nsystems = ["bookworm-32"]\ncpu = "cortex-a53"\nthreads = 3\nmemory_mb = 128\n'


@pytest.fixture
def small_board(tmp_path):
    (tmp_path / "small.toml").write_text(PROFILE)
    return tmp_path / "small.toml"


def test_every_board_holds_both_recipes(paper_model):
    assert board_names() == ["jetson-orin", "pi-zero2w", "pi3", "pi4", "pi5"]
    for model in (read_model(), read_model(paper_model)):
        for name in board_names():
            check_fits(model, load_board(name))


def test_a_package_holds_what_its_profile_says(make_package, small_board):
    package = make_package(small_board, ["bookworm-32"])
    settings = load_settings(package / "monitor.toml")
    assert (settings.threads, settings.model) == (3, "/opt/twinear/current/model.twinear")
    assert "\nMemoryMax=128M\n" in (package / "twinear.service").read_text()
    assert (package / "model.twinear").read_bytes() == find_model("urban").read_bytes()
    assert list(package.glob("wheels/tflite_runtime-*armv7l.whl")) and not list(package.glob("wheels/numpy*"))


def test_a_jetson_gets_wheels_for_its_python_and_one_that_pip_accepts(make_package, tmp_path):
    package = make_package("jetson-orin", ["jetpack-6"])
    (system,) = json.loads((package / "package.json").read_text())["systems"]
    for pattern in ("ai_edge_litert-*-cp310-*aarch64.whl", "tomli-*"):
        assert next(package.glob(f"wheels/{pattern}")).relative_to(package).as_posix() in system["wheels"]
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--target", tmp_path]
    subprocess.run([*pip, *package.glob("wheels/twinear-*")], check=True)
    assert (tmp_path / "twinear/models/urban.twinear").exists() and (tmp_path / "bin/twinear").exists()


def test_a_users_settings_are_kept_and_kept_private(make_package, tmp_path):
    text = 'threads = 2\n[events]\nclasses = ["siren"]\n[mqtt]\nusername = "me"\npassword = "\\\\1 model = x"\n'
    (tmp_path / "mine.toml").write_text(text)
    package = make_package("pi4", ["bookworm-32"], "--config", tmp_path / "mine.toml")
    expected = replace(load_settings(tmp_path / "mine.toml"), model="/opt/twinear/current/model.twinear")
    assert load_settings(package / "monitor.toml") == expected
    assert all(path.stat().st_mode & 0o077 == 0 for path in (package / "monitor.toml", package.parent / "out.tar.gz"))


def test_what_cannot_work_is_refused_in_one_line_and_nothing_is_written(cli, paper_model, small_board, tmp_path):
    (tmp_path / "mine.toml").write_text('[events]\nclasses = ["unicorn"]')
    write_model(replace(read_model(), probes={}), tmp_path / "unproven.twinear")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    refusals = {
        "Use one of: jetson-orin": ["--board", "pi6"],
        "has no system": ["--board", "jetson-orin", "--system", "bookworm-32"],
        "the budget of Small is 128 MB": ["--board", small_board, "--model", paper_model],
        "no class 'unicorn'": ["--board", "pi4", "--config", tmp_path / "mine.toml"],
        "probe signals": ["--board", "pi4", "--model", tmp_path / "unproven.twinear"],
        "is not a board package": ["--board", "pi4", "--out", tmp_path / "unproven.twinear"],
        "pip cannot fetch": ["--board", "pi4"],
    }
    for message, options in refusals.items():
        result = cli("package", "--out", tmp_path / "out.tar.gz", *options, env={"PIP_NO_INDEX": "1"})
        assert result.exit_code == 1 and message in result.stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_graph_that_is_refused_for_32_bit_really_does_not_load_there(emulation, tmp_path):
    import tensorflow as tf

    from twinear_train.backend import keras

    converter = tf.lite.TFLiteConverter.from_keras_model(keras.Sequential([keras.Input([64]), keras.layers.Dense(64)]))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]  # dynamic-range, whose operator is newer than tflite-runtime
    (tmp_path / "new.tflite").write_bytes(graph := converter.convert())
    check_loads(graph, load_system("bookworm-64"))
    with pytest.raises(TwinearError, match=r"needs TFLite 2.*has tflite-runtime"):
        check_loads(graph, ARMV7.system)
    script = "import sys, twinear.model.interpreter as i; i.open_interpreter(open(sys.argv[1], 'rb').read())"
    with pytest.raises(TwinearError, match="FULLY_CONNECTED' version"):
        run_on(ARMV7, "-c", script, tmp_path / "new.tflite")
