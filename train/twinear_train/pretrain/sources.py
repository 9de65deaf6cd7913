"""The open recordings that the backbones learn from, as sources.toml lists them, and those that are set aside."""

import csv
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from twinear.common.schema import parse, read_toml
from twinear.errors import TwinearError

Split = Literal["training", "validation", "test"]
MANIFEST = Path(__file__).with_name("sources.toml")
UNHEARD_BACKGROUNDS = ("coffee-shop", "summer-night", "boat", "wind", "running_tap")
# The test share is where false alarms are counted, so it is made of what a monitor hears all day.
_TEST_SHARES = {"ambience": 0.2, "speech": 0.08, "music": 0.06, "home": 0.08, "effects": 0.04}
_VALIDATION_SHARE = 0.06


@dataclass(frozen=True)
class Source:
    """A GitHub repository at a commit, or a Debian package."""

    licence: str
    licence_file: str
    credit: str
    paths: dict[str, tuple[str, ...]]  # patterns by kind of sound; a file takes the first kind that matches
    exclude: tuple[str, ...] = ()
    repository: str = ""
    commit: str = ""
    package: str = ""
    version: str = ""

    @property
    def folder(self) -> str:
        return self.repository.replace("/", "+") or f"debian+{self.package}"

    def kind_of(self, path: str) -> str | None:
        if any(fnmatchcase(path, pattern) for pattern in self.exclude):
            return None
        return next((kind for kind, patterns in self.paths.items() for p in patterns if fnmatchcase(path, p)), None)


@dataclass(frozen=True)
class Manifest:
    source: tuple[Source, ...]
    copies_of_test_audio: tuple[str, ...] = ()  # families


@dataclass(frozen=True)
class SourceFile:
    path: Path
    name: str  # its source's folder, then its path there
    kind: str
    family: str  # numbered variants of one sound, which stay on one side of the split
    split: Split
    category: str = ""  # ESC-50's label


def read_manifest() -> Manifest:
    return parse(Manifest, read_toml(MANIFEST), MANIFEST.name)


def source_files(data: Path, sources: Path) -> list[SourceFile]:
    """`data` holds esc50/ and ambient/, and `sources` a folder for each source of the manifest."""
    manifest = read_manifest()
    needed = [data / "esc50", data / "ambient", *(sources / source.folder for source in manifest.source)]
    if missing := [folder for folder in needed if not folder.is_dir()]:
        raise TwinearError(
            f"Pretraining lacks {len(missing)} of its {len(needed)} folders, first {missing[0]}",
            "Lay them out as docs/backbones.md describes",
        )
    files = [*_esc_files(data), *_ambient_files(data)]
    files = [file for file in files if file.family not in manifest.copies_of_test_audio]
    return files + [file for source in manifest.source for file in _listed_files(source, sources)]


def _esc_files(data: Path) -> Iterator[SourceFile]:
    with (data / "esc50/meta/esc50.csv").open(newline="", encoding="utf-8") as table:
        for row in csv.DictReader(table):
            if row["fold"] != "5":
                name = f"esc50/audio/{row['filename']}"
                split: Split = "training" if row["pretrain"] == "True" else "validation"
                yield SourceFile(data / name, name, "esc", f"esc50/{row['src_file']}", split, row["category"])


def _ambient_files(data: Path) -> Iterator[SourceFile]:
    for path in sorted((data / "ambient").iterdir()):
        name = f"ambient/{path.name}"
        yield SourceFile(path, name, "ambience", name, "test" if path.stem in UNHEARD_BACKGROUNDS else "training")


def _listed_files(source: Source, sources: Path) -> Iterator[SourceFile]:
    root = sources / source.folder
    for path in sorted(root.rglob("*")):
        inside = path.relative_to(root).as_posix()
        if path.is_file() and (kind := source.kind_of(inside)):
            family = f"{source.folder}/" + re.sub(r"[\d_ .-]*\.\w+$", "", inside)
            yield SourceFile(path, f"{source.folder}/{inside}", kind, family, _split(family, kind))


def _split(family: str, kind: str) -> Split:
    """By a hash, so that adding a source moves no other file."""
    place = zlib.crc32(family.encode()) / 2**32
    if place < _TEST_SHARES.get(kind, 0):
        return "test"
    return "validation" if place > 1 - _VALIDATION_SHARE else "training"
