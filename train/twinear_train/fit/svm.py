"""The SVM baseline: fitted by scikit-learn, then written as Keras layers so that a run holds no pickle."""

import numpy as np
from sklearn.svm import SVC

from twinear_train.backend import float32_policy, keras, layers, ops
from twinear_train.data.examples import balanced_weights
from twinear_train.fit.job import Fitted, Job, predict, validate
from twinear_train.networks.papers import frame_statistics, stream_inputs
from twinear_train.recipes import StreamRecipe

_MAX_WINDOWS = 10_000  # an SVM's cost grows with the square of this
_PENALTY = 10


def fit_svm(job: Job, stream: StreamRecipe) -> Fitted:
    training, validation = job.split()
    chosen = np.sort(np.random.default_rng(job.seed).permutation(len(training))[:_MAX_WINDOWS])
    weights, training = balanced_weights(training, job.labels)[chosen] + 1e-12, training.take(chosen)
    labels = job.labels[training.clip]

    with float32_policy():
        (window,) = stream_inputs(job.recipe, stream)
        statistics = frame_statistics(window)
        vectors = predict(keras.Model(window, statistics), training, stream.inputs, job.normalisation)
        gamma = float(1 / vectors.var(axis=0).sum())
        coefficients, intercepts = np.zeros((len(vectors), job.logit_count)), np.zeros(job.logit_count)
        for label in range(job.logit_count):  # one against the rest
            if label not in labels:  # all of the background may be held out with its recording
                intercepts[label] = -1
                continue
            machine = SVC(C=_PENALTY, gamma=gamma).fit(vectors, labels == label, weights / weights.mean())
            coefficients[machine.support_, label] = machine.dual_coef_[0]
            intercepts[label] = machine.intercept_[0]

        # exp(-gamma |x - v|²) = exp(2 gamma x·v - gamma |v|² - gamma |x|²)
        products, decision = layers.Dense(len(vectors)), layers.Dense(job.logit_count, name="logits")
        kernel = ops.exp(products(statistics) - gamma * ops.sum(ops.square(statistics), axis=1, keepdims=True))
        network = keras.Model(window, decision(kernel), name=stream.name)
    products.set_weights([2 * gamma * vectors.T, -gamma * np.square(vectors).sum(axis=1)])
    decision.set_weights([coefficients, intercepts])
    logits = predict(network, validation, stream.inputs, job.normalisation)
    return Fitted(network, (), validate(job, stream, logits, validation, 0)[1])
