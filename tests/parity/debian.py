"""Debian packages of any architecture, unpacked into a folder without root."""

import hashlib
import logging
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from twinear.errors import TwinearError

CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("TWINEAR_PARITY_CACHE", CHECKOUT / "build/parity")).absolute()
_DAY_SECONDS = 24 * 3600
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def missing_tools() -> str | None:
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb") and KEYRING.exists()):
        return "emulation needs apt-get, dpkg-deb and the package debian-archive-keyring"
    if not mirror():
        return "emulation needs Debian among apt's sources, or a mirror's address in TWINEAR_DEBIAN_MIRROR"
    return None


def run(*command: object, **options: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if done.returncode:
        raise TwinearError(
            f"{Path(str(command[0])).name} ended with status {done.returncode}: {done.stderr.strip()[-1500:]}",
            f"Correct that, or delete {CACHE} to start afresh",
        )
    return done.stdout


def cached(name: str, recipe: object, build: Callable[[Path], None], *, alone: bool = False) -> Path:
    """A folder that `build` has filled, made once for each `recipe`, even by several processes at a time.

    With `alone`, older folders of that name go once they have been unused for a day.
    """
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(CACHE / f".{folder.name}.lock"):
        if not (folder / ".complete").exists():
            logging.getLogger(__name__).info("Making %s", folder.name)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
        (folder / ".complete").touch()
    for stamp in CACHE.glob(f"{name}-*/.complete") if alone else ():
        if time.time() - stamp.stat().st_mtime > _DAY_SECONDS:
            shutil.rmtree(stamp.parent, ignore_errors=True)
    return folder


def mirror() -> str:
    if "TWINEAR_DEBIAN_MIRROR" in os.environ:
        return os.environ["TWINEAR_DEBIAN_MIRROR"]
    # This lists the sources even if `apt-get update` has never run.
    uris = run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)").split()
    return next((uri for uri in uris if uri.rstrip("/").endswith("/debian")), "")


def debian_root(suite: str, architecture: str, packages: tuple[str, ...], bare: tuple[str, ...] = ()) -> Path:
    """`packages` with all that they depend on, and `bare` ones with nothing."""

    def build(root: Path) -> None:
        with tempfile.TemporaryDirectory() as state:
            for package in _download(Path(state), suite, architecture, packages, bare):
                run("dpkg-deb", "--extract", package, root)
        _confine_links(root)

    return cached(f"{suite}-{architecture}", (packages, bare), build)


def _download(state: Path, suite: str, architecture: str, packages: tuple[str, ...], bare: tuple[str, ...]):
    for folder in ("lists/partial", "archives/partial", "empty"):
        (state / folder).mkdir(parents=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n")
    # The host's own settings still apply, proxies among them, but not its hooks or anything it has installed.
    settings = {
        "Dir::State": state,
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Dir::Cache::pkgcache": "pkgcache.bin",
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": state / "empty",
        "Dir::Etc::Preferences": state / "status",
        "Dir::Etc::PreferencesParts": state / "empty",
        "APT::Architecture": architecture,
        "APT::Architectures::": architecture,
        "APT::Install-Recommends": "false",
        "APT::Default-Release": "",
        "APT::Update::Error-Mode": "any",
        "Acquire::Languages": "none",
        "Acquire::Retries": 3,
    }
    cleared = ("APT::Architectures", "APT::Update", "DPkg")
    lines = [*(f"#clear {key};" for key in cleared), *(f'{key} "{value}";' for key, value in settings.items())]
    (state / "apt.conf").write_text("\n".join(lines) + "\n")
    apt = ("apt-get", "-qq", "--config-file", state / "apt.conf")
    run(*apt, "update")
    run(*apt, "install", "--download-only", *packages)
    if bare:
        run(*apt, "download", *bare, cwd=state / "archives")
    return sorted((state / "archives").glob("*.deb"))


def _confine_links(root: Path) -> None:
    """An absolute link would lead to the host's own files."""
    for link in root.rglob("*"):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(os.path.relpath(root / target.relative_to("/"), link.parent))
