"""What an update is made from and into: a board's description, and the package that the board downloads.

The firmware's `update.description` writes the first, and `update.install` reads the second.
"""

import io
import json
import struct
import zlib
from dataclasses import dataclass, field
from typing import Any

from wakepost_node.update.description import first_line, public_settings, short_digest
from wakepost_node.update.install import FORMAT
from wakepost_tools.flash.plan import bundle

# Text and bytecode are compressed apart, which saves a sixth. The board needs a buffer of one window at a time.
_MAX_WINDOW_BITS = 13
# A file's key, size and digest, and how many of its bytes are text. A size of -1 keeps the board's own copy.
_ENTRY = struct.Struct(">6si6sI")
_STRING, _BYTES, _TUPLE = 5, 6, 10  # Kinds of constant in a .mpy file.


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
        return first_line(self.settings, self.platform, self.credentials) + bundle.head(self.files)


@dataclass
class Changes:
    """What differs from a board's description."""

    settings: dict[str, Any] = field(default_factory=dict)  # The keys to set, with any secrets.
    removed: list[str] = field(default_factory=list)  # The keys to remove.
    credentials: dict[str, bytes] = field(default_factory=dict)  # By path. A setting names each.
    code: dict[str, bytes | bundle.Stored] | None = None  # All files of the new bundle, if that changes.

    def package(self, salt: str) -> bytes:
        """A random `salt` keeps the package's digest, which is its id, from confirming a guess at a password."""
        header = {
            "format": FORMAT,
            "set": self.settings,
            "remove": self.removed,
            "files": [[path, len(data)] for path, data in self.credentials.items()],
            "bundle": self.code is not None,
            "salt": salt,
        }
        text = json.dumps(header, separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode()
        first, names, rest = [len(text).to_bytes(4), text, *self.credentials.values()], [], []
        if self.code is not None:
            first.append(bundle.head(self.code)[: bundle.HEADER_BYTES])
            for path, data in bundle.members(self.code).items():
                if isinstance(data, bytes):
                    split = _text_size(data) if path.endswith(".mpy") else len(data)
                    first.append(_ENTRY.pack(bundle.key(path), *bundle.stored(data), split))
                    names.append(data[:split])
                    rest.append(data[split:])
                else:
                    first.append(_ENTRY.pack(bundle.key(path), -1, b"", 0))
        text_stream = _compress(b"".join(first + names))
        return len(text_stream).to_bytes(4) + text_stream + _compress(b"".join(rest))

    def applied_to(self, board: Description) -> Description:
        values = {key: value for key, value in board.settings.items() if key not in self.removed}
        values = public_settings(values | self.settings | {"name": ""})
        credentials = {}
        for key in ("ca", "certificate", "key"):
            if values.get(key) in self.credentials:
                credentials[key] = short_digest(self.credentials[values[key]])
            elif values.get(key) and key in board.credentials:
                credentials[key] = board.credentials[key]
        code = board.files if self.code is None else self.code
        return Description(
            values, board.platform, credentials, {path: bundle.stored(code[path]) for path in code}
        )


def _compress(data: bytes) -> bytes:
    compressor = zlib.compressobj(9, wbits=min(max(len(data).bit_length(), 9), _MAX_WINDOW_BITS), memLevel=9)
    return compressor.compress(data) + compressor.flush()


def _text_size(mpy: bytes) -> int:
    """Where a .mpy file's names and constants end, and its bytecode starts. A wrong answer only compresses worse."""
    file = io.BytesIO(mpy)

    def number() -> int:
        value = 0
        while (byte := sum(file.read(1))) > 127:
            value = (value | byte & 127) << 7
        return value | byte

    file.seek(4)
    names, constants = number(), number()
    for _ in range(min(names, len(mpy))):
        size = number()
        file.read(
            0 if size & 1 else min(size // 2 + 1, len(mpy))
        )  # An odd number stands for a built-in name.
    while constants and (kind := file.read(1)):
        constants -= 1
        if kind[0] == _TUPLE:
            constants += number()
        elif kind[0] >= _STRING:
            file.read(min(number() + (kind[0] in (_STRING, _BYTES)), len(mpy)))
    return min(file.tell(), len(mpy))
