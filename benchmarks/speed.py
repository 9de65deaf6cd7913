"""CPU time of the shipped model beside YAMNet, from samples to decisions."""

import click
import numpy as np

import twinear
from benchmarks.common import RATE, UNHEARD_FOLD, cpu_seconds, print_table, urban_clips
from benchmarks.peer import Peer
from twinear.audio.decoding import read_mono

CHUNK = RATE // 10


@click.command()
def speed() -> None:
    """CPU per second of audio beside YAMNet, on one thread, with two decisions a second."""
    tested = [clip for clip in urban_clips() if clip.fold == UNHEARD_FOLD["urban"]][::12]
    clips = [read_mono(clip.path, RATE) for clip in tested]
    classifier, peer = twinear.load(), Peer()
    peer.fit(peer.clip_embeddings(clips), [clip.label for clip in tested])  # only its cost matters here
    long = np.concatenate(clips)
    seconds = long[: 60 * RATE].reshape(-1, RATE)
    chunks = long[: 120 * RATE].reshape(-1, CHUNK)

    def whole(sounds):
        return {
            "twinear": lambda: [classifier.classify(sound, sample_rate=RATE) for sound in sounds],
            "peer": lambda: [peer.classify(sound) for sound in sounds],
        }

    stream = classifier.stream(sample_rate=RATE)
    live = {"twinear": lambda: list(map(stream.feed, chunks)), "peer": lambda: list(map(peer.feed, chunks))}
    cases = {
        f"one recording of {len(long) / RATE:.0f} s": (whole([long]), len(long)),
        f"{len(clips)} clips of up to 4 s": (whole(clips), len(long)),
        "clips of 1 s": (whole(seconds), seconds.size),
        "live, in 100 ms chunks": (live, chunks.size),
    }
    rows = []
    for name, (contenders, samples) in cases.items():
        ours, theirs = (1e3 * spent * RATE / samples for spent in cpu_seconds(contenders).values())
        rows.append((name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x"))
    print_table("Milliseconds of CPU per second of audio", ("audio", "twinear", "YAMNet", "less CPU"), rows)
