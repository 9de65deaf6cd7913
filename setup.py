"""The dependencies of every install. The rest of the project's metadata is in pyproject.toml.

They are here because markers see only the kernel's architecture, and 32-bit Raspberry Pi OS runs a 64-bit kernel on a
Pi 4 or 5. The Python that builds the package knows its own size.
"""

import sys

from setuptools import setup

ARM_32_BIT = "armv7l armv8l" if sys.maxsize > 1 << 32 else "armv7l armv8l aarch64"

setup(
    install_requires=[
        f"ai-edge-litert>=2.4; platform_machine not in '{ARM_32_BIT}'",
        f"soxr>=0.5; platform_machine not in '{ARM_32_BIT}'",
        f"tflite-runtime>=2.14; platform_machine in '{ARM_32_BIT}'",
        f"numpy<2; platform_machine in '{ARM_32_BIT}'",
        "numpy>=1.24",
        "click>=8.1",
        "soundfile>=0.12",
        "tomli>=2; python_version < '3.11'",
        "tomlkit>=0.13",
    ]
)
