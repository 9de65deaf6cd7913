"""What `pip install` asks for on each kind of machine."""

import runpy
import sys
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

from tests.parity.debian import CHECKOUT


@pytest.mark.parametrize(
    ("kernel", "bits"),
    [("armv7l", 32), ("armv8l", 32), ("aarch64", 32), ("aarch64", 64), ("arm64", 64), ("x86_64", 64), ("AMD64", 64)],
)
def test_the_interpreter_suits_the_python_whatever_the_kernel(kernel, bits, monkeypatch):
    metadata = {}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "setuptools", SimpleNamespace(setup=metadata.update))
        patch.setattr(sys, "maxsize", 2 ** (bits - 1) - 1)
        runpy.run_path(CHECKOUT / "setup.py")
    listed = map(Requirement, metadata["install_requires"])
    needed = [each for each in listed if not each.marker or each.marker.evaluate({"platform_machine": kernel})]
    native = {each.name for each in needed} & {"ai-edge-litert", "soxr", "tflite-runtime"}
    takes_numpy_2 = all("2.4" in each.specifier for each in needed if each.name == "numpy")
    assert (native, takes_numpy_2) == (
        ({"tflite-runtime"}, False) if bits == 32 else ({"ai-edge-litert", "soxr"}, True)
    )
