import numpy as np
import pytest

from twinear_train.backend import keras
from twinear_train.networks import causal
from twinear_train.networks.causal_front_end import front_end


@pytest.mark.parametrize("name", causal.BACKBONES)
def test_hop_by_hop_with_folded_weights_equals_the_whole_clip_as_trained(name):
    keras.utils.set_random_seed(0)
    trained, rng = causal.backbone(name, front_end(), 5 * 24, batch_norm=True), np.random.default_rng(0)
    for variable in trained.weights:
        if variable.name in ("gamma", "beta", "moving_mean", "moving_variance"):
            variable.assign(variable + rng.uniform(0, 0.3, variable.shape).astype("f"))
    features = rng.standard_normal((1, *trained.input.shape[1:]), np.float32)
    streaming = causal.backbone(name, front_end(), 24, streaming=True)
    causal.set_weights(streaming, causal.weight_arrays(trained))

    state, hops = [np.zeros(port.shape, np.float32) for port in streaming.inputs[1:]], []
    for hop in np.split(features, 5, axis=1):
        embedding, *state = streaming.predict_on_batch([hop, *state])
        hops.append(embedding)
    whole = trained.predict_on_batch(features)
    assert whole.std(axis=1).mean() > 0.01
    np.testing.assert_allclose(np.concatenate(hops, axis=1), whole, atol=2e-3)
