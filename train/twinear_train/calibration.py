"""Fits each stream's temperature and discount, and the readiness to say `unknown`, on held-out recordings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from twinear.manifest import StreamInfo
from twinear_train.scoring import FUSED, WindowLogits, answer, best_class, log_loss

UNKNOWN_COST = 0.07  # share of the right answers that may become `unknown`
_TEMPERATURES = np.geomspace(0.25, 4, 17)
_DISCOUNTS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9)
_OTHER_BIASES = np.arange(2, -3.01, -0.1)
_PRIOR_CLIPS = 5  # a few clips that are all right must not make a stream certain of everything


def calibrate(held_out: WindowLogits, labels: np.ndarray, streams: Sequence[StreamInfo]) -> tuple[StreamInfo, ...]:
    """`labels` is for `held_out.clips`; the logits end with one for `other`."""
    class_count, fitted = held_out.logits.shape[-1] - 1, list(streams)
    prior = _PRIOR_CLIPS / len(labels)

    for index, stream in enumerate(streams):
        alone = replace(held_out, logits=held_out.logits[:, [index]])
        options = [replace(stream, temperature=float(value)) for value in _TEMPERATURES]
        losses = [log_loss(alone.scores([option], class_count)[stream.name], labels) for option in options]
        fitted[index] = options[np.argmin(losses + prior * np.log(_TEMPERATURES) ** 2)]

    def fused(candidates: Sequence[StreamInfo]) -> np.ndarray:
        return held_out.scores(candidates, class_count)[FUSED]

    for index in [*range(len(fitted))][::-1] * 2:  # one stream at a time; two rounds settle it
        trials = [[*fitted[:index], replace(fitted[index], discount=d), *fitted[index + 1 :]] for d in _DISCOUNTS]
        fitted = min(trials, key=lambda trial: log_loss(fused(trial), labels))

    for bias in _OTHER_BIASES:
        fitted = [replace(stream, other_bias=round(float(bias), 2)) for stream in fitted]
        scores = fused(fitted)
        right = best_class(scores) == labels
        if np.sum(right & (answer(scores) != labels)) <= UNKNOWN_COST * right.sum():
            break
    return tuple(fitted)
