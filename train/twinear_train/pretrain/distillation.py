"""Distillation: each trunk starts from random weights and learns to respond as YAMNet's middle layers do."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from twinear.common.files import atomic_path
from twinear.features.normalisation import Normalisation
from twinear_train.backend import keras, ops
from twinear_train.data.scaling import padded_spread
from twinear_train.data.synthesis import Rng
from twinear_train.networks import backbones, yamnet
from twinear_train.pretrain.muon import ConvolutionMuon
from twinear_train.pretrain.pool import Pool
from twinear_train.recipes import load_recipe

BATCH = 128
_STEPS_BETWEEN_SAVES = 250
_PEAK_LEARNING_RATE = 0.02
_SPREAD_PADDING = 0.2


class Teacher:
    def __init__(self, yamnet_file: Path) -> None:
        self._interpreter = yamnet.layers_interpreter(yamnet_file, len(backbones.YAMNET_PLAN), (BATCH, 48, 64, 1))

    def __call__(self, log_mel: np.ndarray) -> np.ndarray:
        """Activation maps for (BATCH, frames, bands) log-mel."""
        interpreter = self._interpreter
        (port,) = interpreter.get_input_details()
        scale, zero = port["quantization"]
        steps = np.clip(np.rint(log_mel / scale + zero), -128, 127)
        interpreter.set_tensor(port["index"], steps.astype(np.int8)[..., None])
        interpreter.invoke()
        (port,) = interpreter.get_output_details()
        scale, zero = port["quantization"]
        return (interpreter.get_tensor(port["index"]) - np.float32(zero)) * scale


@dataclass(frozen=True)
class Lesson:
    trunk: keras.Model
    student: keras.Model  # the trunk, with the output that the loss reads
    loss: Callable[[Any, Any], Any]
    batch: Callable[[Rng], tuple[np.ndarray, np.ndarray]]


def mel_lesson(pool: Pool, teacher: Teacher, normalisation: Normalisation) -> Lesson:
    recipe = load_recipe()
    floor = math.log(recipe.front_end.log_floor)
    trunk = backbones.mel_trunk(recipe.design(), batch_norm=True)

    def batch(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        log_mel = _recoloured(rng, pool.windows(rng, BATCH, mixed_share=0.35).groups["log_mel"], floor)
        return log_mel[..., None] / normalisation.moments["log_mel"][1, :, None], teacher(log_mel)

    before_last_relu = keras.Model(trunk.input, trunk.layers[-2].output)
    return Lesson(trunk, before_last_relu, _map_loss(_example_targets(batch)), batch)


def mfcc_lesson(pool: Pool, teacher: Teacher, normalisation: Normalisation) -> Lesson:
    recipe = load_recipe()
    stream = recipe.streams[1]
    trunk = backbones.mfcc_trunk(recipe.design(), stream, batch_norm=True)

    def embeddings(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        windows = pool.windows(rng, BATCH)
        inputs = normalisation.apply(windows, stream.inputs[0])[:, :, None]
        return inputs, teacher(windows.groups["log_mel"]).mean(axis=(1, 2))

    examples = _example_targets(embeddings)
    mean, spread = examples.mean(axis=0), padded_spread(examples, _SPREAD_PADDING)
    guess = keras.layers.Dense(len(mean))(keras.layers.GlobalAveragePooling2D()(trunk.output))

    def batch(rng: Rng) -> tuple[np.ndarray, np.ndarray]:
        inputs, targets = embeddings(rng)
        return inputs, (targets - mean) / spread

    return Lesson(trunk, keras.Model(trunk.input, guess), keras.losses.mean_squared_error, batch)


def teach(lesson: Lesson, steps: int, checkpoint: Path) -> None:
    """Trains the lesson's trunk in place, going on from the checkpoint if there is one."""
    warm_up = steps // 50 + 1

    class Schedule(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step: Any) -> Any:
            done = ops.cast(step, "float32")
            return _PEAK_LEARNING_RATE * ops.minimum((done + 1) / warm_up, 1 - done / steps)

    student, optimiser = lesson.student, ConvolutionMuon(Schedule(), beta_2=0.99, weight_decay=0.02)
    student.compile(optimiser, lesson.loss)
    optimiser.exclude_from_weight_decay(var_names=["gamma", "beta"])
    optimiser.build(student.trainable_variables)
    if checkpoint.exists():
        student.load_weights(checkpoint)
    first = int(optimiser.iterations.numpy())
    with tqdm(range(first, steps), lesson.trunk.name, steps, initial=first, mininterval=10) as progress:
        for step in progress:
            loss = student.train_on_batch(*lesson.batch(np.random.default_rng(step)))
            if (step + 1) % _STEPS_BETWEEN_SAVES == 0 or step + 1 == steps:
                progress.set_postfix_str(f"loss {loss:.4f}")
                with atomic_path(checkpoint) as partial:
                    student.save_weights(partial)


def _recoloured(rng: Rng, log_mel: np.ndarray, floor: float) -> np.ndarray:
    """Tilts each window's spectrum, and moves some of them by up to three bands."""
    count, _, bands = log_mel.shape
    shifts = np.multiply(rng.integers(-3, 4, count), rng.random(count) < 0.4)
    for shift in np.unique(shifts[shifts != 0]):
        log_mel[shifts == shift] = log_mel[shifts == shift][..., np.clip(np.arange(bands) + shift, 0, bands - 1)]
    ripples = np.cos(np.outer(np.arange(5), np.linspace(0, np.pi, bands)))
    tilts = (rng.normal(0, 0.17, (count, 1, 5)) @ ripples).astype(np.float32)
    return np.where(log_mel > floor + 0.01, np.maximum(log_mel + tilts, floor), log_mel)


def _example_targets(batch: Callable[[Rng], tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return np.concatenate([batch(np.random.default_rng([1, seed]))[1] for seed in range(16)])


def _map_loss(examples: np.ndarray) -> Callable[[Any, Any], Any]:
    """Squared error of each cell and of each channel's mean, which is what a head will read."""
    cell_weights = padded_spread(examples, _SPREAD_PADDING) ** -2
    mean_weights = padded_spread(examples.mean(axis=(1, 2)), _SPREAD_PADDING) ** -2

    def loss(target: Any, before_relu: Any) -> Any:
        # Where the teacher is active the error skips our ReLU, so that a silent unit can come back.
        active = ops.relu(before_relu)
        cells = ops.square(ops.where(target > 0, before_relu, active) - target)
        means = ops.square(ops.mean(active - target, axis=(1, 2)))
        return ops.mean(ops.mean(cells, axis=(1, 2)) * cell_weights + means * mean_weights, axis=-1)

    return loss
