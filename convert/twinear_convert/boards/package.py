"""One archive for a board: the model, wheels, settings, the service's unit and the installer."""

import hashlib
import io
import json
import re
import tarfile
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from twinear_firmware import installer

from twinear.common.files import FileKind, atomic_path, check_output
from twinear.diagnostics.verify import require_agreement, verify_model
from twinear.errors import TwinearError
from twinear.history import database
from twinear.model.file import DEFAULT_MODEL, find_model, read_model
from twinear.monitor.settings import check_classes, load_settings
from twinear_convert.boards.profiles import FIRMWARE, Board, check_fits, load_system
from twinear_convert.boards.settings import board_settings, named_model
from twinear_convert.boards.wheels import download_wheels, write_device_wheel

FOLDER = "twinear-package"
_MODES = {installer.INSTALLER: 0o755, installer.SETTINGS: 0o600, installer.CERTIFICATES: 0o600}


def write_package(
    model: str | None, board: Board, out: Path, *, config: Path | None = None, report: Callable[[str], None] = print
) -> None:
    """`config` becomes the board's settings, unless the board has some already.

    Without `model`, it is the one that `config` names. If neither names one, a board keeps the model that it has, and
    a new board gets the default.
    """
    chosen = model or named_model(config)
    model = chosen or DEFAULT_MODEL
    check_output(out, FileKind("a board package", _is_package), [model, config])
    if out.suffix.lower() == ".zip":
        raise TwinearError(f"{out} would be a tar archive, not a zip", "Give --out a name that ends in .tar.gz")
    loaded = read_model(model)
    check_fits(loaded, board)
    require_agreement(verify_model(loaded))
    check_classes(load_settings(config), loaded.manifest.classes)
    report(f"Packing the model {model}" + ("" if chosen else ", for a board that has none yet"))
    settings = board_settings(config, board, report)
    unit = (FIRMWARE / installer.UNIT).read_text()
    files = {
        installer.INSTALLER: (FIRMWARE / "installer.py").read_bytes(),
        installer.LAUNCHER: (FIRMWARE / "launcher.py").read_bytes(),
        installer.MODEL: find_model(model).read_bytes(),
        **settings.files,
        installer.UNIT: re.sub(r"(?m)^MemoryMax=.*", f"MemoryMax={board.memory_mb}M", unit).encode(),
    }
    systems = []
    with tempfile.TemporaryDirectory() as scratch:
        own_wheel = write_device_wheel(Path(scratch))
        for name in board.systems:
            system = load_system(name)
            report(f"Fetching wheels for {system.description}")
            paths = [own_wheel, *download_wheels(system, system.pins, Path(scratch, name))]
            files |= (wheels := {f"wheels/{path.name}": path.read_bytes() for path in paths})
            needs = {"multiarch": system.platform.multiarch, "python": system.python, "apt": system.platform.apt}
            systems.append({"description": system.description, **needs, "wheels": list(wheels)})
    contents = {
        "format": installer.FORMAT,
        "version": installer.VERSION,
        "twinear": metadata.version("twinear"),
        "board": board.description,
        "systems": systems,
        "model_is_chosen": bool(chosen),
        "folders": settings.folders,
        "log_version": database.current_version(),
        "sha256": {name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    }
    _write_archive({installer.CONTENTS: json.dumps(contents, indent=1).encode(), **files}, out, private=bool(config))


def _is_package(path: Path) -> bool:
    try:
        with tarfile.open(path) as archive:
            return (first := archive.next()) is not None and first.name.startswith(f"{FOLDER}/")
    except (tarfile.TarError, EOFError):
        return False


def _write_archive(files: dict[str, bytes], out: Path, *, private: bool) -> None:
    with atomic_path(out) as partial:
        partial.touch(0o600 if private else 0o666)  # a user's settings may hold passwords
        # Wheels are compressed already.
        with (
            tarfile.open(partial, "w")
            if out.suffix == ".tar"
            else tarfile.open(partial, "w:gz", compresslevel=1) as tar
        ):
            for name, content in files.items():
                member = tarfile.TarInfo(f"{FOLDER}/{name}")
                member.size, member.mtime = len(content), int(time.time())
                member.mode = _MODES.get(name.partition("/")[0], 0o644)
                tar.addfile(member, io.BytesIO(content))
