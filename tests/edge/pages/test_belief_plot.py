import numpy as np
import pytest
import soundfile

import twinear
from twinear.pages.spectrogram import _mel_columns
from twinear_train.data.toy_data import toy_clip


@pytest.mark.parametrize("seconds", [0.05, 3])
def test_classify_draws_both_streams_and_the_fusion(cli, tmp_path, seconds):
    soundfile.write(sound := tmp_path / "$\\bad{$.wav", toy_clip("siren", 0, seconds), 16000)
    assert cli("classify", sound, "--plot", tmp_path / "a.svg").exit_code == 0
    drawn = (tmp_path / "a.svg").read_text()
    assert all(text in drawn for text in ("lmc stream", "mc stream", "fused", "unknown", "$\\bad{$.wav"))


def test_a_long_spectrogram_is_thinned_and_keeps_its_time_axis(tmp_path):
    sound = np.zeros(600 * 16000)
    sound[450 * 16000 :][:320] = toy_clip("hiss", 0, 0.02)
    soundfile.write(tmp_path / "a.wav", sound, 16000)
    columns, seconds = _mel_columns(twinear.load().features, tmp_path / "a.wav")
    assert seconds == 600 and len(columns) <= 4000
    assert columns.sum(axis=1).argmax() / len(columns) * seconds == pytest.approx(450, abs=0.3)
