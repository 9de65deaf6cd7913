"""Which labels are probably wrong, going by the scores of a model that has not heard the clips."""

import numpy as np


def doubts(scores: np.ndarray, labelled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each clip, the best rival to its labels, and by how much the rival's score beats theirs (-1 to 1).

    Both arrays are (clips, classes + 1), with `other` last, and `labelled` is true for each label of a clip.
    `other` is a rival only if no class is, since a faint or unusual sound earns it with the right label.
    """
    rivals = np.where(labelled, -1, scores)
    rivals[(rivals[:, :-1] >= 0).any(axis=1), -1] = -1
    return rivals.argmax(axis=1), rivals.max(axis=1) - np.where(labelled, scores, 0).max(axis=1)
