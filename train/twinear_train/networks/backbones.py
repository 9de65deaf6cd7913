"""The pretrained halves of the default recipe's networks, from features to an embedding."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from twinear.features.settings import FrontEnd
from twinear_train.backend import keras, layers
from twinear_train.networks import yamnet
from twinear_train.recipes import StreamRecipe

SHIPPED_WEIGHTS = Path(__file__).with_name("backbones.npz")
OWN_CREDIT = "twinear's own, taught by YAMNet on ESC-10 and other open recordings, credited in twinear's NOTICE"
YAMNET_CREDIT = "YAMNet's first 15 convolutions (Google, Apache-2.0), beside twinear's own MFCC backbone"
LOG_MEL_SPREAD = 2.0  # log-mel is only divided by this, so that YAMNet's zero padding keeps its meaning

# (kind, filters, stride) of each convolution.
Plan = Sequence[tuple[str, int, int]]
_LATE_BLOCKS = [(256, 2), (256, 1), (512, 2), (512, 1)]


def _separable(blocks: Sequence[tuple[int, int]]) -> Plan:
    return [layer for filters, stride in blocks for layer in (("depthwise", 0, stride), ("pointwise", filters, 1))]


YAMNET_PLAN: Plan = [("full", 32, 2), *_separable([(64, 1), (128, 2), (128, 1), *_LATE_BLOCKS])]
OWN_PLAN: Plan = [("full", 16, 2), ("full", 64, 2), *_separable([(128, 1), *_LATE_BLOCKS])]


def mel_trunk(front_end: FrontEnd, plan: Plan = OWN_PLAN) -> keras.Model:
    """(frames, bands, 1) normalised log-mel to (frames / 16, bands / 16, 512) maps."""
    convolutions = [
        layers.DepthwiseConv2D(3, stride, "same")
        if kind == "depthwise"
        else layers.Conv2D(filters, 3 if kind == "full" else 1, stride, "same")
        for kind, filters, stride in plan
    ]
    shape = (front_end.settings.window_frames, front_end.width("log_mel"), 1)
    return _trunk("mel_trunk", shape, convolutions)


def mfcc_trunk(front_end: FrontEnd, stream: StreamRecipe) -> keras.Model:
    """(frames, 1, columns) to (frames / 4, 1, 384): convolutions over time alone."""
    plan = (128, 3, 2), (128, 3, 2), (128, 3, 1), (384, 1, 1)
    convolutions = [layers.Conv2D(filters, (size, 1), (stride, 1), "same") for filters, size, stride in plan]
    shape = (front_end.settings.window_frames, 1, sum(map(front_end.width, stream.inputs[0])))
    return _trunk("mfcc_trunk", shape, convolutions)


def _trunk(name: str, shape: tuple[int, ...], convolutions: list[layers.Layer]) -> keras.Model:
    maps = inputs = keras.Input(shape)
    for convolution in convolutions:
        maps = layers.ReLU(6)(convolution(maps))
    return keras.Model(inputs, maps, name=name)


@cache
def shipped_arrays() -> dict[str, np.ndarray]:
    with np.load(SHIPPED_WEIGHTS) as arrays:
        return dict(arrays)


def _with_weights(trunk: keras.Model, arrays: Mapping[str, np.ndarray]) -> keras.Model:
    trunk.set_weights([arrays[f"{trunk.name}_{index}"].astype(np.float32) for index in range(len(trunk.weights))])
    return trunk


def _yamnet_trunk(front_end: FrontEnd, path: Path) -> keras.Model:
    weights = [array for layer in yamnet.convolution_weights(path, len(YAMNET_PLAN)) for array in layer]
    weights[0] *= LOG_MEL_SPREAD
    trunk = mel_trunk(front_end, YAMNET_PLAN)
    trunk.set_weights([array.reshape(wanted.shape) for array, wanted in zip(weights, trunk.weights, strict=True)])
    return trunk


def embedder(
    front_end: FrontEnd,
    stream: StreamRecipe,
    arrays: Mapping[str, np.ndarray],
    yamnet_file: Path | None = None,
) -> keras.Model:
    """A stream's (frames, columns) input to its embedding."""
    frames, columns = front_end.settings.window_frames, sum(map(front_end.width, stream.inputs[0]))
    inputs = keras.Input((frames, columns), name="input_0")
    if stream.network == "mfcc-backbone":
        maps = _with_weights(mfcc_trunk(front_end, stream), arrays)(layers.Reshape((frames, 1, columns))(inputs))
        return keras.Model(inputs, layers.GlobalAveragePooling2D()(maps), name="embedder")
    trunk = _yamnet_trunk(front_end, yamnet_file) if yamnet_file else _with_weights(mel_trunk(front_end), arrays)
    bands = front_end.width("log_mel")
    image = layers.Reshape((frames, columns, 1))(inputs)
    spectral = layers.GlobalAveragePooling2D()(trunk(layers.Cropping2D(((0, 0), (0, columns - bands)))(image)))
    # Chroma, contrast and tonnetz are not more frequency bands, so they pass the trunk by.
    tonal = layers.Reshape((frames, 1, columns - bands))(layers.Cropping2D(((0, 0), (bands, 0)))(image))
    embedding = layers.Concatenate()([spectral, layers.GlobalAveragePooling2D()(tonal)])
    return keras.Model(inputs, embedding, name="embedder")
