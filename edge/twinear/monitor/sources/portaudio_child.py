"""The only code that touches PortAudio. microphone.py runs it as a process of its own.

A hung driver blocks PortAudio calls for good, and only a fresh start sees a replugged device. A process can be killed.
It imports next to nothing, to stay small.

Standard input: one line of numbers, `index rate channels rate channels ...`. Its end stops the process.
Standard output: a line that lists the devices and one that gives the format or the refusal, as Python literals; then
chunks, each an overflow byte and PCM.
"""

import _thread
import os
import sys


def _send(content: bytes) -> None:
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError:
        os._exit(0)


def _say(message: object) -> None:
    _send(ascii(message).encode() + b"\n")


def main(package_folder: str, chunks_per_second: int) -> None:
    sys.path.append(package_folder)
    import pyaudio

    audio, announced = pyaudio.PyAudio(), _thread.allocate_lock()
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

    def forward(pcm: bytes, frames: int, times: object, flags: int) -> tuple[None, int]:
        with announced:
            _send(bytes([bool(flags & pyaudio.paInputOverflow)]) + pcm)
        return None, pyaudio.paContinue

    index, *formats = map(int, request.split())
    with announced:
        for rate, channels in zip(formats[::2], formats[1::2], strict=True):
            options = {"input_device_index": index, "frames_per_buffer": rate // chunks_per_second}
            try:
                audio.open(rate, channels, pyaudio.paInt16, input=True, stream_callback=forward, **options)
            except OSError as error:
                refusal = str(error.strerror)
            else:
                _say((rate, channels))
                break
        else:
            _say(refusal)
    sys.stdin.read()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
    os._exit(0)  # closing a stream is one of the calls that can hang
