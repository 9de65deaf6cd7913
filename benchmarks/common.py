"""Where the benchmarks find their data, and how they time and print."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import click
import numpy as np
from threadpoolctl import threadpool_limits

from twinear.audio.decoding import read_mono
from twinear.learn.dataset import Clip, read_dataset
from twinear_train.pretrain.sources import UNHEARD_BACKGROUNDS

WORK = Path("build/benchmarks")
TWINEAR = str(Path(sys.executable).with_name("twinear"))
RATE = 16_000  # of YAMNet and of the default recipe
URBAN_TEST_FOLDS = ("1", "2", "10")
UNHEARD_FOLD = {"urban": "10", "everyday": "5"}  # left out of each shipped model


def shared() -> Path:
    if "TWINEAR_SHARED" not in os.environ:
        raise click.ClickException("The benchmarks need real audio. Set TWINEAR_SHARED as docs/data.md describes.")
    return Path(os.environ["TWINEAR_SHARED"]).resolve()


def yamnet_file() -> Path:
    return shared() / "models/yamnet.tflite"


def urban_clips() -> list[Clip]:
    return read_dataset(shared() / "data/urbansound8k")


def esc_clips() -> list[Clip]:
    """With "001 - Dog bark" as dog_bark."""
    clips = read_dataset(shared() / "data/esc10")
    return [replace(clip, label=clip.label.split(" - ")[-1].lower().replace(" ", "_")) for clip in clips]


def ambient(*, heard: bool) -> dict[str, np.ndarray]:
    paths = sorted((shared() / "data/ambient").iterdir())
    return {path.stem: read_mono(path, RATE) for path in paths if (path.stem not in UNHEARD_BACKGROUNDS) == heard}


def cpu_seconds(contenders: Mapping[str, Callable[[], object]], rounds: int = 7) -> dict[str, float]:
    """The least CPU time of each, on one thread, taking turns so that drift hits all alike."""
    best = dict.fromkeys(contenders, float("inf"))
    with threadpool_limits(1):
        for _ in range(rounds + 1):
            for name, work in contenders.items():
                start = time.process_time()
                work()
                best[name] = min(best[name], time.process_time() - start)
    return best


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the largest process

    def __str__(self) -> str:
        wall, cpu = (f"{seconds:.{2 if seconds < 1 else 1 if seconds < 100 else 0}f}" for seconds in self[:2])
        return f"{wall} s ({cpu}), {self.megabytes:.0f} MB"


def compiled_environment() -> dict[str, str]:
    """pip compiles what it installs. A checkout compiled anew at each start would cost time and 8 MB."""
    return os.environ | {"PYTHONPYCACHEPREFIX": str(WORK.resolve() / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}


def run_measured(command: Sequence[object], *, stdin: IO[bytes] | None = None, **environment: object) -> Cost:
    began = time.perf_counter()  # GNU time rounds to 10 ms
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%U %S %M", *map(str, command)],
        stdin=stdin,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=compiled_environment() | {name: str(value) for name, value in environment.items()},
    )
    if done.returncode:
        raise click.ClickException(done.stderr)
    user, system, kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return Cost(time.perf_counter() - began, user + system, kilobytes * 1024 / 1e6)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    click.echo(f"\n### {title}\n\n" + "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines))
