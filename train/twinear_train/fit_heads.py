"""Fits a linear head on each pretrained backbone.

Heads are cheap, so one is trained for each fold of recordings, without that fold, and one more on everything.
The first kind gives every clip a held-out answer for calibration; the last is the one that ships.
"""

from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from twinear.features import Features
from twinear.windowing import clip_windows
from twinear_train import augment, backbones
from twinear_train.backend import float32_policy, keras, layers
from twinear_train.examples import Examples, balanced_weights
from twinear_train.job import Fitted, Job, network_inputs, predict_batch, validate

MAX_WINDOWS = 120_000  # embeddings held in memory; larger data is sampled
_STEPS_PER_EPOCH = 100
_IDLE_WINDOWS = 400
_DRAWS_PER_CENTRE = 4
# Weights of the examples of `other`, where each class weighs 1.
_IDLE_WEIGHT, _PRETRAINING_WEIGHT, _BACKGROUND_WEIGHT = 0.5, 3.0, 2.0
# Shares of a class's windows whose nearest kin is no nearer than a centre that the class claims.
_CLAIM_RECORDED, _CLAIM_SYNTHETIC = 0.7, 0.15
# The heads learn to be right together, which lets each mend the other's mistakes, and a little to be right alone.
_ALONE_WEIGHT = 0.1


@dataclass(frozen=True, eq=False)
class _Embedded:
    """One stream's embeddings."""

    embedder: keras.Model
    clips: np.ndarray  # (windows, width)
    idle: np.ndarray  # generated hiss and hum
    centres: np.ndarray  # of the sounds heard in pretraining
    around_centres: np.ndarray  # _DRAWS_PER_CENTRE for each

    @property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the pretraining sounds, so that no held-out recording has a say in them."""
        return self.centres.mean(axis=0), _spread(self.around_centres)

    def standardised(self) -> np.ndarray:
        values, (mean, spread) = np.vstack([self.clips, self.idle, self.around_centres]), self._moments
        values -= mean
        values /= spread
        return values

    def with_head(self, heads: layers.Dense, logit_count: int, name: str) -> keras.Model:
        """The whole network, ending in the last of the heads with the standardisation folded in."""
        (kernel, bias), (mean, spread) = heads.get_weights(), self._moments
        kernel = kernel[:, -logit_count:] / spread[:, None]
        head = layers.Dense(logit_count, dtype="float32", name="logits")
        network = keras.Model(self.embedder.input, head(self.embedder.output), name=name)
        head.set_weights([kernel, bias[-logit_count:] - mean @ kernel])
        return network


def fit_heads(job: Job) -> list[Fitted]:
    examples, weights = _sample(job)
    embedded = _embed(job, examples)
    fold_count = job.folds.max() + 1
    heard = job.folds[examples.clip][:, None] != np.arange(fold_count + 1)  # (windows, heads)
    idle = np.full((_IDLE_WINDOWS, fold_count + 1), _IDLE_WEIGHT / _IDLE_WINDOWS)
    unclaimed = np.stack([_unclaimed(job, examples, weights * column, embedded[0]) for column in heard.T], axis=1)
    pretraining = unclaimed.repeat(_DRAWS_PER_CENTRE, axis=0) * _PRETRAINING_WEIGHT / len(embedded[0].around_centres)
    head_weights = np.vstack([_rebalanced(job, examples, weights[:, None] * heard), idle, pretraining])
    return _fit(job, examples, embedded, head_weights)


def _sample(job: Job) -> tuple[Examples, np.ndarray]:
    """Beyond MAX_WINDOWS, keeps each window by a chance in proportion to its weight."""
    _, members, sizes = np.unique(job.recordings, return_inverse=True, return_counts=True)
    # Ninety clips of one recording teach less than ninety recordings do.
    weights = balanced_weights(job.examples, job.labels, sizes[members] ** -0.5)
    if len(weights) <= MAX_WINDOWS:
        return job.examples, weights
    chances = np.minimum(1, weights * MAX_WINDOWS / weights.sum())
    kept = np.random.default_rng(job.seed).random(len(weights)) < chances
    return job.examples.take(kept), weights[kept] / chances[kept]


def _rebalanced(job: Job, examples: Examples, weights: np.ndarray) -> np.ndarray:
    """Gives each class the weight 1 again in every head, whatever its fold took away."""
    labels, totals = job.labels[examples.clip], np.zeros((job.logit_count, weights.shape[1]))
    np.add.at(totals, labels, weights)
    totals[job.class_count] /= _BACKGROUND_WEIGHT
    return weights / np.maximum(totals, 1e-30)[labels]


def _embed(job: Job, examples: Examples) -> list[_Embedded]:
    recipe, arrays, rng = job.recipe, backbones.shipped_arrays(), np.random.default_rng(job.seed)
    features, settings = Features(recipe.design(), recipe.groups), recipe.front_end
    idle_sounds = (
        augment.idle_microphone(rng, settings.window_samples, settings.sample_rate) for _ in range(_IDLE_WINDOWS)
    )
    idle = [next(clip_windows(features, sound)) for sound in idle_sounds]
    with float32_policy():
        embedders = [backbones.embedder(recipe.design(), stream, arrays, job.yamnet_file) for stream in recipe.streams]

    clips = [np.empty((len(examples), model.output_shape[1]), np.float32) for model in embedders]
    with tqdm(desc="Embedding", total=len(examples), leave=False, disable=None) as bar:
        done = 0
        for windows in examples.batches(64):
            for stream, model, out in zip(recipe.streams, embedders, clips, strict=True):
                out[done : done + len(windows)] = predict_batch(
                    model, network_inputs(windows, stream.inputs, job.normalisation)
                )
            done += len(windows)
            bar.update(len(windows))

    embedded = []
    for stream, model, out in zip(recipe.streams, embedders, clips, strict=True):
        idle_inputs = np.concatenate([job.normalisation.apply(windows, stream.inputs[0]) for windows in idle])
        centres = arrays[f"other_centres_{stream.network}"].astype(np.float32)
        draws = centres.repeat(_DRAWS_PER_CENTRE, axis=0)
        draws += rng.standard_normal(draws.shape, np.float32) * arrays[f"other_spread_{stream.network}"]
        idle_embeddings = np.concatenate([predict_batch(model, [part]) for part in np.split(idle_inputs, 8)])
        embedded.append(_Embedded(model, out, idle_embeddings, centres, draws))
    return embedded


def _unclaimed(job: Job, examples: Examples, weights: np.ndarray, embedded: _Embedded) -> np.ndarray:
    """Which pretraining centres are none of the user's classes.

    A class claims a centre that is as close to it as its own recordings often are to each other. A synthetic
    siren never comes as close as a real one, so synthetic centres are claimed from further away.
    """
    rng, origin, spread = (
        np.random.default_rng(job.seed),
        embedded.centres.mean(axis=0),
        _spread(embedded.centres),
    )

    def directions(embeddings: np.ndarray) -> np.ndarray:
        offsets = (embeddings - origin) / spread
        return offsets / np.linalg.norm(offsets, axis=1, keepdims=True)

    centres, free = directions(embedded.centres), np.ones(len(embedded.centres), bool)
    claims = np.where(backbones.shipped_arrays()["other_synthetic"], _CLAIM_SYNTHETIC, _CLAIM_RECORDED)
    for label in range(job.class_count):
        chances = weights * (job.labels[examples.clip] == label) * job.is_clean(examples)
        if not chances.any():
            continue
        chosen = np.unique(rng.choice(len(chances), 400, p=chances / chances.sum()))
        own, recordings = directions(embedded.clips[chosen]), job.recordings[examples.clip[chosen]]
        kinship = np.where(recordings[:, None] != recordings, own @ own.T, -1).max(axis=1)
        if kinship.max() > -1:
            free &= (centres @ own.T).max(axis=1) < np.quantile(kinship, claims)
    return free


def _spread(embeddings: np.ndarray) -> np.ndarray:
    """Padded, so that a nearly constant channel's rounding to int8 is not magnified."""
    spread = embeddings.std(axis=0)
    return spread + 0.1 * spread.mean()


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


def _fit(job: Job, examples: Examples, embedded: list[_Embedded], weights: np.ndarray) -> list[Fitted]:
    settings, streams, heads = job.recipe.training, job.recipe.streams, weights.shape[1]
    inputs = [each.standardised() for each in embedded]
    labels = np.pad(job.labels[examples.clip], (0, len(weights) - len(examples)), constant_values=job.class_count)
    chances, rng = weights[:, -1] / weights[:, -1].sum(), np.random.default_rng(job.seed)
    relative = (weights / weights.sum(axis=0) / np.maximum(chances, 1e-30)[:, None]).astype(np.float32)
    model, denses = _heads_model(job, [values.shape[1] for values in inputs], heads)
    outputs = len(streams) + 1

    scored = np.flatnonzero(job.is_clean(examples) & (job.folds[examples.clip] >= 0))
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
