"""Pretrained causal backbones to int8 TFLite graphs that carry their state from hop to hop."""

from collections.abc import Mapping

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from twinear.features.hops import columns_of
from twinear.features.normalisation import LIMIT, Normalisation
from twinear.model.file import Model
from twinear.model.manifest import Manifest, StreamInfo
from twinear_convert.quantise import quantise
from twinear_train.backend import float32_policy, keras
from twinear_train.networks import causal, causal_front_end
from twinear_train.networks.graphs import packed

_PLACEHOLDER_CLASS = "sound"


def backbone_model(arrays: Mapping[str, np.ndarray], calibration: np.ndarray) -> Model:
    """A model whose one head says nothing, for heads to be fitted on.

    `arrays` is what `twinear pretrain` wrote, and `calibration` is (scenes, frames, columns) of normalised features.
    """
    front_end, normalisation = causal_front_end.front_end(), Normalisation.from_arrays(arrays)
    streams, networks, heads = [], {}, {}
    for name, (groups, _) in causal.BACKBONES.items():
        with float32_policy():
            network = causal.backbone(name, front_end, front_end.settings.window_hop_frames, streaming=True)
        causal.set_weights(network, arrays)
        graph = quantise(network, _hops_with_state(network, calibration[..., columns_of(front_end, [groups])]))
        streams.append(StreamInfo(name, (groups,)))
        networks[name], heads[name] = (
            _for_any_length(graph, network),
            np.zeros((network.outputs[0].shape[-1] + 1, 1), "f2"),
        )
    manifest = Manifest((_PLACEHOLDER_CLASS,), front_end.settings, tuple(streams), scoring="independent")
    return Model(manifest, front_end, normalisation, networks, heads=heads)


def _hops_with_state(network: keras.Model, scenes: np.ndarray) -> list[np.ndarray]:
    """Each of the network's inputs, for every hop of every scene."""
    scenes = scenes.astype(np.float32)
    scenes[0, 0, :2] = -LIMIT, LIMIT  # so that every stream quantises its features alike
    state, hops = [np.zeros((len(scenes), *port.shape[1:]), np.float32) for port in network.inputs[1:]], []
    for features in np.split(scenes, scenes.shape[1] // network.inputs[0].shape[1], axis=1):
        hops.append([features, *state])
        _, *state = network.predict_on_batch(hops[-1])
    return [np.concatenate(each) for each in zip(*hops, strict=True)]


def _for_any_length(graph: bytes, network: keras.Model) -> bytes:
    """Puts the inputs and outputs back in the network's order, and lets the interpreter be resized in time."""
    model = tflite.ModelT.InitFromPackedBuf(graph, 0)
    (subgraph,), (signature,) = model.subgraphs, model.signatureDefs
    indices = {port.name.decode(): port.tensorIndex for port in (*signature.inputs, *signature.outputs)}
    subgraph.inputs = [indices[port.name] for port in network.inputs]
    subgraph.outputs = [indices[f"output_{number}"] for number in range(len(network.outputs))]
    model.signatureDefs = None
    for operator in subgraph.operators:
        if model.operatorCodes[operator.opcodeIndex].builtinCode == tflite.BuiltinOperator.RESHAPE:
            buffer = model.buffers[subgraph.tensors[operator.inputs[1]].buffer]
            shape = buffer.data.view(np.int32).copy()
            shape[1] = -1
            buffer.data = shape.view(np.uint8)
    for tensor in subgraph.tensors:
        tensor.name = None  # the converter's are hundreds of bytes each
    return packed(model)
