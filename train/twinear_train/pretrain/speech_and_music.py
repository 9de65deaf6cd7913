"""Speech and music made on the spot, with espeak-ng and FluidSynth."""

import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from twinear.audio.decoding import read_mono
from twinear_train.data.synthesis import Rng, log_uniform

SOUND_FONT = Path("/usr/share/sounds/sf2/FluidR3_GM.sf2")
_LANGUAGES = ("en", "en-us", "de", "fr", "es", "it", "pt", "nl", "pl", "sv", "fi", "tr", "id", "sw", "hu")
_VOICES = ("m1", "m2", "m3", "m4", "m7", "f1", "f2", "f3", "f4", "f5", "klatt", "klatt2", "croak", "whisper")
_DRUM_CHANNEL = 9
_BEAT_TICKS = 96  # at MIDI's default tempo a beat is half a second
_PIECE_TICKS = 12 * _BEAT_TICKS


def speech(rng: Rng, rate: int) -> np.ndarray:
    """A few sentences of nonsense in a random voice."""

    def word() -> str:
        syllables = (rng.choice(list("bdfghklmnprstvwyz")) + rng.choice(list("aeiou")) for _ in range(3))
        return "".join(syllables)[: rng.integers(2, 7)] + rng.choice(["", ",", "!", "?"], p=[0.8, 0.1, 0.05, 0.05])

    voice = f"{rng.choice(_LANGUAGES)}+{rng.choice(_VOICES)}"
    options = ["-v", voice, "-p", str(rng.integers(20, 100)), "-s", str(rng.integers(90, 230))]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "speech.wav")
        subprocess.run(["espeak-ng", *options, "-w", out, " ".join(word() for _ in range(14))], check=True)
        return read_mono(out, rate)


def music(rng: Rng, rate: int, pieces: int) -> list[np.ndarray]:
    """Six-second pieces for random General MIDI bands, sound effects included."""
    events = [(piece * _PIECE_TICKS + tick, message) for piece in range(pieces) for tick, message in _piece(rng)]
    with tempfile.TemporaryDirectory() as folder:
        score, out = Path(folder, "score.mid"), Path(folder, "music.wav")
        score.write_bytes(_midi_file(events))
        command = [
            "fluidsynth",
            "-niq",
            "-R0",
            "-C0",
            "-O",
            "float",
            "-r",
            "22050",
            "-F",
            out,
            SOUND_FONT,
            score,
        ]
        subprocess.run([str(word) for word in command], check=True, capture_output=True)
        sound = read_mono(out, rate)
    return [sound[piece * 6 * rate :][: 6 * rate] for piece in range(pieces)]


def _piece(rng: Rng) -> list[tuple[int, bytes]]:
    events = [(0, bytes([0xB0 | channel, 120, 0])) for channel in range(10)]  # silence the last piece
    effects = rng.random() < 0.2
    channels = list(range(1 if effects else rng.integers(1, 5)))
    if not effects and rng.random() < 0.55:
        channels.append(_DRUM_CHANNEL)
    scale = rng.integers(12) + np.array([12 * octave + step for octave in range(9) for step in (0, 2, 4, 5, 7, 9, 11)])
    pulse = int(log_uniform(rng, 22, 60))
    for channel in channels:
        program = rng.integers(120, 128) if effects else rng.integers(120)
        events.append((0, bytes([0xC0 | channel, program])))
        degree, chord = rng.integers(17, 44), rng.choice([1, 1, 2, 3])
        kit = [36, 38, 42, *rng.integers(35, 82, rng.integers(0, 6))]
        tick = 1
        while tick < _PIECE_TICKS - 1:
            length = pulse * (1 if channel == _DRUM_CHANNEL else rng.choice([1, 1, 2, 2, 4, 8])) * (1 + 3 * effects)
            degree = np.clip(degree + rng.integers(-2, 3), 12, 50)
            notes = rng.choice(kit, 2) if channel == _DRUM_CHANNEL else scale[degree : degree + 2 * chord : 2]
            for note in notes:
                events.append((tick, bytes([0x90 | channel, note, rng.integers(55, 127)])))
                events.append((min(tick + length, _PIECE_TICKS) - 1, bytes([0x80 | channel, note, 0])))
            tick += length
    return events


def _midi_file(events: list[tuple[int, bytes]]) -> bytes:
    track, now = bytearray(), 0
    for tick, message in sorted(events, key=lambda event: event[0]):
        wait, now = tick - now, tick
        track += bytes([0x80 | wait >> 7, wait & 0x7F]) + message
    track += b"\0\xff\x2f\0"
    return struct.pack(">4sIHHH4sI", b"MThd", 6, 0, 1, _BEAT_TICKS, b"MTrk", len(track)) + track
