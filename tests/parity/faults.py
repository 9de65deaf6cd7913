"""Models that are wrong in one way each, and the stage at which that first shows."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as tflite

from twinear.features.settings import FrontEnd
from twinear_train.networks.graphs import packed


def shifted_filter_bank(model):
    banks = model.front_end.banks
    shifted = replace(banks, mel=np.roll(banks.mel, 1, axis=0))  # by one FFT bin
    return replace(model, front_end=FrontEnd(model.front_end.settings, shifted))


def swapped_streams(model):
    """Each stream's logits meet the other's temperature and discount."""
    first, second = model.manifest.streams
    streams = (
        replace(first, name=second.name, inputs=second.inputs),
        replace(second, name=first.name, inputs=first.inputs),
    )
    return replace(model, manifest=replace(model.manifest, streams=streams))


def wrong_quantisation_scale(model):
    """One stream's last layer is half as large again, which changes none of that stream's own labels."""
    name = model.manifest.streams[0].name
    network = tflite.ModelT.InitFromPackedBuf(model.networks[name], 0)
    graph, dense = network.subgraphs[0], tflite.BuiltinOperator.FULLY_CONNECTED
    layer = [each for each in graph.operators if network.operatorCodes[each.opcodeIndex].builtinCode == dense][-1]
    for tensor in (graph.tensors[index] for index in layer.inputs[1:] if index >= 0):
        tensor.quantization.scale = tensor.quantization.scale * 1.5
    return replace(model, networks={**model.networks, name: packed(network)})


def wrong_temperature(model):
    first, *others = model.manifest.streams
    streams = (replace(first, temperature=first.temperature * 4), *others)
    return replace(model, manifest=replace(model.manifest, streams=streams))


STAGE_OF_FAULT = {
    shifted_filter_bank: "features",
    swapped_streams: "logits",
    wrong_quantisation_scale: "logits",
    wrong_temperature: "masses",
}
