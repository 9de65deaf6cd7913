"""Keras's start-up: quiet, and in mixed precision where there is a GPU."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from twinear.common.quiet import muted_stderr

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# TensorFlow leaves oneDNN off on processors without AVX-512, where it doubles the speed of training.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
with muted_stderr():
    import keras
    from keras import layers, ops
logging.getLogger("tensorflow").setLevel(logging.ERROR)  # it warns of retracing whenever a run has many networks

__all__ = ["float32_policy", "keras", "layers", "ops", "prepare"]


def has_gpu() -> bool:
    with muted_stderr():
        return any(name.lower().startswith("gpu") for name in keras.distribution.list_devices())


def prepare() -> str:
    """Chooses the precision for the hardware, and describes the choice."""
    on_gpu = has_gpu()
    keras.config.set_dtype_policy("mixed_float16" if on_gpu else "float32")
    return "the GPU" if on_gpu else "the CPU"


@contextmanager
def float32_policy() -> Iterator[None]:
    """Layers made inside compute in float32."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
