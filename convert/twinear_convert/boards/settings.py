"""The desktop's settings file, rewritten so that each path in it works for the service on the board."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import tomlkit
from twinear_firmware import installer

from twinear.common.schema import read_toml
from twinear.diagnostics.doctor import named_files
from twinear.errors import TwinearError
from twinear.monitor.settings import SERVICE_LOG, load_settings
from twinear_convert.boards.profiles import FIRMWARE, Board

INSTALLED_MODEL = f"/{installer.HOME}/current/{installer.MODEL}"
_STATE_FOLDER = PurePosixPath(SERVICE_LOG.parent.as_posix())
# The unit hides these from the service, or gives it a copy that is emptied at each restart. /Users is a Mac's /home.
_OUT_OF_REACH = ("/home", "/root", "/run/user", "/tmp", "/var/tmp", "/Users")
_MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class BoardSettings:
    files: dict[str, bytes]  # monitor.toml and the certificates that it names, by their path in the package
    folders: list[str]  # where the service must write, apart from its own state folder


def named_model(config: Path | None) -> str | None:
    """The model that a settings file chooses. Settings copied from a board choose none."""
    if config is None or read_toml(config).get("model", INSTALLED_MODEL) == INSTALLED_MODEL:
        return None
    return load_settings(config).model


def board_settings(config: Path | None, board: Board, report: Callable[[str], None]) -> BoardSettings:
    path = config or FIRMWARE / installer.SETTINGS
    settings, document = load_settings(path), tomlkit.parse(path.read_text(encoding="utf-8-sig"))
    written = document.unwrap()
    document["model"] = tomlkit.item(INSTALLED_MODEL).comment("the service always runs this one")
    if not (config and "threads" in written):
        document["threads"] = board.threads

    files, folders = {}, []
    for (section, key), file in named_files(settings).items():
        if not _is_board_path(written[section][key]):
            document[section][key] = name = f"{installer.CERTIFICATES}/{section}.{key}.pem"
            files[name] = _read_certificate(Path(file), f"{section}.{key}")
            report(f"Packing {file} for {section}.{key}")
    for section, key in (("log", "path"), ("clips", "folder")):
        if not (place := written.get(section, {}).get(key)):
            continue
        if not _is_board_path(place):
            document[section][key] = place = _in_state_folder(place)
            report(f"On the board, {section}.{key} is {place}")
        place = PurePosixPath(posixpath.normpath(place))
        folder = place if key == "folder" else place.parent
        if not folder.is_relative_to(_STATE_FOLDER) and getattr(getattr(settings, section), "enabled", True):
            if not str(folder).isprintable():
                raise TwinearError(f"{section}.{key} holds a line break or a control character", "Remove it")
            folders.append(str(folder))
    return BoardSettings({installer.SETTINGS: tomlkit.dumps(document).encode(), **files}, folders)


def _is_board_path(name: str) -> bool:
    """An absolute path that the service can reach means a place on the board. Any other is the desktop's."""
    path = PurePosixPath(posixpath.normpath(name))
    return path.is_absolute() and not any(map(path.is_relative_to, _OUT_OF_REACH))


def _in_state_folder(name: str) -> str:
    """A path below the settings file keeps its folders. Any other keeps only its last part."""
    path = Path(os.path.normpath(os.path.expanduser(name)))
    parts = path.parts[-1:] if path.anchor or ".." in path.parts else path.parts
    return str(_STATE_FOLDER.joinpath(*(part for part in parts if part != "..")))


def _read_certificate(path: Path, key: str) -> bytes:
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise TwinearError(
            f"{key} names {path}, which is {'not a certificate or key' if path.exists() else 'missing'}",
            "Correct it, or give the path that the file will have on the board, below /etc",
        )
    return path.read_bytes()
