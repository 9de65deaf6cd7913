"""Floors for the shipped models on real clips that neither they nor their backbones were trained on."""

from collections import Counter

import pytest

import twinear
from twinear.learn.dataset import read_dataset

# Clips answered correctly, of those in the fold. `unknown` counts as wrong. Each floor is about 5 points under the
# measured count, and at least one clip under it.
URBAN = {
    "air_conditioner": (86, 100),
    "car_horn": (26, 33),
    "children_playing": (73, 100),
    "dog_bark": (66, 100),
    "drilling": (56, 100),
    "engine_idling": (47, 93),
    "gun_shot": (30, 32),
    "jackhammer": (82, 96),
    "siren": (61, 83),
    "street_music": (84, 100),
}
EVERYDAY = {
    "baby_cry": (7, 8),
    "chainsaw": (6, 8),
    "clock_tick": (7, 8),
    "dog_bark": (7, 8),
    "fire_crackling": (6, 8),
    "helicopter": (7, 8),
    "person_sneeze": (6, 8),
    "rain": (4, 8),
    "rooster": (7, 8),
    "sea_waves": (6, 8),
}


@pytest.mark.parametrize(
    ("model", "data", "fold", "floors"), [("urban", "urbansound8k", "10", URBAN), ("everyday", "esc10", "5", EVERYDAY)]
)
def test_every_class_keeps_its_accuracy(shared, model, data, fold, floors):
    classifier, right, total = twinear.load(model), Counter(), Counter()
    for clip in read_dataset(shared / "data" / data):
        if clip.fold == fold:
            label = clip.label.split(" - ")[-1].lower().replace(" ", "_")  # ESC-10's folders read "001 - Dog bark"
            right[label] += classifier.classify(clip.path).label == label
            total[label] += 1
    assert total == {label: clips for label, (_, clips) in floors.items()}
    assert {label: right[label] for label, (floor, _) in floors.items() if right[label] < floor} == {}
