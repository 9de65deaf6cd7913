"""Fits each stream's temperature and discount, and the readiness to say `unknown`, on held-out recordings."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from twinear.model.manifest import StreamInfo
from twinear_train.fit.intervals import proportion
from twinear_train.fit.scoring import FUSED, WindowLogits, answer, best_class, log_loss

UNKNOWN_COST = 0.1  # the share of right answers that may become `unknown`
_TEMPERATURES = np.geomspace(0.25, 16, 25).round(3).tolist()
_DISCOUNTS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_OTHER_BIASES = np.arange(1, -1.51, -0.125)  # a larger one would overrule what the heads have learned
_MOST_LOGITS = 2_000_000  # of one stream; with hundreds of classes, a sample of the clips settles these few numbers
_PRIOR_CLIPS = 5  # a few clips that are all right must not make a stream certain of everything


def calibrate(
    held_out: WindowLogits, labels: np.ndarray, recordings: np.ndarray, streams: Sequence[StreamInfo]
) -> tuple[StreamInfo, ...]:
    """`labels` and `recordings` are for `held_out.clips`; the logits end with one for `other`."""
    if held_out.logits[:, 0].size > _MOST_LOGITS:
        kept = np.random.default_rng(0).random(len(labels)) < _MOST_LOGITS / held_out.logits[:, 0].size
        held_out, labels, recordings = held_out.of_clips(held_out.clips[kept]), labels[kept], recordings[kept]
    class_count, fitted = held_out.logits.shape[-1] - 1, list(streams)

    def fused(candidates: Sequence[StreamInfo]) -> np.ndarray:
        return held_out.scores(candidates, class_count)[FUSED]

    def cost(candidates: Sequence[StreamInfo]) -> float:
        strain = sum(np.log(stream.temperature) ** 2 + stream.discount for stream in candidates)
        return log_loss(fused(candidates), labels) + strain * _PRIOR_CLIPS / len(labels)

    def best_with(index: int, options: Iterable[StreamInfo]) -> list[StreamInfo]:
        return min(([*fitted[:index], option, *fitted[index + 1 :]] for option in options), key=cost)

    for index in [*range(len(fitted))][::-1] * 2:  # one stream at a time; two rounds settle it
        fitted = best_with(index, [replace(fitted[index], temperature=value) for value in _TEMPERATURES])
        fitted = best_with(index, [replace(fitted[index], discount=value) for value in _DISCOUNTS])

    for bias in _OTHER_BIASES:
        fitted = [replace(stream, other_bias=float(bias)) for stream in fitted]
        scores = fused(fitted)
        right = best_class(scores) == labels
        lost = proportion((answer(scores) != labels)[right], recordings[right], z=1)
        if lost is None or lost["value"] == 0 or lost["high"] <= UNKNOWN_COST:  # a standard error to spare
            break
    return tuple(fitted)
