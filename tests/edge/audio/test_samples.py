import array

import numpy as np
import pytest

from twinear import AudioError


class OnAnotherDevice:
    def __array__(self, *arguments, **options):
        raise TypeError("copy it to the host first")


TONE = np.sin(np.arange(16000) / 5) / 2
PCM = (TONE * 32768).astype("<i2").tobytes()
MISREAD = {
    "bytes": (PCM, "frombuffer"),
    "bytearray": (bytearray(PCM), "frombuffer"),
    "memoryview": (memoryview(PCM), "frombuffer"),
    "chunks of bytes": ([bytearray(PCM)] * 2, "frombuffer"),
    "ragged": ([[0.1, 0.2], [0.1]], "different lengths"),
    "samples with their rate": ((TONE, 16000), "different lengths"),
    "generator": ((sample for sample in TONE), "generator is not an array"),
    "None": (None, "not an array"),
    "tensor": (OnAnotherDevice(), "cannot read"),
    "text": (["a", "b"], "no agreed full scale"),
    **{f"floats at {bits} bits": (TONE * 2 ** (bits - 1), "full scale is 1") for bits in (16, 24, 32)},
    "the same beside a NaN": (np.append(TONE * 2**23, np.nan), "full scale is 1"),
}


@pytest.mark.parametrize("name", MISREAD)
def test_what_would_be_misread_is_refused_with_a_remedy(urban, name):
    samples, words = MISREAD[name]
    with pytest.raises(AudioError, match=words):
        urban.classify(samples, sample_rate=16000)
    with pytest.raises(AudioError, match=words):
        urban.stream(sample_rate=16000).feed(samples)


def test_buffers_that_state_their_type_are_read(urban):
    expected = urban.classify(np.frombuffer(PCM, "<i2"), sample_rate=16000)
    for form in (array.array("h", PCM), memoryview(PCM).cast("h")):
        assert urban.classify(form, sample_rate=16000) == expected


@pytest.mark.filterwarnings("error")
def test_floats_may_go_over_full_scale(urban, wail):
    assert urban.classify(np.append(wail() * 30, 1e300), sample_rate=16000).label == "siren"
