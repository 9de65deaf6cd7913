"""The real `twinear listen` with every output on, measured from outside through /proc."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.common import RATE, TWINEAR, WORK, compiled_environment, print_table
from tests.edge.monitor.rig import Broker, pcm, wait_for
from tests.edge.monitor.virtual_microphone import virtual_microphone

_LIVE_SECONDS, _IDLE_SECONDS = 25, 300


@contextmanager
def _listening(model: str, *arguments: str, env=(), **options) -> Iterator[tuple[subprocess.Popen, Path, Broker]]:
    with tempfile.TemporaryDirectory() as name, closing(Broker(Path(name, "broker"))) as broker:
        broker.start()
        config, output = Path(name, "monitor.toml"), Path(name, "output.json")
        config.write_text(f'{broker.settings}[log]\npath = "events.db"\n[clips]\nfolder = "clips"\nmax_mb = 20\n')
        command = [TWINEAR, "listen", "--model", model, "--config", config, "--json", "--status", *arguments]
        env = compiled_environment() | dict(env)
        subprocess.run(
            [*command, "--input", "-", "--rate", "48000"],
            input=bytes(999_999),
            env=env,
            capture_output=True,
            check=True,
        )
        with output.open("w") as file, subprocess.Popen(command, stdout=file, env=env, **options) as process:
            try:
                yield process, output, broker
            finally:
                process.terminate()


def _megabytes(pid: int, field: str) -> float:
    text = Path(f"/proc/{pid}/status").read_text() + Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(rf"^{field}:\s*(\d+)", text, re.MULTILINE)[1]) * 1024 / 1e6


def _cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def _bytes_written(pid: int) -> int:
    return int(re.search(r"^write_bytes: (\d+)", Path(f"/proc/{pid}/io").read_text(), re.MULTILINE)[1])


def _child_of(pid: int) -> int:
    return int(subprocess.check_output(["ps", "-o", "pid=", "--ppid", str(pid)]))


def _records(output: Path, kind: str) -> list[dict]:
    return [record for record in map(json.loads, output.read_text().splitlines()) if record["type"] == kind]


def memory(model: str, scene: np.ndarray) -> None:
    with virtual_microphone() as microphone:
        microphone.allow_48k_stereo_only()
        with _listening(model, env=microphone.environment) as (process, output, broker):
            microphone.play(scene, RATE)
            wait_for(lambda: '"listening"' in output.read_text())
            child = _child_of(process.pid)
            before = {pid: _cpu_seconds(pid) for pid in (process.pid, child)}
            time.sleep(_LIVE_SECONDS)
            rows = [
                (
                    name,
                    _megabytes(pid, "VmHWM"),
                    _megabytes(pid, "RssAnon"),
                    100 * (_cpu_seconds(pid) - before[pid]) / _LIVE_SECONDS,
                )
                for name, pid in (("monitor", process.pid), ("PortAudio's process", child))
            ]
            together = _resident_together(process.pid, child)
            clips = len(list(output.with_name("clips").glob("*.wav")))
            title = (
                f"A 48 kHz stereo microphone for {_LIVE_SECONDS} s: {len(broker.events())} events sent, {clips} clips"
            )
    rows.append(("both, shared pages once", together, rows[0][2] + rows[1][2], rows[0][3] + rows[1][3]))
    cells = [(name, f"{resident:.1f}", f"{own:.1f}", f"{cpu:.2f}") for name, resident, own, cpu in rows]
    print_table(title, ["process", "resident MB", "of it not from files", "% of a core"], cells)


def _resident_together(*pids: int) -> float:
    """A mapping of a file that both have, such as Python itself, counts as the larger of the two.

    PSS would flatter: it shares those pages out to this benchmark's own process too.
    """
    resident: dict[object, int] = {}
    mapping = r"^\S+ (\S+) (\S+) \S+ (\d+) .*\n(?:\w+:.*\n)*?Rss: +(\d+).*\n(?:\w+:.*\n)*?Anonymous: +(\d+)"
    anonymous = 0
    for pid in pids:
        for *key, total, own in re.findall(mapping, Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE):
            resident[tuple(key)] = max(resident.get(tuple(key), 0), int(total) - int(own))
            anonymous += int(own)
    return (sum(resident.values()) + anonymous) * 1024 / 1e6


def idle(model: str) -> None:
    """Default settings, and a room where nothing happens."""
    hiss = np.random.default_rng(0).normal(0, 0.001, (_IDLE_SECONDS + 30) * RATE)
    with virtual_microphone() as microphone, tempfile.TemporaryDirectory(dir=WORK) as name:
        microphone.allow_48k_stereo_only()
        microphone.play(hiss, RATE)
        log, env = Path(name, "events.db"), compiled_environment() | dict(microphone.environment)
        command = [TWINEAR, "listen", "--model", model, "--log", log]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env) as process:
            try:
                process.stderr.readline()  # "Listening to"
                pids = process.pid, _child_of(process.pid)
                before = np.array([(_cpu_seconds(pid), _bytes_written(pid)) for pid in pids])
                time.sleep(_IDLE_SECONDS)
                cpu, written = (np.array([(_cpu_seconds(pid), _bytes_written(pid)) for pid in pids]) - before).T
                written_before_stop, megabytes = _bytes_written(process.pid), _resident_together(*pids)
                process.terminate()
                os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # /proc stays readable until it is reaped
                at_stop = _bytes_written(process.pid) - written_before_stop
            finally:
                process.terminate()
            events = len(process.stdout.readlines())
    shares = (f"{100 * seconds / _IDLE_SECONDS:.2f}" for seconds in cpu)
    header = ["monitor, % of a core", "PortAudio's process", "MB, both", "events", "kB written", "kB on stopping"]
    row = (*shares, f"{megabytes:.0f}", events, f"{written.sum() / 1e3:.0f}", f"{at_stop / 1e3:.0f}")
    print_table(f"{_IDLE_SECONDS} s of faint hiss from a 48 kHz stereo microphone", header, [row])


def day(model: str, scene: np.ndarray, hours: float) -> None:
    """The same five minutes again and again, so each round must give the first's events at the same offsets."""
    rate, period = 22_050, 300  # a rate that needs resampling by an awkward ratio
    sound = np.interp(np.arange(len(scene) * rate // RATE) * RATE / rate, np.arange(len(scene)), scene)
    content = pcm(np.concatenate([sound, np.random.default_rng(0).normal(0, 0.001, period * rate - len(sound))]))
    rounds, resident = round(hours * 3600 / period), []
    with _listening(model, "--input", "-", "--rate", str(rate), stdin=subprocess.PIPE) as (process, output, broker):
        began = time.monotonic()
        for _ in range(rounds):
            process.stdin.write(content)
            resident.append(_megabytes(process.pid, "VmRSS"))
        peak = _megabytes(process.pid, "VmHWM")
        process.stdin.close()
        process.wait()
        elapsed, events = time.monotonic() - began, _records(output, "event")
        wait_for(lambda: len(broker.events()) == len(events))
        logged = subprocess.check_output([TWINEAR, "events", "--json", "--log", output.with_name("events.db")])
        minutes = len(_records(output, "level"))

    def offsets(round_: int) -> list[float]:
        return sorted(event["start"] - round_ * period for event in events if event["start"] // period == round_)

    drift = max(abs(last - first) for first, last in zip(offsets(1), offsets(rounds - 1), strict=True))
    header = ["took", "MB after 1/24", "MB at the end", "peak MB", "events: printed, logged, sent", "levels", "drift"]
    megabytes = (f"{each:.1f}" for each in (resident[rounds // 24], resident[-1], peak))
    counts = f"{len(events)}, {len(logged.splitlines())}, {len(broker.events())}"
    row = (f"{elapsed:.0f} s", *megabytes, counts, minutes, f"{drift * 1e3:.0f} ms")
    print_table(f"{hours:g} h at {rate} Hz through standard input", header, [row])
