"""Checksums for whatever is stored, and the one error that says that stored bytes are wrong."""

from typing import Final

from zlib_ng.zlib_ng import crc32  # The same CRC-32 as zlib's, with the processor's own instructions.

# `crc32` gives up the GIL for more than this. Unless the value is large, getting it back takes longer than the sum.
PIECE_BYTES: Final = 5120
MAX_PIECES: Final = 200


class CorruptRecord(Exception):
    """What was read from the disk is not what was written to it."""


def checksum(key: bytes, value: bytes | None) -> int:
    """It covers the key too, so that a record cannot pass for another. None stands for a deletion."""
    crc = crc32(key)
    if value is None:
        return crc ^ 0xFFFFFFFF
    if not PIECE_BYTES < len(value) <= MAX_PIECES * PIECE_BYTES:
        return crc32(value, crc)
    view = memoryview(value)
    for start in range(0, len(value), PIECE_BYTES):
        crc = crc32(view[start : start + PIECE_BYTES], crc)
    return crc


def seal(data: bytes, key: bytes = b"") -> bytes:
    """Appends a checksum, for a store that has no other place for it."""
    return data + checksum(key, data).to_bytes(4, "big")


def unseal(sealed: bytes, key: bytes = b"") -> bytes:
    """Undoes `seal`, or raises `CorruptRecord`."""
    if seal(sealed[:-4], key) != sealed or not any(sealed):  # The checksum of nothing is all zeros.
        raise CorruptRecord("a checksum is wrong")
    return sealed[:-4]
