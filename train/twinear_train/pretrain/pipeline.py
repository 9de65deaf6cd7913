"""From recordings and a teacher to backbones.npz. Every stage resumes from the work folder."""

import shutil
from pathlib import Path

import numpy as np

from twinear.common.files import atomic_path
from twinear.errors import TwinearError
from twinear.features.normalisation import Normalisation
from twinear_train.backend import keras
from twinear_train.data.scaling import fit_normalisation
from twinear_train.networks import backbones
from twinear_train.pretrain import corpus, distillation, negatives, speech_and_music
from twinear_train.pretrain.pool import Pool
from twinear_train.recipes import load_recipe

_SCENES_PER_CENTRE = 80


def pretrain(data: Path, teacher_file: Path, work: Path, out: Path, *, steps: int, scenes: int) -> None:
    _check_inputs(data)
    recipe, teacher, pool = load_recipe(), distillation.Teacher(teacher_file), Pool(data, work, scenes)
    normalisation = pool_normalisation(pool)
    arrays = normalisation.to_arrays()
    for make_lesson, lesson_steps in (distillation.mel_lesson, steps), (distillation.mfcc_lesson, steps // 2):
        keras.utils.set_random_seed(0)
        lesson = make_lesson(pool, teacher, normalisation)
        distillation.teach(lesson, lesson_steps, work / f"{lesson.trunk.name}.weights.h5")
        arrays |= backbones.folded_arrays(lesson.trunk)

    rng, rate = np.random.default_rng(scenes), recipe.front_end.sample_rate
    centres = max(10, scenes // _SCENES_PER_CENTRE)
    sources = corpus.recorded_sources(data, rate) | corpus.generated_sources(rng, rate, centres // 2)
    embedders = [backbones.embedder(recipe.design(), stream, arrays) for stream in recipe.streams]
    arrays |= negatives.other_arrays(rng, sources, recipe, normalisation, embedders, centres)
    with atomic_path(out) as partial, partial.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def pool_normalisation(pool: Pool) -> Normalisation:
    rng = np.random.default_rng(0)
    normalisation = fit_normalisation(pool.windows(rng, 2000).groups, load_recipe().groups)
    normalisation.moments["log_mel"][:] = [[0], [backbones.LOG_MEL_SPREAD]]
    return normalisation


def _check_inputs(data: Path) -> None:
    if not ((data / "esc10").is_dir() and (data / "ambient").is_dir()):
        raise TwinearError(f"{data} lacks esc10/ or ambient/", "Lay it out as docs/data.md describes")
    installed = shutil.which("espeak-ng") and shutil.which("fluidsynth")
    if not (installed and speech_and_music.SOUND_FONT.exists() and corpus.SONIC_PI_SAMPLES.exists()):
        raise TwinearError(
            "Pretraining needs some Debian packages",
            "Install espeak-ng fluidsynth fluid-soundfont-gm sonic-pi-samples",
        )
