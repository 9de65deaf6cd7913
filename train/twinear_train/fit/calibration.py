"""Fits each stream's temperature and discount, and the bias towards `unknown`, on held-out recordings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from twinear.model.fusion import Fusion, answers
from twinear.model.manifest import StreamInfo
from twinear_train.fit.intervals import proportion
from twinear_train.fit.scoring import WindowLogits, best_class, log_loss

UNKNOWN_COST = 0.1  # the share of right answers that may become `unknown`
_TEMPERATURES = np.geomspace(0.25, 16, 25).round(3).tolist()
_DISCOUNTS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_OTHER_BIASES = np.arange(1, -1.51, -0.125)  # a larger one would overrule what the heads have learned
_MOST_LOGITS = 2_000_000  # of one stream; beyond this, a sample of the clips is used
_PRIOR_CLIPS = 5  # weight of the pull towards no change, so that a few correct clips cannot make a stream certain


def calibrate(
    held_out: WindowLogits, labels: np.ndarray, recordings: np.ndarray, streams: Sequence[StreamInfo], class_count: int
) -> tuple[StreamInfo, ...]:
    """`labels` and `recordings` are for `held_out.clips`."""
    if held_out.logits[:, 0].size > _MOST_LOGITS:
        kept = np.random.default_rng(0).random(len(labels)) < _MOST_LOGITS / held_out.logits[:, 0].size
        held_out, labels, recordings = held_out.of_clips(held_out.clips[kept]), labels[kept], recordings[kept]
    fitted = list(streams)

    def fused(candidates: Sequence[StreamInfo]) -> np.ndarray:
        return held_out.fused(Fusion(candidates, class_count))

    def cost(candidates: Sequence[StreamInfo]) -> float:
        penalty = sum(np.log(stream.temperature) ** 2 + stream.discount for stream in candidates)
        return log_loss(fused(candidates), labels) + penalty * _PRIOR_CLIPS / len(labels)

    def best_with(index: int, options: Iterable[StreamInfo]) -> list[StreamInfo]:
        return min(([*fitted[:index], option, *fitted[index + 1 :]] for option in options), key=cost)

    for index in [*range(len(fitted))][::-1] * 2:  # one stream at a time; two rounds settle it
        fitted = best_with(index, [replace(fitted[index], temperature=value) for value in _TEMPERATURES])
        fitted = best_with(index, [replace(fitted[index], discount=value) for value in _DISCOUNTS])

    if held_out.logits.shape[-1] == class_count:  # there is no logit for `other` to bias
        return tuple(fitted)
    # The largest bias at which at most UNKNOWN_COST of correct answers become `unknown`, by one standard error.
    for bias in _OTHER_BIASES:
        fitted = [replace(stream, other_bias=float(bias)) for stream in fitted]
        scores = fused(fitted)
        right = best_class(scores) == labels
        lost = proportion((answers(scores) != labels)[right], recordings[right], z=1)
        if lost is None or lost.value == 0 or lost.high <= UNKNOWN_COST:
            break
    return tuple(fitted)
