"""The path that files, arrays and live audio share: samples, windows, logits, belief."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Lock

import numpy as np
import numpy.typing as npt

from twinear.audio.samples import (
    BLOCK_SAMPLES,
    MonoConverter,
    as_samples,
    channels_last,
    check_format,
    make_finite,
    to_float,
)
from twinear.errors import AudioError, ModelError
from twinear.features.extraction import Features, Windows
from twinear.features.windowing import Windower
from twinear.model.file import Model
from twinear.model.fusion import ClipTally, Evidence, Fuser
from twinear.model.interpreter import Network
from twinear.results import Decision, Result, result_fields

_BATCH_SAMPLES = 1 << 17  # at the model's rate; a short clip goes through as one batch


class Classifier:
    """Get one from `twinear.load`. Threads may share it, and take turns in the interpreters."""

    def __init__(self, model: Model, threads: int = 1) -> None:
        self.manifest = manifest = model.manifest
        self.classes = manifest.classes
        self.features = Features(model.front_end, manifest.groups)
        self.networks = [
            Network(model.networks[stream.name], stream.inputs, model.front_end, model.normalisation, threads)
            for stream in manifest.streams
        ]
        if any(network.output_width != manifest.logit_count for network in self.networks):
            raise ModelError("a network does not fit the model's classes", "Convert the run again")
        self._fuse = Fuser(manifest.streams, len(self.classes))
        self._interpreting = Lock()

    def classify(self, audio: str | os.PathLike[str] | npt.ArrayLike, *, sample_rate: float | None = None) -> Result:
        """One answer for a file, or for samples: mono, (frames, channels) or (channels, frames)."""
        return self.pool(self.score_windows(audio, sample_rate=sample_rate))

    def stream(self, *, sample_rate: float, channels: int | None = None) -> "Stream":
        return Stream(self, sample_rate, channels)

    def score_windows(
        self, audio: str | os.PathLike[str] | npt.ArrayLike, *, sample_rate: float | None = None
    ) -> Iterator[Evidence]:
        """The evidence of every window of a file or an array, in batches."""
        if isinstance(audio, str | os.PathLike):
            if sample_rate is not None:
                raise AudioError("A file states its own sample rate", "Leave out sample_rate")
            from twinear.audio.decoding import open_audio  # the monitor reads no files, and saves libsndfile's memory

            with open_audio(Path(audio)) as recording:
                yield from self._through(recording.blocks, recording.sample_rate, recording.channels)
            return
        if sample_rate is None:
            raise AudioError("Samples need their rate", "Pass sample_rate in Hz")
        samples = as_samples(audio)
        if samples.size == 0:
            raise AudioError("There are no samples", "Pass some audio")
        samples = channels_last(samples, None)
        blocks = map(_clean_copy, _in_blocks(samples))
        yield from self._through(blocks, sample_rate, samples.shape[1])

    def _through(self, blocks: Iterator[np.ndarray], sample_rate: float, channels: int) -> Iterator[Evidence]:
        convert = MonoConverter(sample_rate, channels, self.manifest.front_end.sample_rate)
        windower = Windower(self.features)
        waiting: list[np.ndarray] = []
        for block in blocks:
            if sum(map(len, waiting)) >= _BATCH_SAMPLES:
                yield from map(self.infer, windower.feed(np.concatenate(waiting)))
                waiting.clear()
            waiting.append(convert(block))
        yield from map(self.infer, windower.finish(np.concatenate([*waiting, convert.finish()])))

    def infer(self, windows: Windows) -> Evidence:
        logits = np.empty((len(windows), len(self.networks), self.manifest.logit_count), np.float32)
        with self._interpreting:
            for index, network in enumerate(self.networks):
                logits[:, index] = network(windows)
        return self._fuse(windows.first_frames, windows.frame_power, logits)

    def pool(self, evidence: Iterable[Evidence]) -> Result:
        tally = ClipTally()
        for batch in evidence:
            tally.add(batch)
        belief = tally.belief()
        fields = result_fields(self.classes, belief.masses.tolist(), float(belief.ignorance), float(belief.conflict))
        return Result(**fields)

    def decisions(self, evidence: Evidence) -> list[Decision]:
        settings, belief = self.manifest.front_end, evidence.belief
        starts = [frame * settings.hop_samples / settings.sample_rate for frame in evidence.first_frames.tolist()]
        beliefs = zip(belief.masses.tolist(), belief.ignorance.tolist(), belief.conflict.tolist(), strict=True)
        return [
            Decision(
                **result_fields(self.classes, *window),
                start=start,
                end=start + settings.window_seconds,
                frame_power=power,
            )
            for start, power, window in zip(starts, evidence.frame_power, beliefs, strict=True)
        ]


class Stream:
    """Live audio in chunks of any size. The decisions do not depend on where the chunks are cut."""

    def __init__(self, classifier: Classifier, sample_rate: float, channels: int | None) -> None:
        check_format(sample_rate, 1 if channels is None else channels)
        self._classifier, self._sample_rate, self._channels = classifier, sample_rate, channels
        self._restart()

    def _restart(self) -> None:
        self._windower = Windower(self._classifier.features)
        self._convert: MonoConverter | None = None
        self._waiting: list[np.ndarray] = []
        self._frames_wanted = 0.0

    def feed(self, samples: npt.ArrayLike) -> list[Decision]:
        """The decisions that these samples complete."""
        array = as_samples(samples)
        if array.size == 0:
            return []
        array = channels_last(array, self._channels)
        self._channels = array.shape[1]
        if array.size > BLOCK_SAMPLES:
            return [decision for block in _in_blocks(array) for decision in self.feed(block)]
        self._waiting.append(to_float(array))
        self._frames_wanted -= len(array)
        if self._frames_wanted > 0:  # most chunks stop here, having cost one copy
            return []
        decisions = self._decide(self._windower.feed(self._take_waiting(last=False)))
        model_rate = self._classifier.manifest.front_end.sample_rate
        held_back = self._convert.delay if self._convert else 0
        self._frames_wanted = (self._windower.samples_wanted - held_back) * self._sample_rate / model_rate
        return decisions

    def finish(self) -> list[Decision]:
        """The decisions for the end of the audio. The stream then starts again from time 0."""
        heard_any = self._waiting or self._convert
        decisions = self._decide(self._windower.finish(self._take_waiting(last=True))) if heard_any else []
        self._restart()
        return decisions

    def _take_waiting(self, *, last: bool) -> np.ndarray:
        channels = self._channels or 1
        if self._convert is None:
            model_rate = self._classifier.manifest.front_end.sample_rate
            self._convert = MonoConverter(self._sample_rate, channels, model_rate)
        block = np.concatenate(self._waiting) if self._waiting else np.empty((0, channels), np.float32)
        self._waiting.clear()
        make_finite(block)
        mono = self._convert(block)
        return np.concatenate([mono, self._convert.finish()]) if last else mono

    def _decide(self, batches: Iterable[Windows]) -> list[Decision]:
        classifier = self._classifier
        return [decision for windows in batches for decision in classifier.decisions(classifier.infer(windows))]


def _in_blocks(samples: np.ndarray) -> Iterator[np.ndarray]:
    step = BLOCK_SAMPLES // samples.shape[1]
    return (samples[start : start + step] for start in range(0, len(samples), step))


def _clean_copy(samples: np.ndarray) -> np.ndarray:
    block = to_float(samples)
    make_finite(block)
    return block
