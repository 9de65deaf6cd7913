"""The sounds that the general model is to know, as classes.toml lists them."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from twinear.common.schema import parse, read_toml
from twinear_train.pretrain.sources import SourceFile


@dataclass(frozen=True)
class SoundClass:
    audioset: tuple[str, ...] = ()
    esc: tuple[str, ...] = ()
    named: str | None = None
    kind: str | None = None
    source: str | None = None
    generated: str | None = None
    related: tuple[str, ...] = ()
    unsure_kinds: tuple[str, ...] = ()
    incidental: bool = False
    urgent: bool = False

    def is_named_by(self, file: SourceFile) -> bool:
        """By ESC-50's label or by the file's name, which is a weak hint: a tune may be called "Rain"."""
        if file.category:
            return file.category in self.esc
        named = self.named and file.kind not in ("music", "rooms") and re.search(self.named, file.path.name, re.I)
        return bool(named) or file.name.partition("/")[0] == self.source


@cache
def sound_classes() -> dict[str, SoundClass]:
    path = Path(__file__).with_name("classes.toml")
    return parse(dict[str, SoundClass], read_toml(path), path.name)
