"""Rounding weights to int8 shifts each channel's mean. This moves the biases back (after Nagel et al., 2019)."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from twinear.common.quiet import muted_stderr
from twinear.model.interpreter import open_interpreter
from twinear_train.networks.graphs import ending_at

_OPERATORS = tflite.BuiltinOperator
_WITH_BIAS = (_OPERATORS.CONV_2D, _OPERATORS.DEPTHWISE_CONV_2D, _OPERATORS.FULLY_CONNECTED)
_LEAST_ACTIVE_SHARE = 0.1  # a channel that seldom fires would get a wild correction


def correct_biases(int8_graph: bytes, float_graph: bytes, calibration: Sequence[np.ndarray]) -> bytes:
    """Layer by layer, so that each correction sees those before it."""
    corrected = bytearray(int8_graph)  # changed in place, which keeps the converter's alignment
    model, reference = (tflite.ModelT.InitFromPackedBuf(graph, 0) for graph in (corrected, float_graph))
    tensors = model.subgraphs[0].tensors
    users = Counter(tensor.buffer for tensor in tensors)  # equal biases may share a buffer
    for layer, float_layer in zip(_layers(model), _layers(reference), strict=True):
        if len(layer.inputs) < 3 or layer.inputs[2] < 0 or users[tensors[layer.inputs[2]].buffer] > 1:
            continue
        wanted, active_share = _channel_means(float_graph, float_layer.outputs[0], calibration)
        found, _ = _channel_means(bytes(corrected), layer.outputs[0], calibration)
        # Behind a ReLU, a bias moves the mean only while the channel is active.
        shift = (wanted - found) / np.maximum(active_share, _LEAST_ACTIVE_SHARE)
        bias = tensors[layer.inputs[2]]
        steps = model.buffers[bias.buffer].data.view(np.int32)
        steps[:] = (steps + np.rint(shift / bias.quantization.scale).astype(float)).clip(-(2**30), 2**30)
    return bytes(corrected)


def _layers(model: Any) -> list[Any]:
    return [op for op in model.subgraphs[0].operators if model.operatorCodes[op.opcodeIndex].builtinCode in _WITH_BIAS]


def _channel_means(content: bytes, tensor: int, calibration: Sequence[np.ndarray]) -> np.ndarray:
    """(2, channels) of a tensor: its mean, and the share of its values that are not zero."""
    with muted_stderr(despite_threads=True):
        interpreter = open_interpreter(ending_at(tflite.ModelT.InitFromPackedBuf(content, 0), tensor))
    ports = sorted(interpreter.get_input_details(), key=lambda port: port["name"])
    step, zero = interpreter.get_output_details()[0]["quantization"]
    means = []
    for window in zip(*calibration, strict=True):
        for port, values in zip(ports, window, strict=True):
            if port["dtype"] == np.int8:
                values = np.rint(values / port["quantization"][0] + port["quantization"][1]).clip(-128, 127)
            interpreter.set_tensor(port["index"], values[None].astype(port["dtype"]))
        interpreter.invoke()
        output = interpreter.get_tensor(tensor)
        output = (output.reshape(-1, output.shape[-1]).astype(np.float32) - zero) * (step or 1)
        means.append([output.mean(axis=0), np.mean(output != 0, axis=0)])
    return np.mean(means, axis=0)
