"""Editing TFLite graphs, to look at their inner tensors."""

from typing import Any

import flatbuffers


def packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def ending_at(model: Any, tensor: int) -> bytes:
    """Cuts the model so that `tensor` is its output. Unlike keeping all tensors, this leaves XNNPACK in use."""
    graph, model.signatureDefs = model.subgraphs[0], None
    graph.outputs = [tensor]
    graph.operators = graph.operators[: 1 + [op.outputs[0] for op in graph.operators].index(tensor)]
    return packed(model)
