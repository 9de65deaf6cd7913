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
    readable, files = [], []
    for clip, cached in zip(clips, cache.clean([clip.path for clip in clips]), strict=True):
        if isinstance(cached, AudioError):
            log.warning("Unreadable: %s", printable(cached.cause))
        elif cached.count == 0 or (clip.label != UNKNOWN and cache.loudest(cached).max() < SILENCE_POWER):
            log.warning("Unreadable: %s: it holds only silence", printable(clip.file))
        else:
            readable.append(clip)
            files.append(cached)
    if not readable:
        raise TwinearError("None of the files can be used", "Mend the faults named above")
    if len(readable) < len(clips):
        log.warning("Going on without those %d of %d files", len(clips) - len(readable), len(clips))
    kept = group_copies(readable, [each.digest for each in files], [each.fingerprint() for each in files])
    return {clip: files[index] for index, clip in kept.items()}
