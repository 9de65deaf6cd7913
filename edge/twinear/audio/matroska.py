"""Reads the Matroska stream that ffmpeg is asked to write: one track of float PCM, with the time of each packet."""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

# Segment, Tracks, TrackEntry, Audio, Cluster and BlockGroup hold the other elements, and are read as if flattened.
_PARENTS = {0x18538067, 0x1654AE6B, 0xAE, 0xE1, 0x1F43B675, 0xA0}
_SAMPLE_RATE, _CHANNELS, _CLUSTER_TIME, _BLOCKS = 0xB5, 0x9F, 0xE7, {0xA3, 0xA1}
_BLOCK_HEADER = struct.Struct(">xhx")  # the track, milliseconds after the cluster's time, flags


class Packet(NamedTuple):
    sample_rate: int
    channels: int
    seconds: float
    pcm: memoryview


def packets(stream: IO[bytes]) -> Iterator[Packet]:
    """Ends quietly where the stream is cut off: the writer's exit status tells that."""
    sample_rate = channels = cluster_time = 0
    while (name := _number(stream)) and (length := _number(stream)):
        if (element := int.from_bytes(name, "big")) in _PARENTS:
            continue
        size = int.from_bytes(length, "big") ^ 1 << 7 * len(length)
        if len(content := stream.read(size)) < size:
            return
        if element in _BLOCKS:
            seconds = (cluster_time + _BLOCK_HEADER.unpack_from(content)[0]) / 1000
            yield Packet(sample_rate, channels, seconds, memoryview(content)[_BLOCK_HEADER.size :])
        elif element == _CLUSTER_TIME:
            cluster_time = int.from_bytes(content, "big")
        elif element == _SAMPLE_RATE:
            sample_rate = round(struct.unpack(">d", content)[0])
        elif element == _CHANNELS:
            channels = int.from_bytes(content, "big")


def _number(stream: IO[bytes]) -> bytes:
    """Each leading zero bit of the first byte stands for one more byte."""
    first = stream.read(1)
    return first and first + stream.read(8 - first[0].bit_length())
