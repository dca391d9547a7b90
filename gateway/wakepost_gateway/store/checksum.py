"""Checksums for whatever is stored, and the one error that says that stored bytes are wrong."""

from zlib import crc32


class CorruptRecord(Exception):
    """What was read from the disk is not what was written to it."""


def checksum(key: bytes, value: bytes | None) -> int:
    """It covers the key too, so that a record cannot pass for another. None stands for a deletion."""
    return crc32(key) ^ 0xFFFFFFFF if value is None else crc32(value, crc32(key))


def seal(data: bytes, key: bytes = b"") -> bytes:
    """Appends a checksum, for a store that has no other place for it."""
    return data + checksum(key, data).to_bytes(4, "big")


def unseal(sealed: bytes, key: bytes = b"") -> bytes:
    """Undoes `seal`, or raises `CorruptRecord`."""
    if seal(sealed[:-4], key) != sealed or not any(sealed):  # The checksum of nothing is all zeros.
        raise CorruptRecord("a checksum is wrong")
    return sealed[:-4]
