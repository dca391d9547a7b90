"""The bundle: all the code that a board runs, in one indexed file.

littlefs takes hundreds of reads to look up a path, so a wake that imports from one open file reads a small part of
what separate files would cost. The board's reader is `Bundle` in `hw/main.py`.
`docs/design/on-the-board.md` gives the format.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from wakepost_node.settings import USER_FOLDER
from wakepost_node.update.files import BUNDLE
from wakepost_tools.flash.plan.linking.layout import LOAD_ORDER, RADIO_UNITS

FILE = BUNDLE
DRIVERS_FOLDER = "wakepost_node/drivers"

_MAGIC = b"WPB\x01"  # The last byte is the format's version.
_HEADER = struct.Struct(">4s32sH")  # Magic, the SHA-256 of the index, and the entry count.
_ENTRY = struct.Struct(">6sII6s")  # The path's short digest, offset, size, and the contents' short digest.
PATHS = "paths"  # A file that lists the others, since the index leaves names out to spare the board's heap.
HEADER_BYTES = _HEADER.size
_RANKS = {f"{name}.mpy": rank for rank, name in enumerate(LOAD_ORDER.split())}


class Stored(NamedTuple):
    """A file as the index gives it, which is all that an update knows of the files on a board."""

    size: int
    digest: bytes


Contents = TypeVar("Contents", bytes, bytes | Stored)


def pack(files: dict[str, bytes]) -> bytes:
    """The same files always give the same bytes."""
    return head(files) + b"".join(list(members(files).values())[1:])


def members(files: Mapping[str, Contents]) -> dict[str, Contents]:
    """All that a bundle of these files holds, in order: the list of paths, the folders and the files."""
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents[:-1]}
    found: dict[str, Contents] = {PATHS: _list_paths(files)}
    found |= dict.fromkeys(sorted(folders), b"")
    # littlefs finds a place in a file from its end, so what every wake loads comes last.
    for path in sorted(files, key=lambda path: (_RANKS.get(path, -1), path)):
        found[path] = files[path] or b"\n"  # With no bytes it would be a folder.
    return found


def head(files: Mapping[str, bytes | Stored]) -> bytes:
    """The start of a bundle: its header, its index and its list of paths."""
    entries = members(files)
    index, offset = b"", _HEADER.size + _ENTRY.size * len(entries)
    for path, data in entries.items():
        index += _ENTRY.pack(key(path), offset, *stored(data))
        offset += stored(data).size
    return _HEADER.pack(_MAGIC, sha256(index).digest(), len(entries)) + index + _list_paths(files)


def listed_files(start: bytes) -> dict[str, Stored]:
    """Reverses `head`. Raises `ValueError` if it is damaged."""
    try:
        end = _HEADER.size + _ENTRY.size * _HEADER.unpack_from(start)[2]
        index = {entry[0]: Stored(*entry[2:]) for entry in _ENTRY.iter_unpack(start[_HEADER.size : end])}
        return {path: index[key(path)] for path in start[end:].decode().splitlines()}
    except (struct.error, KeyError):
        raise ValueError("the bundle's index is damaged") from None


def key(path: str) -> bytes:
    return _short_digest(path.encode())


def stored(data: bytes | Stored) -> Stored:
    return data if isinstance(data, Stored) else Stored(len(data), _short_digest(data))


def _list_paths(paths: Iterable[str]) -> bytes:
    return "\n".join(sorted(paths)).encode()


def unpack(bundle: bytes) -> dict[str, bytes]:
    """The bundle's files, by path. Any that is damaged is left out."""
    intact = dict(_intact_members(bundle))
    paths = intact.get(key(PATHS), b"").decode().splitlines()
    return {path: intact[key(path)] for path in paths if key(path) in intact}


def build_id(bundle: bytes) -> str:
    """Names the exact build: the start of the bundle's digest, in hexadecimal."""
    digest: bytes = _HEADER.unpack_from(bundle)[1]
    return digest.hex()[:12]


def without_unused(files: dict[str, bytes], names: Iterable[str]) -> dict[str, bytes]:
    """Leaves out the drivers and user's files that are not among `names`, nor mentioned by one that is kept.

    A module holds the name of whatever it imports or loads as plain text, even when it is compiled.
    """
    unused = {path for path in files if is_optional(path)}
    wanted = set(names)
    while found := {path for path in unused if module_name(path) in wanted}:
        unused -= found
        mentions = b"\0".join(files[path] for path in found)
        wanted = {name for name in map(module_name, unused) if name.encode() in mentions}
    return {path: data for path, data in files.items() if path not in unused}


def is_optional(path: str) -> bool:
    """Whether it is a driver, a user's file or a radio's code, which a bundle holds only if the device uses it."""
    return path.startswith((f"{DRIVERS_FOLDER}/", f"{USER_FOLDER}/")) or module_name(path) in RADIO_UNITS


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
