"""The papers' networks. Each takes (frames, columns) inputs named input_0, input_1... and ends in logits."""

from typing import Any

from twinear_train.backend import keras, layers, ops
from twinear_train.recipes import Recipe, StreamRecipe

_SU_FILTERS = (32, 64, 128, 256)  # of each pair of convolutions


def build_network(recipe: Recipe, stream: StreamRecipe, logit_count: int) -> keras.Model:
    inputs = stream_inputs(recipe, stream)
    l2 = keras.regularizers.L2(recipe.training.l2)
    if stream.network == "su":
        hidden = _su(inputs, recipe.depth, l2)
    else:
        hidden = (_scene_cnn if stream.network == "scene-cnn" else _bpnn)(inputs[0], l2)
    logits = layers.Dense(logit_count, kernel_regularizer=l2, dtype="float32", name="logits")(hidden)
    return keras.Model(inputs, logits, name=stream.name)


def stream_inputs(recipe: Recipe, stream: StreamRecipe) -> list[Any]:
    front_end = recipe.design()
    return [
        keras.Input((recipe.front_end.window_frames, sum(map(front_end.width, groups))), name=f"input_{index}")
        for index, groups in enumerate(stream.inputs)
    ]


def frame_statistics(window: Any) -> Any:
    """Each column's mean, and its mean absolute deviation: a fixed-size vector for the baselines."""
    mean = ops.mean(window, axis=1, keepdims=True)
    return layers.Flatten()(ops.concatenate([mean, ops.mean(ops.abs(window - mean), axis=1, keepdims=True)], 2))


def _convolution(maps: Any, filters: int, l2: Any) -> Any:
    maps = layers.Conv2D(filters, 3, padding="same", use_bias=False, kernel_regularizer=l2)(maps)
    # Keras's default momentum leaves the statistics far behind in a short run.
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(maps))


def _as_image(window: Any) -> Any:
    return layers.Reshape((*window.shape[1:], 1))(window)


def _su(inputs: list[Any], depth: int, l2: Any) -> Any:
    """Su et al.'s network. With two inputs it is their stacked one, joined after the second convolution."""

    def pair(maps: Any, filters: int) -> Any:
        maps = _convolution(_convolution(maps, filters, l2), filters, l2)
        return layers.Dropout(0.5)(layers.MaxPooling2D(2, padding="same")(maps))

    branches = [pair(_as_image(window), _SU_FILTERS[0]) for window in inputs]
    maps = branches[0] if len(branches) == 1 else layers.Concatenate()(branches)
    for filters in _SU_FILTERS[1 : depth // 2]:
        maps = pair(maps, filters)
    return layers.Dropout(0.5)(layers.Dense(1024, "sigmoid", kernel_regularizer=l2)(layers.Flatten()(maps)))


def _scene_cnn(window: Any, l2: Any) -> Any:
    """Abinaya et al. give no sizes: these are three stages of convolution and pooling, and one dense layer."""
    maps = _as_image(window)
    for filters in (16, 32, 64):
        maps = layers.MaxPooling2D(2, padding="same")(_convolution(maps, filters, l2))
    over_time = layers.AveragePooling2D((maps.shape[1], 1))(maps)
    return layers.Dropout(0.5)(layers.Dense(128, "relu", kernel_regularizer=l2)(layers.Flatten()(over_time)))


def _bpnn(window: Any, l2: Any) -> Any:
    return layers.Dense(128, "sigmoid", kernel_regularizer=l2)(frame_statistics(window))
