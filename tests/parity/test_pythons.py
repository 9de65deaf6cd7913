"""The device's tests on the oldest and newest Python of the boards, with the versions that those boards get."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.parity.debian import CHECKOUT, run
from tests.parity.emulation import twinear_wheel
from twinear_convert.boards.profiles import load_system

# The other tests of the edge package need the desktop's libraries or a server beside it.
DEVICE_ONLY = ("audio", "model", "cli/test_classify.py", "test_classifier.py")


@pytest.mark.parametrize("system", [load_system("jetpack-6"), load_system("trixie-64")], ids=lambda each: each.python)
def test_the_device_tests_pass(system, tmp_path):
    python, environment = f"python{system.python}", {**os.environ, "PYENV_VERSION": system.python}
    if not shutil.which(python) or subprocess.run([python, "-V"], env=environment, capture_output=True).returncode:
        pytest.skip(f"needs {python} on the PATH, or in pyenv")
    run(python, "-m", "venv", "--without-pip", tmp_path / "device", env=environment)
    device = tmp_path / "device/bin/python"
    pip = (sys.executable, "-m", "pip", "--python", device)
    run(*pip, "install", "--no-compile", "--no-deps", twinear_wheel(), *system.pins)
    check = subprocess.run([*pip, "check"], capture_output=True, text=True)
    assert check.returncode == 0, f"systems.toml lacks a dependency: {check.stdout}"

    run(*pip, "install", "--no-compile", "pytest", "hypothesis")
    command = [
        device,
        "-m",
        "pytest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path / 'files'}",
        *(f"tests/edge/{name}" for name in DEVICE_ONLY),
    ]
    tests = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert tests.returncode == 0, tests.stdout[-5000:]
