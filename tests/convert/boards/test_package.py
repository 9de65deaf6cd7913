import json
import shutil
import subprocess
import sys
from dataclasses import asdict, replace

import pytest
import tomlkit

from tests.parity.emulation import ARMV7, run_on
from twinear import TwinearError
from twinear.model.file import DEFAULT_MODEL, find_model, read_model, write_model
from twinear.monitor.settings import Settings, load_settings
from twinear_convert.boards.profiles import board_names, check_fits, check_loads, load_board, load_system
from twinear_convert.boards.settings import board_settings, named_model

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
    assert (package / "model.twinear").read_bytes() == find_model(DEFAULT_MODEL).read_bytes()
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


def test_the_model_is_the_options_else_the_settings_else_only_a_default(make_package, tmp_path):
    def packed(*options):
        package = make_package("pi4", ["bookworm-32"], *options)
        return (package / "model.twinear").read_bytes(), json.loads((package / "package.json").read_text())[
            "model_is_chosen"
        ]

    mine, config = shutil.copy(find_model("everyday"), tmp_path / "mine.twinear"), tmp_path / "mine.toml"
    config.write_text('model = "mine.twinear"')
    assert packed("--config", config) == (mine.read_bytes(), True)
    assert packed("--config", config, "--model", "urban") == (find_model("urban").read_bytes(), True)
    assert packed() == (find_model(DEFAULT_MODEL).read_bytes(), False)
    for choosing_none in ("threads = 2", 'model = "/opt/twinear/current/model.twinear"'):
        config.write_text(choosing_none)
        assert named_model(config) is None


def on_the_board(text, folder):
    (folder / "mine.toml").write_text(text)
    rewritten = board_settings(folder / "mine.toml", load_board("pi4"), print)
    (folder / "board.toml").write_bytes(rewritten.files["monitor.toml"])
    return load_settings(folder / "board.toml"), rewritten


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("clips", "/var/lib/twinear/clips"),
        ("./garden/clips/", "/var/lib/twinear/garden/clips"),
        ("../../clips", "/var/lib/twinear/clips"),
        ("~/Music/clips", "/var/lib/twinear/clips"),
        ("/home/ann/clips", "/var/lib/twinear/clips"),
        ("/tmp/clips", "/var/lib/twinear/clips"),
        ("/var/lib/twinear/mine", "/var/lib/twinear/mine"),
        ("/mnt/usb/clips", "/mnt/usb/clips"),
    ],
)
def test_clips_and_the_log_go_where_the_service_can_write(written, expected, tmp_path):
    settings, rewritten = on_the_board(
        f'[clips]\nfolder = "{written}"\n[log]\npath = "{written}.db"'.replace("/.db", ".db"), tmp_path
    )
    assert (settings.clips.folder, settings.log.path) == (expected, f"{expected}.db")
    assert rewritten.folders == (["/mnt/usb", expected] if expected.startswith("/mnt") else [])


@pytest.mark.parametrize(
    "text",
    [
        'clips.folder = "clips"  # mine',
        "clips = { folder = 'clips' }  # mine",
        '\ufeff# mine\r\n[ "clips" ]\r\n  "folder"="""\r\nclips"""\r\n',
        'clips.max_mb = 5\nlog.enabled = true\nclips.folder = "clips"  # mine\n[events.thresholds]\nmy_file = 0.5',
    ],
)
def test_any_toml_spelling_is_rewritten_and_keeps_its_comments(text, tmp_path):
    settings, rewritten = on_the_board(text, tmp_path)
    assert (settings.clips.folder, settings.model) == ("/var/lib/twinear/clips", "/opt/twinear/current/model.twinear")
    assert b"# mine" in rewritten.files["monitor.toml"]


def test_every_key_that_is_a_path_is_rewritten(tmp_path):
    """Tries each text key, so that a path added to the settings later cannot be forgotten here."""
    (tmp_path / "probe").touch()
    base = {"input": {"source": "rtsps://camera"}, "mqtt": {"username": "me", "tls": True, "cert_file": "/etc/me.crt"}}
    sections = {name: table for name, table in asdict(Settings()).items() if isinstance(table, dict)}
    paths = {}
    for section, key in ((name, key) for name, table in sections.items() for key in table if table[key] == ""):
        if key == "fingerprint":  # hexadecimal, so never a path
            continue
        text = tomlkit.dumps(base | {section: base.get(section, {}) | {key: "probe"}})
        _, rewritten = on_the_board(text, tmp_path)
        if asdict(load_settings(tmp_path / "mine.toml"))[section][key] != "probe":
            paths[section, key] = tomlkit.parse(rewritten.files["monitor.toml"])[section][key]
    assert len(paths) >= 5 and "probe" not in paths.values(), paths


def test_what_cannot_work_is_refused_in_one_line_and_nothing_is_written(cli, paper_model, small_board, tmp_path):
    (tmp_path / "mine.toml").write_text('[events]\nclasses = ["unicorn"]')
    (tmp_path / "tls.toml").write_text('[mqtt]\ntls = true\nca_file = "absent.crt"')
    write_model(replace(read_model(), probes={}), tmp_path / "unproven.twinear")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    refusals = {
        "Use one of: jetson-orin": ["--board", "pi6"],
        "has no system": ["--board", "jetson-orin", "--system", "bookworm-32"],
        "the budget of Small is 128 MB": ["--board", small_board, "--model", paper_model],
        "no class 'unicorn'": ["--board", "pi4", "--config", tmp_path / "mine.toml"],
        "absent.crt, which is missing": ["--board", "pi4", "--config", tmp_path / "tls.toml"],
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
