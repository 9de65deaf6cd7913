"""Where the benchmarks find their data, and how they time and print."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from twinear_train.dataset import Clip, read_dataset

WORK = Path("build/benchmarks")
TWINEAR = str(Path(sys.executable).with_name("twinear"))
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


def run_measured(command: Sequence[object]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and the largest process's peak MB, by GNU time."""
    done = subprocess.run(
        ["/usr/bin/time", "-f", "%e %U %S %M", *map(str, command)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
    if done.returncode:
        raise click.ClickException(done.stderr)
    wall, user, system, kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return wall, user + system, kilobytes * 1024 / 1e6


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    click.echo(f"\n### {title}\n\n" + "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines))
