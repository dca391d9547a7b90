"""The bundle: all the code that a board runs, in one indexed file.

littlefs takes hundreds of reads to look up a path, so a wake that imports from one open file reads a small part of
what separate files would cost. The board's reader is `Bundle` in `hw/main.py`, and `docs/firmware.md` gives the format.
"""

import struct
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import PurePosixPath

from wakepost_node.settings import USER_FOLDER

FILE = "bundle.a"
DRIVERS_FOLDER = "wakepost_node/drivers"

_MAGIC = b"WPB\x01"  # The last byte is the format's version.
_HEADER = struct.Struct(">4s32sH")  # Magic, the SHA-256 of all that follows the header, and the entry count.
_ENTRY = struct.Struct(">6sII6s")  # The path's short digest, offset, size, and the contents' short digest.
_PATHS = "paths"  # A file that lists the others, since the index leaves names out to spare the board's heap.


def pack(files: dict[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    members = {_PATHS: "\n".join(sorted(files)).encode()} | dict.fromkeys(sorted(folders), b"")
    members |= {path: files[path] or b"\n" for path in sorted(files)}  # With no bytes it would be a folder.
    index, offset = b"", _HEADER.size + _ENTRY.size * len(members)
    for path, data in members.items():
        index += _ENTRY.pack(_short_digest(path.encode()), offset, len(data), _short_digest(data))
        offset += len(data)
    body = index + b"".join(members.values())
    return _HEADER.pack(_MAGIC, sha256(body).digest(), len(members)) + body


def unpack(bundle: bytes) -> dict[str, bytes]:
    """The bundle's files, by path. Any that is damaged is left out."""
    intact = dict(_intact_members(bundle))
    paths = intact.get(_short_digest(_PATHS.encode()), b"").splitlines()
    return {path.decode(): intact[key] for path in paths if (key := _short_digest(path)) in intact}


def build_id(bundle: bytes) -> str:
    """Names the exact build: the start of the bundle's digest, in hexadecimal."""
    digest: bytes = _HEADER.unpack_from(bundle)[1]
    return digest.hex()[:12]


def without_unused(files: dict[str, bytes], names: Iterable[str]) -> dict[str, bytes]:
    """Leaves out the drivers and user's files that are not among `names`, nor mentioned by one that is kept.

    A module holds the name of whatever it imports or loads as plain text, even when it is compiled.
    """
    unused = {path for path in files if path.startswith((f"{DRIVERS_FOLDER}/", f"{USER_FOLDER}/"))}
    wanted = set(names)
    while found := {path for path in unused if module_name(path) in wanted}:
        unused -= found
        mentions = b"\0".join(files[path] for path in found)
        wanted = {name for name in map(module_name, unused) if name.encode() in mentions}
    return {path: data for path, data in files.items() if path not in unused}


def module_name(path: str) -> str:
    """The name by which the settings, or another file, refer to a driver or a user's file or package."""
    inside = path.removeprefix(f"{DRIVERS_FOLDER}/").removeprefix(f"{USER_FOLDER}/")
    return inside.partition("/")[0].partition(".")[0]


def _intact_members(bundle: bytes) -> Iterator[tuple[bytes, bytes]]:
    try:
        for number in range(_HEADER.unpack_from(bundle)[2]):
            key, offset, size, digest = _ENTRY.unpack_from(bundle, _HEADER.size + number * _ENTRY.size)
            if _short_digest(data := bundle[offset : offset + size]) == digest:
                yield key, data
    except struct.error:  # It is cut short.
        return


def _short_digest(data: bytes) -> bytes:
    return sha256(data).digest()[:6]
