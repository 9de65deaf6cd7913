"""Both backbones start from random weights, and learn together to predict what the teachers make of each window."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from twinear.features.hops import columns_of
from twinear_train.backend import keras, layers, ops
from twinear_train.networks import causal, causal_front_end
from twinear_train.pretrain.muon import ADAM_ONLY, ConvolutionMuon
from twinear_train.pretrain.targets import FEATURE_STEP, SCENE_WINDOWS

BATCH = 64
TOGETHER = "together"
# The streams learn to be right together, which lets each mend the other's mistakes, and a little to be right alone.
_ALONE_WEIGHT = 0.1
_SCORE_WEIGHT = 0.1  # of the cross-entropy, summed over the classes, beside the embedding's mean squared error
_WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class Errors:
    """On scenes of recordings that the backbones never heard."""

    unexplained: float  # share of the variance of the teachers' embeddings
    divergence: float  # from the teachers' class scores, in nats for each window


class Student:
    def __init__(self, example: np.ndarray) -> None:
        """`example` is a shard of the pool."""
        front_end, (frames, columns) = causal_front_end.front_end(), example["features"].shape[1:]
        self._embedding_width, self._class_count = example["embedding"].shape[-1], example["scores"].shape[-1]
        self.backbones = {name: causal.backbone(name, front_end, frames, batch_norm=True) for name in causal.BACKBONES}
        features, embeddings = keras.Input((frames, columns)), {}
        for name, (groups, _) in causal.BACKBONES.items():
            hops = self.backbones[name](features[..., columns_of(front_end, [groups])])
            embeddings[name] = layers.AveragePooling1D(hops.shape[1] // SCENE_WINDOWS)(hops)
        embeddings = {TOGETHER: layers.Concatenate()(list(embeddings.values())), **embeddings}
        self._embedder = keras.Model(features, embeddings[TOGETHER])
        self._names, means = list(embeddings), _targets(example).clip(0).mean(axis=(0, 1))
        biases = np.where(np.arange(len(means)) < self._embedding_width, 0, np.log(means + 1e-5))
        outputs = []
        for name, embedding in embeddings.items():
            readout = layers.Dense(len(biases), kernel_initializer="zeros", dtype="float32", name=f"{ADAM_ONLY}_{name}")
            outputs.append(readout(embedding))
            readout.bias.assign(biases)
        self.model = keras.Model(features, outputs)
        optimiser = ConvolutionMuon(0.0, beta_2=0.99, weight_decay=_WEIGHT_DECAY)
        optimiser.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
        self.model.compile(optimiser, [self._loss] * len(outputs), [1, *[_ALONE_WEIGHT] * len(self.backbones)])
        optimiser.build(self.model.trainable_variables)

    @property
    def steps_done(self) -> int:
        return int(self.model.optimizer.iterations.numpy())

    def _loss(self, targets: Any, outputs: Any) -> Any:
        width = self._embedding_width
        squared_error = ops.mean(ops.square(targets[..., :width] - outputs[..., :width]), axis=-1)
        scores, logits = targets[..., width:], outputs[..., width:]
        cross_entropy = (ops.softplus(logits) - scores * logits) * ops.cast(scores >= 0, "float32")
        return squared_error + _SCORE_WEIGHT * ops.sum(cross_entropy, axis=-1)

    def learn(self, scenes: np.ndarray, learning_rate: float) -> None:
        self.model.optimizer.learning_rate = learning_rate
        self.model.train_on_batch(_features(scenes), [_targets(scenes)] * len(self._names))

    def errors(self, scenes: np.ndarray) -> dict[str, Errors]:
        """For the streams together, and for each alone."""
        embedding, scores = scenes["embedding"].astype(np.float32), scenes["scores"].astype(float).clip(1e-7, 1 - 1e-7)
        entropy, found = -scores * np.log(scores) - (1 - scores) * np.log1p(-scores), {}
        for name, outputs in zip(self._names, self.model.predict(_features(scenes), BATCH, verbose=0), strict=True):
            guess, logits, _ = np.split(outputs, np.cumsum([self._embedding_width, self._class_count]), axis=-1)
            found[name] = Errors(
                float(np.square(guess - embedding).mean() / embedding.var(axis=(0, 1)).mean()),
                float((np.logaddexp(0, logits) - scores * logits - entropy).sum(axis=-1).mean()),
            )
        return found

    def arrays(self, scenes: np.ndarray) -> dict[str, np.ndarray]:
        """The backbones' weights, and the layer that reads AudioSet's classes and the alerts from both embeddings.

        Each embedding is centred on these scenes and stretched, so that distances in it are distances between the
        teachers' embeddings. A head with small weights then generalises from few clips, and int8 loses least.
        """
        readout, bias = self.model.get_layer(f"{ADAM_ONLY}_{TOGETHER}").get_weights()
        means = self._embedder.predict(_features(scenes), BATCH, verbose=0).astype(np.float32).mean(axis=(0, 1))
        arrays: dict[str, np.ndarray] = {}
        class_rows, start = [], 0
        for backbone in self.backbones.values():
            own, start = slice(start, start + backbone.output.shape[-1]), start + backbone.output.shape[-1]
            axes, lengths, _ = np.linalg.svd(readout[own, : self._embedding_width], full_matrices=False)
            lengths += 0.05 * lengths.mean() + 1e-6
            weights = causal.weight_arrays(backbone)
            *_, kernel_key, bias_key = weights
            weights[kernel_key] = weights[kernel_key] @ (axes * lengths) @ axes.T
            weights[bias_key] = (weights[bias_key] - means[own]) @ (axes * lengths) @ axes.T
            arrays |= weights
            class_rows.append((axes / lengths) @ axes.T @ readout[own])
        arrays["class_readout"] = np.vstack([*class_rows, bias + means @ readout])[:, self._embedding_width :]
        return {name: array.astype(np.float16) for name, array in arrays.items()}


def _features(scenes: np.ndarray) -> np.ndarray:
    return scenes["features"] * np.float32(FEATURE_STEP)


def _targets(scenes: np.ndarray) -> np.ndarray:
    return np.concatenate([scenes["embedding"], scenes["scores"], scenes["alerts"]], axis=-1, dtype=np.float32)
