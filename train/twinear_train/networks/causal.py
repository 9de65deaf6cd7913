"""The two causal backbones: from (frames, columns) of normalised features to an embedding for each hop.

A layer looks back in time and never ahead. On a whole clip it sees zeros before the start; on a stream it is given
the last few steps of its input as state, so that each frame is computed once.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinear.features.hops import columns_of
from twinear.features.settings import FrontEnd, Group
from twinear_train.backend import keras, layers, ops

Tensor = Any  # (batch, time, bands, channels)
_NORM = "_norm"
_MOST_NORMALISED_BANDS = 4
STEP_FRAMES = 8  # of the last layers, so a hop is a whole number of these


class _QuickConv2D(layers.Conv2D):
    """The same sums, in shapes that train faster on a CPU, where convolutions over few bands are slow."""

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        (_, steps, bands, channels), (high, wide) = inputs.shape, self.kernel_size
        if self.kernel_size == self.strides:
            tiles = ops.reshape(inputs, (-1, high, bands // wide, wide * channels))
            tiles = ops.transpose(tiles, (0, 2, 1, 3)) if high > 1 and bands > wide else tiles
            products = ops.reshape(tiles, (-1, high * wide * channels)) @ ops.reshape(kernel, (-1, self.filters))
            return ops.reshape(products, (-1, steps // high, bands // wide, self.filters))
        if bands == 1:
            sideways = ops.reshape(inputs, (-1, 1, steps, channels)), ops.reshape(kernel, (1, high, channels, -1))
            maps = ops.conv(*sideways, self.strides[::-1])
            return ops.reshape(maps, (-1, maps.shape[2], 1, self.filters))
        return super().convolution_op(inputs, kernel)


class _Builder:
    def __init__(self, streaming: bool, batch_norm: bool) -> None:
        self._batch_norm = batch_norm
        self._streaming, self._names = streaming, (f"layer{number}" for number in itertools.count())
        self.state_in: list[Tensor] = []
        self.state_out: list[Tensor] = []

    def _with_past(self, maps: Tensor, steps: int, band_padding: tuple[int, int]) -> Tensor:
        if steps and self._streaming:
            self.state_in.append(keras.Input((steps, *maps.shape[2:]), 1, name=f"state_{len(self.state_in)}"))
            maps = layers.Concatenate(axis=1)([self.state_in[-1], maps])
            self.state_out.append(maps[:, -steps:])
            steps = 0
        return layers.ZeroPadding2D(((steps, 0), band_padding))(maps) if steps or any(band_padding) else maps

    def convolve(
        self,
        maps: Tensor,
        filters: int,
        size: tuple[int, int] = (1, 1),
        strides: tuple[int, int] = (1, 1),
        band_padding: tuple[int, int] = (0, 0),
        *,
        linear: bool = False,
        gain: float = 2,
        normalised: bool = True,
    ) -> Tensor:
        """`gain` scales the variance of the output at the start of training."""
        maps = self._with_past(maps, size[0] - strides[0], band_padding)
        start = keras.initializers.VarianceScaling(gain)
        # In the first layers' large maps, normalising would cost more time than it saves.
        name, normalised = (
            next(self._names),
            normalised and self._batch_norm and maps.shape[2] // strides[1] <= _MOST_NORMALISED_BANDS,
        )
        convolution = layers.Conv2D if self._streaming else _QuickConv2D
        maps = convolution(filters, size, strides, kernel_initializer=start, use_bias=not normalised, name=name)(maps)
        if normalised:
            scale = keras.initializers.Constant(min(1, gain**0.5))
            maps = layers.BatchNormalization(momentum=0.98, gamma_initializer=scale, name=name + _NORM)(maps)
        return maps if linear else layers.ReLU(6)(maps)

    def _depthwise(self, maps: Tensor, steps: int, bands: int) -> Tensor:
        start = keras.initializers.RandomNormal(0, (steps * bands) ** -0.5)
        maps = self._with_past(maps, steps - 1, (bands // 2, bands // 2))
        return layers.DepthwiseConv2D(
            (steps, bands), depthwise_initializer=start, use_bias=False, name=next(self._names)
        )(maps)

    def spectral_block(self, maps: Tensor) -> Tensor:
        return maps + self.convolve(self._depthwise(maps, 3, 3), maps.shape[-1], gain=0.5)

    def temporal_block(self, maps: Tensor, steps: int) -> Tensor:
        hidden = self.convolve(self._depthwise(maps, steps, 1), maps.shape[-1])
        return maps + self.convolve(hidden, maps.shape[-1], linear=True, gain=0.2)

    def embed(self, maps: Tensor, wide: int, width: int, hop_steps: int) -> Tensor:
        """Many features, averaged over the hop, then the few mixtures of them that the teachers' answers need."""
        size, mean = (hop_steps, 1), keras.initializers.Constant(1 / hop_steps)
        # XNNPACK has no int8 average, and a graph with a gap in it is slower.
        fixed = layers.DepthwiseConv2D(size, size, use_bias=False, depthwise_initializer=mean, trainable=False)
        means = (fixed if self._streaming else layers.AveragePooling2D(size))(self.convolve(maps, wide))
        return layers.Reshape((-1, width))(self.convolve(means, width, linear=True, gain=1, normalised=False))


def _mel_layers(build: _Builder, features: Tensor, front_end: FrontEnd, hop_steps: int) -> Tensor:
    bands, columns = front_end.width("log_mel"), features.shape[-1]
    maps = build.convolve(layers.Reshape((-1, bands, 1))(features[..., :bands]), 16, (3, 3), (2, 2), (0, 1))
    maps = build.convolve(maps, 48, (3, 3), (1, 2), (0, 1))
    maps = build.convolve(maps, 96, (3, 3), (2, 2), (0, 1))
    maps = build.spectral_block(build.spectral_block(maps))
    maps = build.convolve(maps, 192, (2, 2), (2, 2))
    maps = build.spectral_block(build.spectral_block(maps))
    # Chroma, contrast and tonnetz are not more bands, so they join once the bands have become channels.
    tonal = build.convolve(layers.Reshape((-1, 1, STEP_FRAMES * (columns - bands)))(features[..., bands:]), 32)
    maps = layers.Concatenate()([layers.Reshape((-1, 1, maps.shape[2] * maps.shape[3]))(maps), tonal])
    maps = build.convolve(maps, 352, linear=True, gain=1)
    return build.embed(build.temporal_block(build.temporal_block(maps, 5), 5), 896, 256, hop_steps)


def _mfcc_layers(build: _Builder, features: Tensor, front_end: FrontEnd, hop_steps: int) -> Tensor:
    """Over time alone: it sees the whole spectrum at once, and remembers more rhythm than the log-mel stream."""
    maps = build.convolve(layers.Reshape((-1, 1, features.shape[-1]))(features), 128, (4, 1), (2, 1))
    maps = build.temporal_block(build.convolve(maps, 128, (2, 1), (2, 1)), 5)
    maps = build.convolve(maps, 160, (2, 1), (2, 1), linear=True, gain=1)
    return build.embed(build.temporal_block(build.temporal_block(maps, 9), 9), 384, 128, hop_steps)


# name: its input, and its layers.
BACKBONES: dict[str, tuple[tuple[Group, ...], Callable[[_Builder, Tensor, FrontEnd, int], Tensor]]] = {
    "lmc": (("log_mel", "chroma", "contrast", "tonnetz"), _mel_layers),
    "mc": (("chroma", "contrast", "tonnetz", "mfcc"), _mfcc_layers),
}


def backbone(
    name: str, front_end: FrontEnd, frames: int, *, streaming: bool = False, batch_norm: bool = False
) -> keras.Model:
    """Both forms have the same weights. The streaming one takes and gives its state after the first tensor."""
    (groups, add_layers), build = BACKBONES[name], _Builder(streaming, batch_norm)
    columns = columns_of(front_end, [groups])
    features = keras.Input((frames, columns.stop - columns.start), 1 if streaming else None, name="features")
    embeddings = add_layers(build, features, front_end, front_end.settings.window_hop_frames // STEP_FRAMES)
    if streaming:
        return keras.Model([features, *build.state_in], [embeddings, *build.state_out], name=name)
    return keras.Model(features, embeddings, name=name)


def weight_arrays(network: keras.Model) -> dict[str, np.ndarray]:
    """With any batch normalisation folded in. They are keyed by name, since Keras orders each form's layers its way."""
    weights = {layer.name: layer.get_weights() for layer in network.layers if layer.weights}
    arrays: dict[str, np.ndarray] = {}
    for name in sorted((name for name in weights if not name.endswith(_NORM)), key=lambda name: (len(name), name)):
        if name + _NORM in weights:
            (kernel,), (gamma, beta, mean, variance) = weights[name], weights[name + _NORM]
            factor = gamma / np.sqrt(variance + network.get_layer(name + _NORM).epsilon)
            weights[name] = [kernel * factor, beta - mean * factor]
        arrays |= {
            f"{network.name}_{name}_{part}": a for part, a in zip(("kernel", "bias"), weights[name], strict=False)
        }
    return arrays


def set_weights(network: keras.Model, arrays: Mapping[str, np.ndarray]) -> None:
    for layer in network.layers:
        for variable in layer.trainable_weights:
            variable.assign(arrays[f"{network.name}_{layer.name}_{variable.name}"].astype(np.float32))
