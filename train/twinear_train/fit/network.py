"""Trains a whole network from random weights, keeping its best epoch on the validation recordings."""

import json
import logging
from dataclasses import asdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from twinear.common.files import atomic_path
from twinear.errors import TwinearError
from twinear_train.backend import float32_policy, keras, ops
from twinear_train.data.examples import Examples, balanced_weights
from twinear_train.fit.job import Epoch, Fitted, Job, network_inputs, predict, validate
from twinear_train.networks.papers import build_network
from twinear_train.recipes import StreamRecipe

log = logging.getLogger(__name__)


class _Batches(keras.utils.PyDataset):
    """One epoch. Threads read ahead so that a GPU does not wait."""

    def __init__(self, job: Job, stream: StreamRecipe, examples: Examples, order: np.ndarray) -> None:
        super().__init__(workers=4, max_queue_size=32)
        self._job, self._stream, self._examples, self._order = job, stream, examples, order

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int) -> tuple[object, np.ndarray]:
        batch = self._examples.take(self._order[index])
        inputs = network_inputs(batch.read(), self._stream.inputs, self._job.normalisation)
        return inputs if len(inputs) > 1 else inputs[0], self._job.labels[batch.clip]


def fit_network(job: Job, stream: StreamRecipe) -> Fitted:
    settings = job.recipe.training
    training, validation = job.split()
    chances = balanced_weights(training, job.labels)
    steps = settings.steps_per_epoch or max(1, len(training) // settings.batch_size)

    network = build_network(job.recipe, stream, job.logit_count)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    network.compile(keras.optimizers.Adam(settings.learning_rate), loss)
    network.optimizer.build(network.trainable_variables)
    checkpoint = job.checkpoints / f"{stream.name}.npz"
    history, best = _restore(network, checkpoint) if checkpoint.exists() else ([], network.get_weights())

    for epoch in range(len(history), settings.epochs):
        rng = np.random.default_rng([job.seed, epoch])
        title = f"{stream.name} epoch {epoch + 1}/{settings.epochs}"
        order = rng.choice(len(training), (steps, settings.batch_size), p=chances / chances.sum())
        with tqdm(desc=title, total=steps, leave=False, disable=None) as bar:
            tick = keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: bar.update())
            fit = network.fit(_Batches(job, stream, training, order), shuffle=False, verbose=0, callbacks=[tick])
        if not np.isfinite(fit.history["loss"][0]):
            raise TwinearError(f"Training diverged in {title}", "Lower the recipe's learning_rate")
        logits = predict(network, validation, stream.inputs, job.normalisation)
        result, _ = validate(job, stream, logits, validation, fit.history["loss"][0])
        if all(result.validation_loss < earlier.validation_loss for earlier in history):
            best = network.get_weights()
        history.append(result)
        _save(network, history, best, checkpoint)
        validated = f", validation accuracy {result.validation_accuracy:.1%}" * job.is_validated
        log.info("%s: loss %.3f%s", title, result.loss, validated)

    with float32_policy():  # what is stored and converted never depends on the hardware that trained it
        network = build_network(job.recipe, stream, job.logit_count)
    network.set_weights(best)
    logits = predict(network, validation, stream.inputs, job.normalisation)
    return Fitted(network, tuple(history), validate(job, stream, logits, validation, 0)[1])


def _state(network: keras.Model) -> list[keras.Variable]:
    """With the optimiser's moments and dropout's seeds, so that a resumed run equals an unbroken one."""
    metrics = {id(variable) for variable in network.metrics_variables}
    return [variable for variable in network.variables if id(variable) not in metrics] + network.optimizer.variables


def _save(network: keras.Model, history: list[Epoch], best: list[np.ndarray], path: Path) -> None:
    arrays = {f"state_{index}": ops.convert_to_numpy(variable) for index, variable in enumerate(_state(network))}
    arrays |= {f"best_{index}": weights for index, weights in enumerate(best)}
    with atomic_path(path) as partial:
        np.savez(partial, history=json.dumps([asdict(epoch) for epoch in history]), **arrays)


def _restore(network: keras.Model, path: Path) -> tuple[list[Epoch], list[np.ndarray]]:
    with np.load(path) as arrays:
        for index, variable in enumerate(_state(network)):
            variable.assign(arrays[f"state_{index}"])
        history = [Epoch(**epoch) for epoch in json.loads(str(arrays["history"]))]
        log.info("Resuming %s after epoch %d", network.name, len(history))
        return history, [arrays[f"best_{index}"] for index in range(len(network.weights))]
