"""Small images for pages, on a device that has no image library."""

import struct
import zlib

import numpy as np


def png(pixels: np.ndarray, palette: np.ndarray) -> bytes:
    """`pixels` is (rows, columns) of indices into `palette`, which is (colours, 4) RGBA."""
    palette = palette.astype(np.uint8)
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 3, 0, 0, 0),
        b"PLTE": palette[:, :3].tobytes(),
        b"tRNS": palette[:, 3].tobytes(),
        b"IDAT": zlib.compress(np.pad(pixels.astype(np.uint8), [(0, 0), (1, 0)]).tobytes()),  # 0: a row has no filter
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
