"""Summarises where the pretraining sounds lie in embedding space, as examples of "none of your classes"."""

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from twinear.features.extraction import SILENCE_POWER, Features
from twinear.features.normalisation import Normalisation
from twinear.features.windowing import clip_windows
from twinear_train.backend import keras
from twinear_train.data import acoustics
from twinear_train.data.synthesis import Rng, unit_rms
from twinear_train.pretrain import corpus
from twinear_train.recipes import Recipe

_SHARES = {"esc": 0.36, "ambient": 0.24, "samples": 0.06, "speech": 0.08, "music": 0.06, "synthetic": 0.2}
_WINDOWS_PER_CENTRE = 24


def other_arrays(
    rng: Rng,
    sources: corpus.Sources,
    recipe: Recipe,
    normalisation: Normalisation,
    embedders: list[keras.Model],
    centres: int,
) -> dict[str, np.ndarray]:
    """For each stream, k-means centres and the spread around them. Row i is the same sounds in every stream."""
    features = Features(recipe.design(), recipe.groups)
    rate, length = recipe.front_end.sample_rate, recipe.front_end.window_samples
    inputs: list[list[np.ndarray]] = [[] for _ in embedders]
    synthetic = []
    while len(inputs[0]) < centres * _WINDOWS_PER_CENTRE:
        kind = rng.choice(list(_SHARES), p=list(_SHARES.values()))
        sound = corpus.layer(rng, sources, kind, length, rate, speed_spread=0.1)
        sound = acoustics.colour(rng, sound, rate, depth_db=rng.uniform(1, 5), room=rng.random() < 0.3)
        (windows,) = clip_windows(features, 0.1 * unit_rms(corpus.over_ambience(rng, sources, sound, 0.4)))
        if windows.frame_power.max() > SILENCE_POWER:
            synthetic.append(kind == "synthetic")
            for gathered, stream in zip(inputs, recipe.streams, strict=True):
                gathered.append(normalisation.apply(windows, stream.inputs[0])[0])
    embeddings = [model.predict(np.stack(x), 128, verbose=0) for model, x in zip(embedders, inputs, strict=True)]
    members = MiniBatchKMeans(centres, batch_size=4096, n_init=1, random_state=0).fit_predict(embeddings[0])
    used, members = np.unique(members, return_inverse=True)
    arrays = {"other_synthetic": np.bincount(members, synthetic) > np.bincount(members) / 2}
    for stream, embedding in zip(recipe.streams, embeddings, strict=True):
        means = np.stack([embedding[members == centre].mean(axis=0) for centre in range(len(used))])
        arrays[f"other_centres_{stream.network}"] = means.astype(np.float16)
        arrays[f"other_spread_{stream.network}"] = (embedding - means[members]).std(axis=0)
    return arrays
