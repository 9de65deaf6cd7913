"""The device's commands and the Python API, on a usual input and on ten times as much."""

import numpy as np
import soundfile

import twinear
from benchmarks.common import TWINEAR, cpu_seconds, print_table, run_measured
from benchmarks.scale.inputs import CLIP_SECONDS, MINUTE, labelled_clips, recording, scratch, street
from tests.edge.monitor.virtual_microphone import virtual_microphone
from twinear.history import database
from twinear.history.records import EventRecord, timestamp

_WITHOUT_INPUT = ("--help", "info", "verify", "bench", "devices", "doctor", "recipes")


def _event_log(path, count):
    with database.connect(path, create=True) as log, log:
        for number in range(count):
            event = EventRecord(str(number), "siren", timestamp(1.7e9 + 60 * number), 1, 3, 0.95, -30, -20, "quiet")
            database.store(log, event, None)
    return path


def _costs(times):
    def cost(*arguments, **options):
        return run_measured([TWINEAR, *arguments], **options)

    with scratch("commands") as folder:
        hours, log = recording(folder, 30 * times), _event_log(folder / "events.db", 20_000 * times)
        clips = labelled_clips(folder / "clips", 100 * times)
        with hours.open("rb") as pipe:
            listening = cost("listen", "--input", "-", "--log", folder / "live.db", stdin=pipe)
        return {
            ("classify --plot", "30 min"): cost("classify", "--plot", folder / "plot.png", hours),
            ("detect", "30 min"): cost("detect", hours),
            ("detect", "100 clips"): cost("detect", clips),
            ("detect --plot", "30 min"): cost("detect", "--plot", folder / "plot.png", hours),
            ("listen --input -", "30 min"): listening,
            ("thresholds", "100 clips, 30 min"): cost("thresholds", clips, "--background", hours),
            ("events --csv", "20,000 events"): cost("events", "--log", log, "--csv"),
            ("events --by-hour", "20,000 events"): cost("events", "--log", log, "--by-hour"),
        }


def every_command():
    _costs(1)  # compiles the modules
    usual, large = _costs(1), _costs(10)
    rows = [(f"`{name}`", size, cost, large[name, size]) for (name, size), cost in usual.items()]
    with virtual_microphone() as microphone:
        microphone.play_room_noise()
        for name in _WITHOUT_INPUT:
            cost = min(run_measured([TWINEAR, name], **microphone.environment) for _ in range(2))
            rows.append((f"`{name}`", "", cost, ""))
    with scratch("package") as folder:
        command = [TWINEAR, "package", "--board", "pi4", "--out", folder / "pi4.tar.gz"]
        rows.append(("`package`", "wheels downloaded before", min(run_measured(command) for _ in range(2)), ""))
    print_table("Commands", ("command", "input", "cost", "ten times the input"), rows)


def every_entry_point():
    classifier, rate = twinear.load(), 48_000

    def work(seconds):
        path = street(seconds, rate)
        floats, pcm = (soundfile.read(path, dtype=dtype)[0] for dtype in ("float64", "int16"))
        channels_first = np.ascontiguousarray(floats.T, np.float32)

        def streamed(frames):
            stream = classifier.stream(sample_rate=rate)
            return [stream.feed(pcm[start : start + frames]) for start in range(0, len(pcm), frames)]

        return {
            "`classify(path)`": lambda: classifier.classify(path),
            "`classify`, int16": lambda: classifier.classify(pcm, sample_rate=rate),
            "`classify`, float64": lambda: classifier.classify(floats, sample_rate=rate),
            "`classify`, channels first": lambda: classifier.classify(channels_first, sample_rate=rate),
            "`stream.feed`, 100 ms at a time": lambda: streamed(rate // 10),
            "`stream.feed`, 128 frames at a time": lambda: streamed(128),
            "`stream.feed`, all at once": lambda: streamed(len(pcm)),
        }

    spent = [cpu_seconds(work(seconds), rounds=3) for seconds in (CLIP_SECONDS, MINUTE, 10 * MINUTE)]
    rows = [(name, *(f"{1e3 * each[name]:.1f}" for each in spent)) for name in spent[0]]
    rows.append(("`twinear.load()`", f"{1e3 * cpu_seconds({'load': twinear.load})['load']:.1f}", "", ""))
    print_table("Python, ms of CPU for 48 kHz stereo", ("call", "4 s", "1 min", "10 min"), rows)
