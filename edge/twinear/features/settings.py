"""What a model needs to turn samples into features: settings, and matrices that the desktop designed."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from twinear.common.schema import Between
from twinear.errors import TwinearError

Group = Literal["log_mel", "mfcc", "delta", "delta2", "chroma", "contrast", "tonnetz"]
CHROMA_BINS, TONNETZ_AXES = 12, 6


@dataclass(frozen=True)
class FrontEndSettings:
    sample_rate: Annotated[int, Between(4000, 96000)]
    frame_samples: Annotated[int, Between(64, 8192)]
    hop_samples: Annotated[int, Between(32, 8192)]
    fft_size: Annotated[int, Between(64, 8192)]
    window_frames: Annotated[int, Between(9, 1024)]
    window_hop_frames: Annotated[int, Between(1, 1024)]
    power: Literal[1, 2]  # the filter banks read magnitudes (1) or their squares (2)
    log_scale: Annotated[float, Between(0.01, 100)]  # times the natural logarithm; 4.343 gives decibels
    log_floor: Annotated[float, Between(1e-20, 1)]
    # What each window is scaled to make 1: nothing, its loudest frame's A-weighted RMS, or its peak sample.
    level: Literal["absolute", "loudest_frame", "peak"] = "absolute"
    drop_frames_below_db: Annotated[float, Between(1, 200)] | None = None  # under the window's loudest
    # Set for causal networks, which take one hop at a time and carry their state from hop to hop. Each hop is then
    # scaled by the loudest frame of this many hops, ending with itself.
    level_hops: Annotated[int, Between(1, 64)] | None = None

    def __post_init__(self) -> None:
        if not self.hop_samples <= self.frame_samples <= self.fft_size:
            raise TwinearError("frames do not fit", "Keep hop_samples <= frame_samples <= fft_size")
        if not self.window_frames / 16 <= self.window_hop_frames <= self.window_frames:
            raise TwinearError("windows do not fit", "Keep window_hop_frames from 1/16 to all of window_frames")
        plain = (self.power, self.log_scale, self.level, self.drop_frames_below_db) == (1, 1, "loudest_frame", None)
        if self.causal and not (plain and self.window_frames % self.window_hop_frames == 0):
            raise TwinearError(
                "level_hops does not fit the other settings",
                "Use whole hops in a window, power and log_scale 1, level 'loudest_frame', and drop no frames",
            )

    @property
    def causal(self) -> bool:
        return self.level_hops is not None

    @property
    def hop_seconds(self) -> float:
        return self.hop_samples / self.sample_rate

    @property
    def window_samples(self) -> int:
        return self.samples_for(self.window_frames)

    @property
    def window_seconds(self) -> float:
        return self.window_samples / self.sample_rate

    @property
    def window_hop_seconds(self) -> float:
        return self.window_hop_frames * self.hop_seconds

    def samples_for(self, frames: int) -> int:
        return (frames - 1) * self.hop_samples + self.frame_samples

    def frames_in(self, samples: int) -> int:
        return max(0, (samples - self.frame_samples) // self.hop_samples + 1)


@dataclass(frozen=True, eq=False)
class FilterBanks:
    taper: np.ndarray  # (frame_samples,)
    a_weights: np.ndarray  # (bins,) from squared magnitudes to the A-weighted mean square
    mel: np.ndarray  # (bins, bands)
    dct: np.ndarray  # (bands, coefficients)
    delta: np.ndarray  # (window_frames, window_frames)
    delta2: np.ndarray  # (window_frames, window_frames)
    chroma: np.ndarray  # (bins, 12)
    tonnetz: np.ndarray  # (12, 6)
    contrast_starts: np.ndarray  # (octaves,) first bin of each band; the last band runs to the end
    contrast_counts: np.ndarray  # (octaves,) bins averaged for a band's peak, and for its valley


@dataclass(frozen=True, eq=False)
class FrontEnd:
    settings: FrontEndSettings
    banks: FilterBanks

    def __post_init__(self) -> None:
        banks, bins, frames = self.banks, self.settings.fft_size // 2 + 1, self.settings.window_frames
        bands, coefficients = banks.dct.shape
        shapes = {
            "taper": (self.settings.frame_samples,),
            "a_weights": (bins,),
            "mel": (bins, bands),
            "dct": (bands, coefficients),
            "delta": (frames, frames),
            "delta2": (frames, frames),
            "chroma": (bins, CHROMA_BINS),
            "tonnetz": (CHROMA_BINS, TONNETZ_AXES),
        }
        for name, shape in shapes.items():
            array = getattr(banks, name)
            if array.shape != shape or array.dtype != np.float32 or not np.isfinite(array).all():
                raise ValueError(f"the {name} matrix does not fit the front end")
        starts, counts = banks.contrast_starts, banks.contrast_counts
        usable = starts.dtype.kind == counts.dtype.kind == "i" and starts.shape == counts.shape == (len(starts),)
        if not (usable and starts[0] >= 0 and np.all((counts >= 1) & (counts <= np.diff([*starts, bins])))):
            raise ValueError("the contrast bands do not fit the front end")

    def width(self, group: Group) -> int:
        bands, coefficients = self.banks.dct.shape
        octaves = len(self.banks.contrast_starts)
        widths = {"log_mel": bands, "chroma": CHROMA_BINS, "contrast": octaves, "tonnetz": TONNETZ_AXES}
        return widths.get(group, int(coefficients))
