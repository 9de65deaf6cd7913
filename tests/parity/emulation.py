"""A board's Python under qemu's user-mode emulation, with the wheels that `twinear package` would give it."""

import compileall
import os
import re
import shlex
import shutil
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.parity.debian import CHECKOUT, cached, debian_root, run
from twinear_convert.boards.profiles import System, load_board, load_system
from twinear_convert.boards.wheels import download_wheels

_DEBIAN = {"aarch64": ("arm64", "qemu-aarch64"), "armv7l": ("armhf", "qemu-arm")}
# Every Pi OS image has these; the last two let the guest hear a PulseAudio microphone.
_BASE_PACKAGES, _BARE_PACKAGES = ("libstdc++6", "libpulse0"), ("libasound2-plugins",)
_ARMV8 = "fp asimd evtstrm crc32 cpuid"
_CPUS = {  # part number and features, as Linux lists them
    "cortex-a7": (0xC07, "half thumb fastmult vfp edsp neon vfpv3 tls vfpv4 idiva idivt vfpd32 lpae evtstrm"),
    "cortex-a53": (0xD03, _ARMV8),
    "cortex-a72": (0xD08, _ARMV8),
    "cortex-a76": (0xD0B, f"{_ARMV8} aes pmull sha1 sha2 atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"),
}
_NOT_FOR_THE_GUEST = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME")


@dataclass(frozen=True)
class Target:
    board: str
    system_name: str

    @property
    def system(self) -> System:
        return load_system(self.system_name)

    @property
    def cpu(self) -> str:
        # qemu has no 32-bit form of these boards' CPUs. The A7 has the same NEON and VFPv4.
        return load_board(self.board).cpu if self.system.architecture == "aarch64" else "cortex-a7"

    def __str__(self) -> str:
        return f"{self.cpu.removeprefix('cortex-').upper()} {self.system_name}"


A53, A72 = Target("pi3", "bookworm-64"), Target("pi4", "bookworm-64")
A76, ARMV7 = Target("pi5", "trixie-64"), Target("pi-zero2w", "bookworm-32")
TARGETS = (A53, A72, A76, ARMV7)


def board_python(target: Target) -> Path:
    """A program that behaves as the board's /usr/bin/python3, with only the system packages that the installer names.

    QEMU_PLUGIN and qemu's other variables reach the emulator.
    """
    system, (architecture, emulator) = target.system, _DEBIAN[target.system.architecture]
    suite = target.system_name.partition("-")[0]
    root = debian_root(suite, architecture, (*system.platform.apt, *_BASE_PACKAGES), _BARE_PACKAGES)
    cached("prepared", root, lambda _: _finish_installing(root, system))
    qemu = _qemu(emulator)

    def build(overlay: Path) -> None:
        for entry in root.iterdir():
            if not entry.name.startswith(".") and entry.name not in ("proc", "sys", "dev", "tmp", "run", "var"):
                (overlay / entry.name).symlink_to(entry)
        if not (overlay / "lib").exists():  # since Trixie, /lib is only a link
            (overlay / "lib").symlink_to("usr/lib")
        _describe_cpu(overlay, target.cpu)
        # Python finds its library from argv[0], and starts children with it, so that names this script.
        command = [*qemu, "-L", overlay, "-cpu", target.cpu, "-0", overlay / "usr/bin" / f"python-{target.cpu}"]
        command.append(root / f"usr/bin/python{system.python}")
        script = root / "usr/bin" / f"python-{target.cpu}"
        script.write_text(
            f'#!/bin/sh\nunset {" ".join(_NOT_FOR_THE_GUEST)}\nexec {shlex.join(map(str, command))} "$@"\n'
        )
        script.chmod(0o755)

    return cached(target.cpu, (root, qemu, _CPUS[target.cpu]), build) / "usr/bin" / f"python-{target.cpu}"


def run_on(target: Target, *arguments: object, **environment: object) -> str:
    """Runs the board's Python with twinear's real wheel installed, and gives its output."""
    path = os.pathsep.join(map(str, (installed_twinear(), installed_dependencies(target.system))))
    variables = {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": 1, **environment}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    return run(board_python(target), "-s", "-P", *arguments, env={key: str(value) for key, value in variables.items()})


def board_wheels(system: System, pins: tuple[str, ...] | None = None) -> list[Path]:
    pins = pins or system.pins
    return sorted(cached("wheels", (system, pins), lambda to: download_wheels(system, pins, to)).glob("*.whl"))


def installed_dependencies(system: System, pins: tuple[str, ...] | None = None) -> Path:
    wheels = board_wheels(system, pins)

    def build(folder: Path) -> None:
        _unzip(wheels, folder)
        _precompile(folder, system)

    return cached("dependencies", wheels, build)


@cache
def twinear_wheel() -> Path:
    """As a user's pip builds it, from a copy so that nothing is left in the checkout."""
    names = ("pyproject.toml", "setup.py", "README.md", "LICENSE", "NOTICE")
    roots = ("edge", "train", "convert", "firmware_config")
    sources = [path for root in roots for path in (CHECKOUT / root).rglob("*") if path.is_file()]
    sources = [path for path in sources if path.suffix != ".pyc" and ".egg-info" not in str(path)]
    sources += [CHECKOUT / name for name in names]

    def build(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as copy:
            for source in sources:
                (target := copy / source.relative_to(CHECKOUT)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
            run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, copy)

    return next(
        cached("twinear", [(path, path.stat().st_mtime_ns) for path in sorted(sources)], build, alone=True).glob(
            "*.whl"
        )
    )


def installed_twinear() -> Path:
    wheel = twinear_wheel()
    return cached("installed", wheel, lambda folder: _unzip([wheel], folder), alone=True)


def _unzip(wheels: list[Path], folder: Path) -> None:
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)


def _qemu(emulator: str) -> list[object]:
    """Debian 12's dynamic build, with its own libraries: the static one takes no plug-ins."""
    root = debian_root("bookworm", run("dpkg", "--print-architecture").strip(), ("qemu-user",))
    loader = next(root.glob("lib/*-linux-gnu/ld-linux*.so.*"))
    libraries = f"{loader.parent}:{root / 'usr/lib' / loader.parent.name}"
    return [loader, "--library-path", libraries, root / "usr/bin" / emulator]


def _finish_installing(root: Path, system: System) -> None:
    """What the packages' own scripts would have done."""
    libraries = root / "usr/lib" / system.platform.multiarch
    for library in (*libraries.glob("blas/*.so.3"), *libraries.glob("lapack/*.so.3")):
        (libraries / library.name).unlink(missing_ok=True)
        (libraries / library.name).symlink_to(library)
    _precompile(root / "usr/lib", system)


def _precompile(folder: Path, system: System) -> None:
    """The guest would compile what it imports many times more slowly."""
    if sys.version.startswith(f"{system.python}."):
        compileall.compile_dir(folder, quiet=2, rx=re.compile("/(tests?|tools|f2py|distutils|lib2to3|encodings)/"))


def _describe_cpu(overlay: Path, cpu: str) -> None:
    """The interpreters choose their kernels from these files, and crash on the host's."""
    part, features = _CPUS[cpu]
    fields = {"Features": features, "CPU implementer": "0x41", "CPU architecture": 7 if cpu == "cortex-a7" else 8}
    fields |= {"CPU variant": "0x0", "CPU part": hex(part), "CPU revision": 4}
    core = "".join(f"{name}\t: {value}\n" for name, value in fields.items())
    cores = os.cpu_count()  # qemu passes on the host's answer to which core is running
    files = {"proc/cpuinfo": "".join(f"processor\t: {number}\n{core}\n" for number in range(cores))}
    files |= {f"sys/devices/system/cpu/{name}": f"0-{cores - 1}\n" for name in ("possible", "present", "online")}
    for name, text in files.items():
        (overlay / name).parent.mkdir(parents=True, exist_ok=True)
        (overlay / name).write_text(text)
