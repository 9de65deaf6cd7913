"""The only code that touches PortAudio. microphone.py runs it as a process of its own.

A hung driver blocks PortAudio calls for good, and only a fresh start sees a replugged device. A process can be killed.
It imports next to nothing, to stay small.

Standard input: one line of numbers, `index rate channels rate channels ...`. Its end stops the process.
Standard output: a line that lists the devices and one that gives the format or the refusal, as Python literals; then
chunks of float32, each the seconds of audio lost before it and then its samples.
"""

import _thread
import os
import struct
import sys
import time


def _send(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def _say(message: object) -> None:
    _send(ascii(message).encode() + b"\n")


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def main(pyaudio_folder: str, chunks_per_second: int) -> None:
    sys.path.append(pyaudio_folder)
    import pyaudio

    audio = pyaudio.PyAudio()
    try:
        default = audio.get_default_input_device_info()["index"]
    except OSError:
        default = None
    found = map(audio.get_device_info_by_index, range(audio.get_device_count()))
    _say(
        [
            (index, str(info["name"]), info["maxInputChannels"], int(info["defaultSampleRate"]), index == default)
            for index, info in enumerate(found)
            if info["maxInputChannels"] > 0
        ]
    )
    if not (request := sys.stdin.readline()):
        return
    _thread.start_new_thread(_exit_with_parent, ())

    index, *formats = map(int, request.split())
    for rate, channels in zip(formats[::2], formats[1::2], strict=True):
        frames = rate // chunks_per_second
        # Floats, because PortAudio dithers whenever it narrows samples, and a dead input would then look like noise.
        options = {"rate": rate, "channels": channels, "format": pyaudio.paFloat32, "frames_per_buffer": frames}
        options |= {"input": True, "input_device_index": index}
        try:
            stream = audio.open(**options)
            break
        except OSError as error:
            refusal = str(error.strerror)
    else:
        _say(refusal)
        return
    _say((rate, channels))

    # Blocking reads, because on Python 3.10 PyAudio 0.2.11 ends a stream after its first callback.
    lost = 0.0
    read_before_last = last_read = time.monotonic()
    while True:
        try:
            samples = stream.read(frames)
        except OSError as error:
            if error.errno != pyaudio.paInputOverflowed:
                raise
            stream = audio.open(**options)  # PyAudio closes a stream that overflows
            # PortAudio reports an overflow one read late, and does not say how much it dropped.
            now = time.monotonic()
            lost += max(now - read_before_last - frames / rate, frames / rate)
            read_before_last = last_read = now
        else:
            read_before_last, last_read = last_read, time.monotonic()
            _send(struct.pack("f", lost) + samples)
            lost = 0.0


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]))
    finally:
        os._exit(0)  # closing a stream is one of the calls that can hang
