"""Audio for pinned answers. Integer arithmetic makes the same samples on every machine, so never change it."""

import numpy as np

RATE = 16_000
_TURN = 1 << 16


def _triangle(hertz):
    return np.abs(np.cumsum(hertz * _TURN // RATE) % _TURN - _TURN // 2) - _TURN // 4


def _noise(length):
    state = np.arange(length, dtype=np.int64)
    for _ in range(3):
        state = ((state >> 16) ^ state) * 0x45D9F3B & 0xFFFFFFFF
    return (state >> 16) - 32768


def signals():
    """Each lasts 3.2 s, so that the last window is one of its own."""
    time = np.arange(RATE * 16 // 5, dtype=np.int64)
    noise, steady = _noise(len(time)), np.ones_like(time)
    rumble = np.convolve(noise, np.ones(12, np.int64), "same") // 12
    made = {
        "wail": _triangle(700 + np.abs(time % (2 * RATE) - RATE) // 24) + noise // 64,
        "chord": (np.sign(_triangle(410 * steady)) + np.sign(_triangle(505 * steady))) * 4000 * (time % RATE < 11000),
        "bangs": rumble * (RATE - time % RATE) ** 2 // RATE**2 * (RATE - time % RATE) ** 2 // RATE**2,
        "rattle": noise * (800 - time % 800) ** 3 // 800**3 // 2 + rumble // 8,
        "hiss": noise // 100,
    }
    return {name: samples.astype(np.int16) for name, samples in made.items()}
