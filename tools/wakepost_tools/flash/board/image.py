"""The MicroPython image: downloaded once, and checked before each use."""

import struct
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from platformdirs import user_cache_path

from wakepost_boards import Profile
from wakepost_gateway.errors import UserError
from wakepost_tools.provision.files import read_bytes, write_private

MAX_IMAGE_BYTES = 16 * 2**20
DOWNLOAD_TIMEOUT_S = 30

# The formats are in ESP-IDF's guide, under "App Image Format" and "Partition Tables".
_CHIPS = {0: "esp32", 2: "esp32s2", 5: "esp32c3", 9: "esp32s3", 12: "esp32c2", 13: "esp32c6", 23: "esp32c5"}
_HEADER = struct.Struct("<BB10xH9x?")  # Magic, segments, chip, and whether a SHA-256 follows.
_SEGMENT = struct.Struct("<4xI")  # Length.
_PARTITION = struct.Struct("<2sBxI24x")  # Magic, type, offset.
_IMAGE_MAGIC, _PARTITION_MAGIC, _APPLICATION = 0xE9, b"\xaa\x50", 0
_TABLE_OFFSET, _TABLE_BYTES = 0x8000, 0xC00  # The partition table's place in flash.


def cached_image(profile: Profile) -> Path:
    return user_cache_path("wakepost") / f"{sha256(profile.image.url.encode()).hexdigest()[:16]}.bin"


def fetch_image(profile: Profile) -> Path:
    """The path of the profile's image in the cache. It is downloaded if it is missing or damaged."""
    path, url = cached_image(profile), profile.image.url
    if path.exists() and not _find_problem(read_bytes(path), profile, profile.image.sha256):
        return path
    advice = "Try again, or get the image another way and give it with --image FILE."
    try:
        with urlopen(url, timeout=DOWNLOAD_TIMEOUT_S) as response:
            image = response.read(MAX_IMAGE_BYTES + 1)
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(f"Cannot download {url}: {getattr(error, 'reason', error)}. {advice}") from None
    if problem := _find_problem(image, profile, profile.image.sha256):
        raise UserError(f"The download from {url} {problem}. {advice}")
    write_private(path, image)
    return path


def check_image(path: Path, profile: Profile) -> None:
    """Checks an image that the user supplied. It may be any build, so only its own headers and digests apply."""
    if problem := _find_problem(read_bytes(path), profile, None):
        raise UserError(f"{path} {problem}. The usual image for this board is {profile.image.url}")


def _find_problem(image: bytes, profile: Profile, pinned_sha256: str | None) -> str | None:
    """What is wrong with the image, as the end of a sentence, or None if nothing is."""
    if pinned_sha256:
        matches = sha256(image).hexdigest() == pinned_sha256.lower()
        return None if matches else "does not have the SHA-256 that the board's profile gives"
    incomplete = "is not a whole image, with bootloader, partition table and application"
    if not _HEADER.size < len(image) <= MAX_IMAGE_BYTES or image[0] != _IMAGE_MAGIC:
        return incomplete
    if (chip := _CHIPS.get(_HEADER.unpack_from(image)[2], "another chip")) != profile.chip:
        return f"is for {chip}, but the board has {profile.chip}"
    flash = bytes(profile.image.offset) + image
    try:
        table = _PARTITION.iter_unpack(flash[_TABLE_OFFSET : _TABLE_OFFSET + _TABLE_BYTES])
        starts = [start for magic, kind, start in table if (magic, kind) == (_PARTITION_MAGIC, _APPLICATION)]
        if not starts:
            return incomplete
        if _is_intact(flash[profile.image.offset :]) and _is_intact(flash[starts[0] :]):
            return None
    except struct.error:
        pass
    return "is damaged or cut short"


def _is_intact(program: bytes) -> bool:
    """Whether a bootloader or application is complete and matches the SHA-256 appended to it, if it has one."""
    magic, segments, _, has_digest = _HEADER.unpack_from(program)
    end = _HEADER.size
    for _ in range(segments):
        end += _SEGMENT.size + _SEGMENT.unpack_from(program, end)[0]
    end += 16 - end % 16  # A checksum byte, padded to 16.
    if magic != _IMAGE_MAGIC or end > len(program):
        return False
    return not has_digest or sha256(program[:end]).digest() == program[end : end + 32]
