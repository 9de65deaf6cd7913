"""Reads Google's int8 YAMNet file: its convolutions for `--backbone`, its activations as a teacher."""

import hashlib
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from ai_edge_litert.interpreter import Interpreter

from twinear.common.quiet import muted_stderr
from twinear.errors import TwinearError
from twinear_train.networks.graphs import ending_at, packed

SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"
WINDOW_SAMPLES = 15_600
EMBEDDING_TENSOR = 115
_FIRST_CONVOLUTION = 16  # the operators before it compute the log-mel spectrogram


def read_yamnet(path: Path) -> Any:
    remedy = "Give yamnet.tflite as docs/training.md describes under 'YAMNet as the backbone'"
    try:
        content = path.read_bytes() if path.stat().st_size < 1 << 24 else b""
    except OSError as error:
        raise TwinearError(f"Cannot read {path}: {error.strerror}", remedy) from error
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise TwinearError(f"{path} is not the int8 YAMNet that twinear can read", remedy)
    return tflite.ModelT.InitFromPackedBuf(content, 0)


def convolution_weights(path: Path, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The first convolutions' float kernels and biases, in Keras's layout. Every second one is depthwise."""
    model = read_yamnet(path)
    graph = model.subgraphs[0]

    def dequantised(index: int, dtype: type) -> np.ndarray:
        tensor = graph.tensors[index]
        values = model.buffers[tensor.buffer].data.view(dtype).reshape(tensor.shape)
        along = [1] * values.ndim
        along[min(tensor.quantization.quantizedDimension, values.ndim - 1)] = -1
        return (values * tensor.quantization.scale.reshape(along)).astype(np.float32)

    operators = graph.operators[_FIRST_CONVOLUTION:][:count]
    return [
        (dequantised(op.inputs[1], np.int8).transpose(1, 2, 3, 0), dequantised(op.inputs[2], np.int32))
        for op in operators
    ]


def class_names(path: Path) -> list[str]:
    """In the order of its scores. The file is also a zip archive."""
    with zipfile.ZipFile(path) as archive:
        return archive.read("yamnet_label_list.txt").decode().splitlines()


class YAMNet:
    """The whole network, with its embedding as a second output."""

    def __init__(self, path: Path) -> None:
        model = read_yamnet(path)
        graph, model.signatureDefs = model.subgraphs[0], None
        graph.outputs = [EMBEDDING_TENSOR, *graph.outputs]
        self._interpreter = _interpreter(packed(model))
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._outputs = self._interpreter.get_output_details()

    def __call__(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The embeddings (windows, 1024) and class scores (windows, 521) of (windows, WINDOW_SAMPLES) at 16 kHz."""
        embeddings, scores = np.empty((len(windows), 1024), np.float32), np.empty((len(windows), 521), np.float32)
        for row, window in enumerate(windows):
            self._interpreter.set_tensor(self._input, window)
            self._interpreter.invoke()
            embeddings[row], scores[row] = (
                self._interpreter.get_tensor(port["index"]).ravel() for port in self._outputs
            )
        step, zero = self._outputs[0]["quantization"]
        return (embeddings - zero) * step, scores


def embedding_interpreter(path: Path) -> Interpreter:
    """YAMNet from samples to its 1,024-wide embedding."""
    return _interpreter(ending_at(read_yamnet(path), EMBEDDING_TENSOR))


def layers_interpreter(path: Path, convolutions: int, shape: Sequence[int]) -> Interpreter:
    """YAMNet from log-mel of `shape` (batch, frames, 64, 1) to the output of its first convolutions."""
    model = read_yamnet(path)
    graph = model.subgraphs[0]
    graph.operators = graph.operators[_FIRST_CONVOLUTION:]
    graph.inputs = [graph.operators[0].inputs[0]]
    return _interpreter(ending_at(model, graph.operators[convolutions - 1].outputs[0]), shape)


def _interpreter(content: bytes, input_shape: Sequence[int] | None = None) -> Interpreter:
    with muted_stderr():
        interpreter = Interpreter(model_content=content, num_threads=1)
        if input_shape is not None:
            interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], input_shape)
        interpreter.allocate_tensors()
    return interpreter
