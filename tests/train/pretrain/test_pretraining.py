import numpy as np

from twinear.learn.dataset import read_dataset
from twinear_train.networks import backbones
from twinear_train.pretrain.corpus import UNHEARD_BACKGROUNDS, allowed_recordings
from twinear_train.recipes import load_recipe


def test_the_corpus_leaves_out_all_test_audio(shared):
    allowed = allowed_recordings(shared / "data")
    tested = {clip.recording for clip in read_dataset(shared / "data/urbansound8k")}
    tested |= {clip.recording for clip in read_dataset(shared / "data/esc10") if clip.fold == "5"}
    assert len(allowed["esc"]) > 250 and not tested & {path.stem.split("-")[1] for path in allowed["esc"]}
    backgrounds = {path.stem for path in (shared / "data/ambient").iterdir()}
    assert backgrounds - {path.stem for path in allowed["ambient"]} == set(UNHEARD_BACKGROUNDS)


def test_folding_batch_normalisation_changes_nothing():
    rng, front_end = np.random.default_rng(0), load_recipe().design()
    taught, shipped = backbones.mel_trunk(front_end, batch_norm=True), backbones.mel_trunk(front_end)
    taught.set_weights([rng.uniform(0.3, 1, w.shape) if w.ndim == 1 else w for w in taught.get_weights()])
    shipped.set_weights(list(backbones.folded_arrays(taught).values()))
    window = rng.standard_normal((2, 48, 64, 1))
    np.testing.assert_allclose(shipped.predict_on_batch(window), taught.predict_on_batch(window), atol=0.02)


def test_the_command_makes_a_file_like_the_shipped_one(cli, shared, tmp_path):
    teacher, out = shared / "models/yamnet.tflite", tmp_path / "backbones.npz"
    options = ("--teacher", teacher, "--work", tmp_path, "--out", out, "--steps", 2, "--scenes", 60)
    assert cli("pretrain", shared / "data", *options).exit_code == 0
    with np.load(out) as made:
        assert all(np.isfinite(array).all() for array in made.values())
        shipped = backbones.shipped_arrays()
        assert {name: made[name].shape[1:] for name in made} == {name: shipped[name].shape[1:] for name in shipped}
