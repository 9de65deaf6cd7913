from dataclasses import asdict

import click

from twinear.audio.samples import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from twinear.cli.options import json_option, model_option
from twinear.common.formatting import json_line
from twinear.diagnostics.bench import time_stream
from twinear.errors import printable
from twinear.model.interpreter import interpreter_package


@click.command()
@model_option
@json_option
@click.option("--seconds", type=click.IntRange(1), default=60, show_default=True, help="How much audio to classify.")
@click.option(
    "--rate",
    type=click.IntRange(MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
    default=48_000,
    show_default=True,
    help="The microphone's rate in Hz; resampling is included.",
)
@click.option("--threads", type=click.IntRange(1, 64), default=1, show_default=True, help="For the interpreter.")
def bench(model: str, as_json: bool, seconds: int, rate: int, threads: int) -> None:
    """Measure latency, CPU and memory of live classification on this machine, with generated audio."""
    timing = time_stream(model, seconds=seconds, sample_rate=rate, threads=threads)
    if as_json:
        setting = {"model": model, "interpreter": interpreter_package(), "threads": threads, "rate": rate}
        click.echo(json_line({**setting, **asdict(timing)}))
        return
    factor = timing.real_time_factor
    pace = f"{1 / factor:.1f} times faster than the audio" if factor < 1 else "too slow to keep up with live audio"
    rows = {
        "model": f"{printable(model)}, loaded in {timing.load_ms:.0f} ms by {interpreter_package()}",
        "audio": f"{timing.audio_seconds:.0f} s at {rate} Hz, {timing.decisions} decisions",
        "latency": f"{timing.latency_ms:.2f} ms a decision (median); "
        f"95% under {timing.latency_p95_ms:.2f} ms; longest {timing.latency_max_ms:.2f} ms",
        "real-time factor": f"{factor:.2g} ({pace})",
        "CPU": f"{timing.cpu_percent:.2f}% of one core",
        "peak memory": "not measured" if timing.peak_memory_mb is None else f"{timing.peak_memory_mb:.0f} MB",
    }
    for name, text in rows.items():
        click.echo(f"{name:18}{text}")
