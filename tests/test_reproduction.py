import numpy as np

from benchmarks.reproduce.su import folds_to_test
from benchmarks.reproduce.trials import Trial, verdict
from twinear.learn.dataset import Clip


def test_the_whole_data_set_is_tested_on_all_ten_folds():
    clips = [Clip(str(fold), "siren", str(fold), str(fold)) for fold in range(10, 0, -1)]
    assert folds_to_test(clips) == (tuple(map(str, range(1, 11))),) * 2
    assert folds_to_test([clips[0], *clips[-3:]]) == (("1", "2", "10"), ("10",))


def test_a_lead_that_rests_on_one_recording_decides_nothing():
    def trials(recordings):
        return [Trial(np.arange(200) >= misses, np.zeros(200, int), recordings) for misses in (0, 20)]

    better, worse = trials(np.arange(200))
    assert verdict(better, worse)[1] == "held" and verdict(worse, better)[1] == "did not hold"
    lead, outcome = verdict(*trials(np.arange(200) // 20))
    assert lead.startswith("+10.0") and outcome == "undecided"
