"""The emulated side of benchmarks/arm.py. Both systems take the same audio live, and decide equally often."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import twinear
from twinear.audio.samples import MonoConverter
from twinear.model.interpreter import open_interpreter

CHUNKS_A_SECOND, WARM_UP_SECONDS = 10, 2
YAMNET_RATE, YAMNET_WINDOW = 16_000, 15_600


class Yamnet:
    """The bare interpreter on Google's file, whose graph holds its own front end."""

    def __init__(self, file: Path, sample_rate: int, hop_seconds: float) -> None:
        self._interpreter = open_interpreter(file.read_bytes())
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._convert, self._hop = MonoConverter(sample_rate, 1, YAMNET_RATE), round(hop_seconds * YAMNET_RATE)
        self._waiting = np.empty(0, np.float32)

    def feed(self, chunk: np.ndarray) -> None:
        self._waiting = np.concatenate([self._waiting, self._convert(chunk[:, None])])
        while len(self._waiting) >= YAMNET_WINDOW:
            self._interpreter.set_tensor(self._input, self._waiting[:YAMNET_WINDOW])
            self._interpreter.invoke()
            self._waiting = self._waiting[self._hop :]


def main(model: str, yamnet: Path, audio: np.ndarray, microphone_rate: int, seconds: int) -> None:
    classifier, names = twinear.load(model), []
    settings = classifier.manifest.front_end

    def count(name: str, work: Callable, pieces: Iterable, a_second: float) -> None:
        pieces, warm = list(pieces), round(WARM_UP_SECONDS * a_second)
        for piece in pieces[:warm]:
            work(piece)
        os.getppid()
        for piece in pieces[warm : warm + round(seconds * a_second)]:
            work(piece)
        os.getppid()
        names.append(name)

    def chunks(rate: int) -> list[np.ndarray]:
        convert = MonoConverter(microphone_rate, 1, rate)
        samples = np.concatenate([convert(audio[:, None]), convert.finish()])
        return np.split(samples, range(rate // CHUNKS_A_SECOND, len(samples), rate // CHUNKS_A_SECOND))

    rate, hop = settings.sample_rate, settings.window_hop_seconds
    count("twinear", classifier.stream(sample_rate=rate).feed, chunks(rate), CHUNKS_A_SECOND)
    cutter, state = classifier.networks.start()
    batches = [batch for chunk in chunks(rate) for batch in cutter.feed(chunk)]
    cutter, _ = classifier.networks.start()
    count("- features", lambda chunk: list(cutter.feed(chunk)), chunks(rate), CHUNKS_A_SECOND)
    count("- networks", lambda batch: classifier.networks(batch, state), batches, 1 / hop)
    count("YAMNet", Yamnet(yamnet, YAMNET_RATE, hop).feed, chunks(YAMNET_RATE), CHUNKS_A_SECOND)
    live = chunks(microphone_rate)
    count("twinear, from 48 kHz", classifier.stream(sample_rate=microphone_rate).feed, live, CHUNKS_A_SECOND)
    count("YAMNet, from 48 kHz", Yamnet(yamnet, microphone_rate, hop).feed, live, CHUNKS_A_SECOND)
    print(json.dumps(names))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), np.load(sys.argv[3]), int(sys.argv[4]), int(sys.argv[5]))
