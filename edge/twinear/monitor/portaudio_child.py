"""The only code that touches PortAudio. It runs as a small process of its own, started by microphone.py.

A hung driver blocks PortAudio calls for good, and only a fresh start sees a replugged device. A process can be killed.

Standard input: one JSON line, [device index, [[rate, channels], ...]]. Its end stops the process.
Standard output: a JSON line of devices; a JSON line with the format opened; then blocks, each an overflow byte and PCM.
"""

import _thread
import json
import os
import sys

BLOCKS_PER_SECOND = 10


def _send(content: bytes) -> None:
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError:
        os._exit(0)


def _say(message: object) -> None:
    _send(json.dumps(message).encode() + b"\n")


def main() -> None:
    sys.path.append(sys.argv[1])
    import pyaudio

    audio, announced = pyaudio.PyAudio(), _thread.allocate_lock()
    try:
        default = audio.get_default_input_device_info()["index"]
    except OSError:
        default = None
    found = map(audio.get_device_info_by_index, range(audio.get_device_count()))
    _say(
        [
            [info["index"], info["name"], info["maxInputChannels"], int(info["defaultSampleRate"]), index == default]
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

    index, formats = json.loads(request)
    with announced:
        for rate, channels in formats:
            options = {"input_device_index": index, "frames_per_buffer": rate // BLOCKS_PER_SECOND}
            try:
                audio.open(rate, channels, pyaudio.paInt16, input=True, stream_callback=forward, **options)
            except OSError as error:
                refusal = error.strerror
            else:
                _say({"rate": rate, "channels": channels})
                break
        else:
            _say({"error": refusal})
    sys.stdin.read()


if __name__ == "__main__":
    main()
    os._exit(0)  # closing a stream is one of the calls that can hang
