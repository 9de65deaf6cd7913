"""Fits a linear head on each pretrained backbone.

Heads are cheap, so one is trained for each fold of recordings, without that fold, and one more on everything.
The first kind gives every clip a held-out answer for calibration; the last is the one that ships.
"""

import numpy as np
from tqdm import tqdm

from twinear_train.backend import float32_policy, keras, layers
from twinear_train.data.examples import Examples, balanced_weights
from twinear_train.fit.embeddings import DRAWS_PER_CENTRE, IDLE_WINDOWS, Embedded, embed, unclaimed_centres
from twinear_train.fit.job import Fitted, Job, validate

MAX_WINDOWS = 120_000  # embeddings held in memory; larger data is sampled
_STEPS_PER_EPOCH = 100
# Weights of the examples of `other`, where each class weighs 1.
_IDLE_WEIGHT, _PRETRAINING_WEIGHT, _BACKGROUND_WEIGHT = 0.5, 3.0, 2.0
# The main loss is on the product of the heads, so each corrects the other. Each head's own loss has this weight.
_ALONE_WEIGHT = 0.1


def fit_heads(job: Job) -> list[Fitted]:
    examples, weights = _sample(job)
    embedded = embed(job, examples)
    fold_count = job.folds.max() + 1
    heard = job.folds[examples.clip][:, None] != np.arange(fold_count + 1)  # (windows, heads)
    idle = np.full((IDLE_WINDOWS, fold_count + 1), _IDLE_WEIGHT / IDLE_WINDOWS)
    unclaimed = np.stack(
        [unclaimed_centres(job, examples, weights * column, embedded[0]) for column in heard.T], axis=1
    )
    pretraining = unclaimed.repeat(DRAWS_PER_CENTRE, axis=0) * _PRETRAINING_WEIGHT / len(embedded[0].around_centres)
    negatives = np.vstack([idle, pretraining]) * job.recipe.method.builtin_negatives
    head_weights = np.vstack([_rebalanced(job, examples, weights[:, None] * heard), negatives])
    return _fit(job, examples, embedded, head_weights)


def _sample(job: Job) -> tuple[Examples, np.ndarray]:
    """Beyond MAX_WINDOWS, keeps each window by a chance in proportion to its weight."""
    _, members, sizes = np.unique(job.recordings, return_inverse=True, return_counts=True)
    # Clips of one recording are alike, so each counts for less.
    weights = balanced_weights(job.examples, job.labels, sizes[members] ** -0.5)
    if len(weights) <= MAX_WINDOWS:
        return job.examples, weights
    chances = np.minimum(1, weights * MAX_WINDOWS / weights.sum())
    kept = np.random.default_rng(job.seed).random(len(weights)) < chances
    return job.examples.take(kept), weights[kept] / chances[kept]


def _rebalanced(job: Job, examples: Examples, weights: np.ndarray) -> np.ndarray:
    """Gives each class the weight 1 again in every head, whatever its fold took away."""
    labels, totals = job.labels[examples.clip], np.zeros((job.class_count + 1, weights.shape[1]))
    np.add.at(totals, labels, weights)
    totals[job.class_count] /= _BACKGROUND_WEIGHT
    return weights / np.maximum(totals, 1e-30)[labels]


def _heads_model(job: Job, widths: list[int], heads: int) -> tuple[keras.Model, list[layers.Dense]]:
    """From each stream's embedding to (heads, logits) for each stream, and last for their product."""
    settings = job.recipe.training
    with float32_policy():
        penalty = keras.regularizers.L2(settings.l2 / heads)  # the loss is a mean over the heads, so this is too
        inputs = [keras.Input((width,)) for width in widths]
        denses = [
            layers.Dense(heads * job.logit_count, kernel_initializer="zeros", kernel_regularizer=penalty)
            for _ in widths
        ]
        alone = [layers.Reshape((heads, job.logit_count))(dense(x)) for dense, x in zip(denses, inputs, strict=True)]
        model = keras.Model(inputs, [*alone, layers.Add()(alone)])
    rate = keras.optimizers.schedules.CosineDecay(settings.learning_rate, _steps(job) * settings.epochs)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), [loss] * (len(widths) + 1), [*[_ALONE_WEIGHT] * len(widths), 1])
    return model, denses


def _steps(job: Job) -> int:
    return job.recipe.training.steps_per_epoch or _STEPS_PER_EPOCH


def _fit(job: Job, examples: Examples, embedded: list[Embedded], weights: np.ndarray) -> list[Fitted]:
    settings, streams, heads = job.recipe.training, job.recipe.streams, weights.shape[1]
    inputs = [each.standardised() for each in embedded]
    labels = np.pad(job.labels[examples.clip], (0, len(weights) - len(examples)), constant_values=job.class_count)
    chances, rng = weights[:, -1] / weights[:, -1].sum(), np.random.default_rng(job.seed)
    relative = (weights / weights.sum(axis=0) / np.maximum(chances, 1e-30)[:, None]).astype(np.float32)
    model, denses = _heads_model(job, [values.shape[1] for values in inputs], heads)
    outputs = len(streams) + 1

    scored = np.flatnonzero(job.is_scored(examples))
    validation, epochs = examples.take(scored), []
    for _ in tqdm(range(settings.epochs), "Heads", leave=False, disable=None):
        losses = np.zeros(len(streams))
        for batch in rng.choice(len(chances), (_steps(job), settings.batch_size), p=chances):
            targets = labels[batch, None].repeat(heads, axis=1)
            _, *alone, _ = model.train_on_batch(
                [x[batch] for x in inputs], [targets] * outputs, [relative[batch]] * outputs
            )
            losses += np.divide(alone, _steps(job))
        results = []
        for stream, dense, values, loss in zip(streams, denses, inputs, losses, strict=True):
            kernel, bias = dense.get_weights()
            logits = (values @ kernel + bias).reshape(len(values), heads, -1)[scored, job.folds[validation.clip]]
            results.append(validate(job, stream, logits, validation, loss))
        epochs.append([epoch for epoch, _ in results])

    networks = [
        each.with_head(dense, job.logit_count, s.name) for each, dense, s in zip(embedded, denses, streams, strict=True)
    ]
    return list(map(Fitted, networks, zip(*epochs, strict=True), [held_out for _, held_out in results]))
