"""From arrays as people have them to mono float32 at the model's rate."""

import numbers

import numpy as np
import numpy.typing as npt

from twinear.audio.resampler import open_resampler
from twinear.errors import AudioError

MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1000, 384_000
MAX_CHANNELS = 32
BLOCK_SAMPLES = 1 << 17  # larger blocks leave the cache, and come from the system page by page
_LOUDEST = 1e6  # far over full scale, yet its square fits float32
_PROBE_STEP = 64  # polarity is judged on one sample in this many
_OPPOSED = 0.7  # a correlation below minus this means that a channel is wired in opposite phase


def check_format(sample_rate: float, channels: int = 1) -> None:
    if not (isinstance(sample_rate, numbers.Real) and MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE):
        raise AudioError(
            f"a sample rate of {sample_rate!r} is not supported",
            f"Give the rate in Hz, from {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE}",
        )
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"{channels} channels are not supported", f"Use 1 to {MAX_CHANNELS}")


def to_float(samples: npt.ArrayLike) -> np.ndarray:
    """A float32 copy with full scale at 1. Integers are read as PCM of their own width."""
    array = np.asarray(samples)
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "f":
        return array.astype(np.float32)
    if kind == "i" and size <= 4:
        floats = array.astype(np.float32)
        floats *= 2.0 ** (1 - 8 * size)
        return floats
    if kind == "u" and size == 1:
        return (array.astype(np.float32) - 128) / 128
    raise AudioError(
        f"samples of type {array.dtype} have no agreed full scale",
        "Pass floats from -1 to 1, or int16, int32 or uint8 PCM",
    )


def channels_last(array: np.ndarray, channels: int | None) -> np.ndarray:
    """(frames, channels) from mono or from either order of axes. `channels` is their number, if known."""
    if array.ndim == 1 and channels in (None, 1):
        return array[:, None]
    if array.ndim == 2 and array.shape[1] == channels:
        return array
    if array.ndim == 2:
        fits = [size == channels if channels else 1 <= size <= MAX_CHANNELS for size in array.shape]
        if channels is None and all(fits):
            fits = [size == 1 for size in array.shape]
        if any(fits):
            return array if fits[1] else array.T
    raise AudioError(
        f"cannot tell frames from channels in an array of shape {array.shape}",
        f"Pass (frames, {channels})"
        if channels
        else f"Pass (frames,), or up to {MAX_CHANNELS} channels of more frames",
    )


def make_finite(block: np.ndarray) -> bool:
    """Zeroes NaN and absurd samples in place, and says whether there were any."""
    if block.size == 0 or (block.max() < _LOUDEST and block.min() > -_LOUDEST):
        return False
    block[~(np.abs(block) < _LOUDEST)] = 0
    return True


class Downmixer:
    """Averages channels, first turning over any that has so far been the negative of the loudest."""

    def __init__(self, channels: int) -> None:
        self._frames_seen = 0
        self._products = np.zeros((channels, channels))  # summed over all probes so far

    def __call__(self, block: np.ndarray) -> np.ndarray:
        frames, channels = block.shape
        if channels == 1:
            return block[:, 0]
        first_probe = -self._frames_seen % _PROBE_STEP
        self._frames_seen += frames
        mono, opposed = _mean_of_columns(block), self._opposed(block[first_probe::_PROBE_STEP])
        if opposed is not None:
            # Row 0 is in force up to the first probe.
            rows = np.flatnonzero(opposed.any(axis=1)).max(initial=0) + 1
            signs = np.where(opposed[:rows], np.float32(-1), np.float32(1)).repeat(_PROBE_STEP, axis=0)
            signs = signs[_PROBE_STEP - first_probe :][:frames]
            mono[: len(signs)] = _mean_of_columns(block[: len(signs)] * signs)
        return mono

    def _opposed(self, probes: np.ndarray) -> np.ndarray | None:
        """(rows, channels): the verdict before these probes, then after each, while any channel may be."""
        columns = probes.T.astype(np.float64, order="C")
        products = np.concatenate([self._products[..., None], columns[:, None] * columns], axis=-1).cumsum(axis=-1)
        self._products = products[..., -1].copy()
        if products.min() >= 0:
            return None
        # Only up to the last negative product, which in most recordings comes within a moment of the start.
        products = products[..., : np.flatnonzero(products.min(axis=(0, 1)) < 0)[-1] + 1]
        energy = products.diagonal()
        steps, loudest = np.arange(len(energy)), energy.argmax(axis=1)
        return products[loudest, :, steps] < -_OPPOSED * np.sqrt(energy * energy[steps, loudest, None])


def _mean_of_columns(block: np.ndarray) -> np.ndarray:
    mono = block[:, 0] + block[:, 1]  # mean(axis=1) is thirty times slower
    for channel in range(2, block.shape[1]):
        mono += block[:, channel]
    mono *= np.float32(1 / block.shape[1])
    return mono


class MonoConverter:
    """Blocks of (frames, channels) in, mono at `target_rate` out; the same for any block sizes."""

    def __init__(self, sample_rate: float, channels: int, target_rate: int) -> None:
        check_format(sample_rate, channels)
        self._downmix = Downmixer(channels)
        self._resampler = None if sample_rate == target_rate else open_resampler(sample_rate, target_rate)

    @property
    def delay(self) -> float:
        """Output samples that the resampler still holds."""
        return 0 if self._resampler is None else self._resampler.delay()

    def __call__(self, block: np.ndarray) -> np.ndarray:
        mono = self._downmix(block)
        return mono if self._resampler is None else self._resampler.resample_chunk(mono)

    def finish(self) -> np.ndarray:
        """What the resampler still holds."""
        nothing = np.empty(0, np.float32)
        return nothing if self._resampler is None else self._resampler.resample_chunk(nothing, last=True)
