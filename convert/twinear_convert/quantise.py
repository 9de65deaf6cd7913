"""A Keras network to a full-int8 TFLite graph of built-in operators."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from twinear.common.quiet import muted_stderr
from twinear.errors import TwinearError
from twinear_convert.bias_correction import correct_biases
from twinear_train.backend import keras

with muted_stderr():
    import tensorflow as tf


@contextmanager
def _converter_for(network: keras.Model) -> Iterator[Any]:
    """TensorFlow's converter, with its chatter muted, for the network on one window at a time."""
    if keras.backend.backend() != "tensorflow":
        raise TwinearError("Conversion needs Keras's TensorFlow backend", "Set KERAS_BACKEND=tensorflow")
    # A fixed batch of one keeps shape arithmetic out of the graph.
    inputs = [keras.Input(port.shape[1:], 1, name=port.name) for port in network.inputs]
    single = keras.Model(inputs, network(inputs if len(inputs) > 1 else inputs[0]))
    # The progress bars leave an idle thread behind.
    with muted_stderr(despite_threads=True), redirect_stdout(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield tf.lite.TFLiteConverter.from_keras_model(single)


def quantise(network: keras.Model, calibration: Sequence[np.ndarray], *, correct: bool = False) -> bytes:
    """`calibration` holds (windows, frames, columns) for each input; activation ranges are measured on it."""

    def windows() -> Iterator[dict[str, np.ndarray]]:
        for window in zip(*calibration, strict=True):
            yield {port.name: values[None] for port, values in zip(network.inputs, window, strict=True)}

    with _converter_for(network) as converter:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = windows
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
        graph = bytes(converter.convert())
    return correct_biases(graph, float_graph(network), calibration) if correct else graph


def float_graph(network: keras.Model) -> bytes:
    with _converter_for(network) as converter:
        return bytes(converter.convert())
