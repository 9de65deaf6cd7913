"""Which clips can be trained on or scored."""

import logging
from collections.abc import Sequence

from twinear.errors import AudioError, TwinearError, printable
from twinear.features.extraction import SILENCE_POWER
from twinear.learn.copies import group_copies
from twinear.learn.dataset import Clip
from twinear.model.manifest import UNKNOWN
from twinear_train.data.feature_cache import Cached, FeatureCache

log = logging.getLogger(__name__)


def usable_clips(cache: FeatureCache, clips: Sequence[Clip]) -> dict[Clip, Cached]:
    """The clips that can be read, with copies grouped, and their features. Logs each clip that is left out."""
    readable, files, faults = [], [], []
    for clip, cached in zip(clips, cache.clean(clips), strict=True):
        if isinstance(cached, AudioError):
            faults.append(cached.cause)
        elif cached.count and (
            (clip.label == UNKNOWN and not clip.is_span) or cache.loudest(cached).max() >= SILENCE_POWER
        ):
            readable.append(clip)
            files.append(cached)
        elif not (clip.label == UNKNOWN and clip.is_span):  # silence between marks would pass for a copy of any other
            faults.append(f"{clip.name}: it holds only silence")
    for fault in dict.fromkeys(faults):
        log.warning("Unreadable: %s", printable(fault))
    if not readable:
        raise TwinearError("None of the files can be used", "Mend the faults named above")
    if faults:
        kind = "clips" if any(clip.is_span for clip in clips) else "files"
        log.warning("Going on without those %d of %d %s", len(faults), len(clips), kind)
    kept = group_copies(readable, [each.digest for each in files], [each.fingerprint() for each in files])
    return {clip: files[index] for index, clip in kept.items()}
