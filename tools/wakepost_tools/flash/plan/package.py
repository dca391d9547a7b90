"""What an update is made from and into: a board's description, and the package that the board downloads.

The firmware's `update.description` writes the first, and `update.install` reads the second.
"""

import json
import struct
import zlib
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from wakepost_node.update import mpy
from wakepost_node.update.description import first_line, public_settings, short_digest
from wakepost_node.update.install import FORMAT
from wakepost_node.update.new_bundle import ENTRY, NEXT_KEY
from wakepost_tools.flash.plan import bundle

CREDENTIAL_KEYS = ("ca", "certificate", "key")  # The settings that name a certificate or key file.
_MAX_WINDOW_BITS = 13  # The board needs a block of heap of the window's size.
_STRATEGIES = (zlib.Z_DEFAULT_STRATEGY, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY)
_LAST_BLOCK = b"\x03\x00"  # An empty one, which ends a deflate stream [RFC 1951 3.2.3].


@dataclass
class Description:
    settings: dict[str, Any]  # As `public_settings` leaves them.
    platform: dict[str, Any]  # See `board.Disk.platform`.
    credentials: dict[str, str]  # The digest of each certificate and key file, by the setting that names it.
    files: dict[str, bundle.Stored]  # Those of its bundle, by path.

    @classmethod
    def parse(cls, data: bytes) -> "Description":
        line, _, head = data.partition(b"\n")
        return cls(**json.loads(line), files=bundle.listed_files(head))

    def encode(self) -> bytes:
        line = "".join(first_line(dict(self.settings), self.platform, self.credentials))
        return line.encode() + bundle.head(self.files)


@dataclass
class Changes:
    """What differs from a board's description."""

    settings: dict[str, Any] = field(default_factory=dict)  # The keys to set, with any secrets.
    removed: list[str] = field(default_factory=list)  # The keys to remove.
    credentials: dict[str, bytes] = field(default_factory=dict)  # By path. A setting names each.
    code: dict[str, bytes | bundle.Stored] | None = None  # All files of the new bundle, if that changes.

    def package(self, board: Description, salt: str) -> bytes:
        """A random `salt` keeps the package's digest, which is its id, from confirming a guess at a password."""
        splitter = _Splitter()
        index = b"" if self.code is None else splitter.add_bundle(self.code, board.files)
        header = {
            "format": FORMAT,
            "set": self.settings,
            "remove": self.removed,
            "files": [[path, len(data)] for path, data in self.credentials.items()],
            "streams": [len(stream) for stream in splitter.streams] if index else [],
            "salt": salt,
        }
        line = json.dumps(header, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode() + b"\n"
        return _compress([line + b"".join(self.credentials.values()), index, *map(bytes, splitter.streams)])

    def applied_to(self, board: Description) -> Description:
        values = {key: value for key, value in board.settings.items() if key not in self.removed}
        values = public_settings(values | self.settings | {"name": ""})
        credentials = {}
        for key in CREDENTIAL_KEYS:
            if values.get(key) in self.credentials:
                credentials[key] = short_digest(self.credentials[values[key]])
            elif values.get(key) and key in board.credentials:
                credentials[key] = board.credentials[key]
        code = board.files if self.code is None else self.code
        return Description(
            values, board.platform, credentials, {path: bundle.stored(code[path]) for path in code}
        )


class _Splitter(mpy.MpyWalker):
    """Splits files into the streams from which the firmware's `update.new_bundle` puts them together."""

    def __init__(self) -> None:
        self.streams = [bytearray() for _ in range(mpy.STREAM_COUNT)]
        self._numbers: dict[bytes, int] = {}  # Of the names so far.
        self._file = b""

    def add_bundle(self, code: dict[str, bytes | bundle.Stored], old: dict[str, bundle.Stored]) -> bytes:
        """Adds the files that the board lacks. Returns the bundle's header, and an `ENTRY` for each file."""
        index, members = bundle.head(code)[: bundle.HEADER_BYTES], bundle.members(code)
        if code.keys() == old.keys():
            members[bundle.PATHS] = bundle.stored(members[bundle.PATHS])
        in_old_order = set(pairwise(["", *bundle.members(old)]))
        for previous, path in pairwise(["", *members]):
            key = NEXT_KEY if (previous, path) in in_old_order else bundle.key(path)
            if isinstance(data := members[path], bundle.Stored):
                index += struct.pack(ENTRY, key, -1, b"", False)
                continue
            is_mpy = path.endswith(".mpy") and _Splitter().add(data, True)
            self.add(data, is_mpy)
            index += struct.pack(ENTRY, key, *bundle.stored(data), is_mpy)
        return index

    def add(self, file: bytes, is_mpy: bool) -> bool:
        """Returns False, and leaves the streams useless, if the file is not what `is_mpy` says."""
        self._file, self.at = file, 0
        try:
            if is_mpy:
                self.walk()
        except EOFError:
            return False
        self.move(mpy.TEXT, len(file) - self.at)
        return True

    def move(self, stream: int, size: int) -> bytes:
        data = self._file[self.at : self.at + size]
        if len(data) < size:
            raise EOFError
        self.at += size
        self.streams[stream] += data
        return data

    def move_name(self) -> None:
        names, start = self.streams[mpy.NAMES], len(self.streams[mpy.NAMES])
        self.move_spelling(mpy.NAMES)
        name = bytes(names[start:])
        high, low = divmod(self._numbers.get(name, mpy.NEW_NAME << 8), 256)
        self.streams[mpy.NAME_HIGH].append(min(high, mpy.NEW_NAME))
        if high < mpy.NEW_NAME:
            self.streams[mpy.NAME_LOW].append(low)
            del names[start:]
        else:
            self._numbers.setdefault(name, len(self._numbers))


def _compress(parts: list[bytes]) -> bytes:
    """One zlib stream [RFC 1950]. Each part is compressed in its own best way, unless the parts are too small."""
    whole = b"".join(parts)
    window_bits = min(max(len(whole).bit_length(), 9), _MAX_WINDOW_BITS)

    def blocks(part: bytes, strategy: int) -> bytes:
        compressor = zlib.compressobj(9, wbits=-window_bits, memLevel=9, strategy=strategy)
        return compressor.compress(part) + compressor.flush(zlib.Z_SYNC_FLUSH)

    together = zlib.compress(whole, 9, window_bits)
    apart = b"".join(min((blocks(part, each) for each in _STRATEGIES), key=len) for part in parts)
    header, checksum = together[:2], together[-4:]
    return min(together, header + apart + _LAST_BLOCK + checksum, key=len)
