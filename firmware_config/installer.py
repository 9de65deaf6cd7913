#!/usr/bin/python3 -I
"""Installs this package as the twinear service. Settings and events are kept; on failure, so is the running version."""

# This runs before twinear is on the board, so it has only the standard library.

import argparse
import compileall
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

FORMAT, VERSION = "twinear-package", 1
CONTENTS, MODEL, SETTINGS, UNIT, LAUNCHER = (
    "package.json",
    "model.twinear",
    "monitor.toml",
    "twinear.service",
    "twinear",
)
INSTALLER, HOME = "install", "opt/twinear"
_ACCOUNT = 'u twinear - "twinear sound monitor" /var/lib/twinear\ng audio -\n'
_COPY_AGAIN = "Copy the archive to the board and unpack it again."


class Failure(Exception):
    """Its text gives the cause and the remedy."""


@dataclass(frozen=True)
class Machine:
    root: Path

    @property
    def home(self) -> Path:
        return self.root / HOME

    @property
    def settings(self) -> Path:
        return self.root / "etc/twinear" / SETTINGS

    @property
    def unit(self) -> Path:
        return self.root / "etc/systemd/system" / UNIT

    @property
    def command(self) -> Path:
        return self.root / "usr/local/bin/twinear"

    @property
    def is_live(self) -> bool:
        return self.root == Path("/")

    def release(self, link: str) -> Path | None:
        """The folder that `current` or `previous` leads to."""
        return (self.home / link).resolve() if (self.home / link).exists() else None

    def systemctl(self, *arguments: str) -> bool:
        """Under another root, no service runs: only its files change."""
        if not self.is_live and arguments[0] not in ("enable", "disable", "is-enabled"):
            return arguments[0] != "is-active"
        elsewhere = [] if self.is_live else [f"--root={self.root}"]
        return subprocess.run(["systemctl", "--quiet", *elsewhere, *arguments]).returncode == 0


def install(package: Path, machine: Machine) -> str:
    contents = read_contents(package)
    system = choose_system(contents)
    require_system_packages(machine, system["apt"])
    old, previous = machine.release("current"), machine.release("previous")
    (machine.home / "releases").mkdir(exist_ok=True)
    release = Path(tempfile.mkdtemp(prefix=f"{contents['twinear']}-", dir=machine.home / "releases"))
    try:
        say(f"Unpacking twinear {contents['twinear']} for {system['description']}")
        unpack(package, system["wheels"], release)
        examine(release, machine.settings if machine.settings.exists() else package / SETTINGS)
        prepare_service(machine, package)
        # Installing the same package again repairs it, and must not cost the version to roll back to.
        is_repair = old is not None and (old / CONTENTS).read_bytes() == (release / CONTENTS).read_bytes()
        return switch(machine, release, fallback=previous if is_repair else old)
    finally:
        remove_unused_releases(machine)


def roll_back(machine: Machine) -> str:
    previous = machine.release("previous")
    if previous is None:
        raise Failure("There is no earlier version to roll back to. Install the package that you want instead.")
    examine(previous, machine.settings)
    return switch(machine, previous, fallback=machine.release("current"))


def uninstall(machine: Machine) -> str:
    if machine.unit.exists() and not (machine.systemctl("stop", UNIT) and machine.systemctl("disable", UNIT)):
        raise Failure("The service cannot be stopped. See: systemctl status twinear")
    machine.unit.unlink(missing_ok=True)
    if machine.command.is_symlink() and machine.home in machine.command.resolve().parents:
        machine.command.unlink()
    shutil.rmtree(machine.home)
    machine.systemctl("daemon-reload")
    return "twinear is removed. Its user, /etc/twinear and /var/lib/twinear remain."


def read_contents(package: Path) -> dict[str, Any]:
    try:
        contents = json.loads((package / CONTENTS).read_bytes())
        if (contents["format"], contents["version"]) != (FORMAT, VERSION):
            raise Failure(f"{CONTENTS} is for another installer. {_COPY_AGAIN}")
        for name, checksum in contents["sha256"].items():
            if hashlib.sha256((package / name).read_bytes()).hexdigest() != checksum:
                raise Failure(f"{name} is damaged. {_COPY_AGAIN}")
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise Failure(f"The package is incomplete or damaged ({error}). {_COPY_AGAIN}") from error
    return contents


def choose_system(contents: dict[str, Any]) -> dict[str, Any]:
    here = (sysconfig.get_config_var("MULTIARCH"), sysconfig.get_python_version())
    for system in contents["systems"]:
        if (system["multiarch"], system["python"]) == here:
            return system
    offered = "; ".join(system["description"] for system in contents["systems"])
    raise Failure(
        f"This is {here[0]} with Python {here[1]}, and the package is for {contents['board']} with {offered}. "
        "Make one for this board and system with `twinear package`."
    )


def require_system_packages(machine: Machine, names: list[str]) -> None:
    query = ["dpkg-query", f"--admindir={machine.root / 'var/lib/dpkg'}", "-W", "-f=${Package} ${db:Status-Status}\n"]
    known = subprocess.run([*query, *names], capture_output=True, text=True).stdout.splitlines()
    if missing := [name for name in names if f"{name} installed" not in known]:
        raise Failure(f"System packages are missing. First run: sudo apt install {' '.join(missing)}")


def unpack(package: Path, wheels: list[str], release: Path) -> None:
    """These wheels need no more than unzipping, so the board needs neither pip nor venv."""
    release.chmod(0o755)
    for name in wheels:
        with zipfile.ZipFile(package / name) as wheel:
            wheel.extractall(release / "lib")
    # The service cannot write here. The checks that follow compile what it uses of the other packages.
    compileall.compile_dir(release / "lib/twinear", quiet=2)
    for name in (CONTENTS, MODEL, UNIT, INSTALLER):
        shutil.copyfile(package / name, release / name)
    (release / LAUNCHER).write_bytes(f"#!{sys.executable} -I\n".encode() + (package / LAUNCHER).read_bytes())
    for name in (INSTALLER, LAUNCHER):
        (release / name).chmod(0o755)


def examine(release: Path, settings: Path) -> None:
    """The release's own doctor replays the model's probes. The running version may be holding the microphone."""
    say("Checking it on this board")
    doctor = [sys.executable, "-I", str(release / LAUNCHER), "doctor", "--no-microphone"]
    if subprocess.run([*doctor, "--model", release / MODEL, "--config", settings]).returncode:
        raise Failure("That version fails its checks here, so nothing was changed. Follow the remedy above.")


def prepare_service(machine: Machine, package: Path) -> None:
    """Makes the user and the settings, unless they exist."""
    account = machine.root / "etc/sysusers.d/twinear.conf"
    write_file(account, _ACCOUNT.encode())
    subprocess.run(["systemd-sysusers", f"--root={machine.root}", account.name], check=True, capture_output=True)
    if not machine.settings.exists():
        groups = (line.split(":") for line in (machine.root / "etc/group").read_text().splitlines())
        group = next(int(fields[2]) for fields in groups if fields[0] == "twinear")
        # Settings may hold passwords.
        write_file(machine.settings, (package / SETTINGS).read_bytes(), 0o640, group if os.geteuid() == 0 else -1)


def switch(machine: Machine, release: Path, fallback: Path | None) -> str:
    old, was_running = machine.release("current"), machine.systemctl("is-active", UNIT)
    os.sync()  # a power cut must not leave `current` leading to files that never reached the card
    try:
        point_at(machine, release)
        if old is None and not machine.systemctl("enable", UNIT):
            raise Failure("The service cannot be enabled. Check that this system runs systemd.")
        wanted = was_running or machine.systemctl("is-enabled", UNIT)
        started = wanted and machine.systemctl("restart", UNIT)
        if was_running and not started:
            raise Failure("That version did not start, so the earlier one is back. See: journalctl -u twinear")
    except BaseException:
        if old is None:
            (machine.home / "current").unlink(missing_ok=True)
        else:
            point_at(machine, old)
            if was_running:
                machine.systemctl("restart", UNIT)
        raise
    if fallback is not None:
        write_link(machine.home / "previous", fallback)
    if wanted and not started:
        raise Failure("twinear is installed, but its service did not start. Run: sudo twinear doctor")
    if not (started and machine.is_live):
        return "twinear is installed. Its service is not running."
    return "twinear is running. Watch it with: journalctl -fu twinear"


def point_at(machine: Machine, release: Path) -> None:
    write_file(machine.unit, (release / UNIT).read_bytes())
    write_link(machine.home / "current", release)
    if not machine.command.exists():
        write_link(machine.command, machine.home / "current" / LAUNCHER)
    machine.systemctl("daemon-reload")


def remove_unused_releases(machine: Machine) -> None:
    for release in (machine.home / "releases").iterdir():
        if release.resolve() not in (machine.release("current"), machine.release("previous")):
            shutil.rmtree(release)


def write_file(path: Path, content: bytes, mode: int = 0o644, group: int = -1) -> None:
    with replacing(path) as partial, open(os.open(partial, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
        os.fchown(file.fileno(), -1, group)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_link(path: Path, target: Path) -> None:
    with replacing(path) as partial:
        partial.symlink_to(os.path.relpath(target, path.parent.resolve()))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    partial.unlink(missing_ok=True)
    yield partial
    partial.replace(path)


@contextmanager
def locked(machine: Machine) -> Iterator[None]:
    import fcntl  # Windows has none, and `twinear package` imports this file on the desktop

    machine.home.mkdir(parents=True, exist_ok=True)
    with (machine.home / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Failure("Another installer is running. Wait for it to end.") from None
        yield


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog=INSTALLER, description=__doc__)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--rollback", action="store_true", help="go back to the version before; again to undo that")
    action.add_argument("--uninstall", action="store_true", help="remove twinear, but not its settings and events")
    parser.add_argument("--root", type=Path, default=Path("/"), help="install below this folder and start nothing")
    options = parser.parse_args()
    machine, package = Machine(options.root.resolve()), Path(__file__).resolve().parent
    os.umask(0o022)
    for interruption in (signal.SIGTERM, signal.SIGHUP):  # a dropped SSH session is undone as Ctrl-C is
        signal.signal(interruption, signal.default_int_handler)
    try:
        with locked(machine):
            if options.uninstall:
                say(uninstall(machine))
            else:
                say(roll_back(machine) if options.rollback else install(package, machine))
    except Failure as failure:
        sys.exit(f"Error: {failure}")
    except PermissionError as error:
        sys.exit(f"Error: {error}. Run the installer with sudo.")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Error: {error}. Check the free space, and that this system runs systemd.")
    except KeyboardInterrupt:
        sys.exit("Error: interrupted. Run the installer again.")


if __name__ == "__main__":
    main()
