"""A Keras network to a full-int8 TFLite graph of built-in operators."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout

import numpy as np

from twinear.errors import TwinearError
from twinear.quiet import muted_stderr
from twinear_train.backend import keras


def quantise(network: keras.Model, calibration: Sequence[np.ndarray]) -> bytes:
    """`calibration` holds (windows, frames, columns) for each input; activation ranges are measured on it."""
    if keras.backend.backend() != "tensorflow":
        raise TwinearError("Conversion needs Keras's TensorFlow backend", "Set KERAS_BACKEND=tensorflow")
    import tensorflow as tf

    names = [f"input_{index}" for index in range(len(calibration))]
    # A fixed batch of one keeps shape arithmetic out of the graph.
    inputs = [keras.Input(values.shape[1:], 1, name=name) for name, values in zip(names, calibration, strict=True)]
    single = keras.Model(inputs, network(inputs if len(inputs) > 1 else inputs[0]))

    def windows() -> Iterator[dict[str, np.ndarray]]:
        for window in zip(*calibration, strict=True):
            yield {name: values[None] for name, values in zip(names, window, strict=True)}

    with muted_stderr(), redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        converter = tf.lite.TFLiteConverter.from_keras_model(single)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = windows
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        return bytes(converter.convert())
