import ctypes.util

import numpy as np
import pytest
import soxr

from twinear.audio.resampler import SystemSoxr


@pytest.mark.skipif(not ctypes.util.find_library("soxr"), reason="needs the Debian package libsoxr0")
@pytest.mark.parametrize("rate", [1000, 8000, 22_050, 44_100, 48_000, 384_000])
@pytest.mark.parametrize("length", [0, 1, 30_001])
def test_the_systems_libsoxr_gives_what_python_soxr_gives_for_any_chunks(rate, length):
    rng = np.random.default_rng(rate)
    samples = rng.uniform(-1, 1, (length, 2)).astype(np.float32)[:, 0]  # not contiguous
    *chunks, last = np.split(samples, np.sort(rng.integers(0, length + 1, 12)))
    resampler = SystemSoxr(rate, 16_000)
    chunked = np.concatenate([*map(resampler.resample_chunk, chunks), resampler.resample_chunk(last, last=True)])
    np.testing.assert_array_equal(chunked, SystemSoxr(rate, 16_000).resample_chunk(samples, last=True))
    np.testing.assert_allclose(chunked, soxr.resample(samples, rate, 16_000, "HQ"), atol=1e-5)
