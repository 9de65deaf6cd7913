"""Sound classification with two small networks and Dempster-Shafer fusion.

result = twinear.load("urban").classify("street.wav")
"""

import os
from typing import TYPE_CHECKING

from twinear.errors import AudioError, ModelError, TwinearError

if TYPE_CHECKING:
    from twinear.classifier import Classifier

__all__ = ["AudioError", "ModelError", "TwinearError", "load"]


def load(model: str | os.PathLike[str] | None = None, *, threads: int = 1) -> "Classifier":
    """A classifier from a .twinear file or a shipped model's name; by default `urban`."""
    # Imported here so that the command line can limit numpy's threads before numpy loads.
    from twinear.classifier import Classifier
    from twinear.model.file import DEFAULT_MODEL, read_model

    return Classifier(read_model(DEFAULT_MODEL if model is None else model), threads)
