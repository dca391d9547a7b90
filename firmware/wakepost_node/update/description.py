"""A board's description of itself, from which `wakepost update` builds an update of only what has changed.

It is a line of JSON, and then the start of the bundle: its header, its index and its list of paths. It holds no name
and no secret, so boards that are set up alike have the same one.
"""

import struct
from hashlib import sha256

from wakepost_node import const
from wakepost_node.payload import AS_TYPED, encode
from wakepost_node.update.files import BUNDLE, NEW_BUNDLE, NEW_SETTINGS

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from wakepost_node.board import Board

_PIECE_BYTES = const(512)
_FIRST_OFFSET_AT = const(44)  # in a bundle: the offset and size of its first file, which lists the paths


def public_settings(values: "dict[str, Any]") -> "dict[str, Any]":
    """The settings without what is secret, or particular to one device. A secret is replaced by True."""
    public = dict(values)
    del public["name"]
    for key in ("user", "secret", "psk", "psk_identity"):
        if public.get(key):
            public[key] = True
    if wifi := values.get("wifi"):
        public["wifi"] = {key: wifi[key] for key in ("ssid", "lease_s", "static") if key in wifi}
    if cellular := values.get("cellular"):
        public["cellular"] = {key: cellular[key] for key in cellular if key not in ("password", "sim_pin")}
    return public


def first_line(
    public: "dict[str, Any]", platform: "dict[str, Any]", credentials: dict[str, str]
) -> "Iterator[str]":
    """In parts, to spare a board's heap. `credentials` has the digest of each file, by the setting that names it."""
    yield '{"credentials":%s,"platform":%s,"settings":' % (encode(credentials), encode(platform))
    for number, key in enumerate(sorted(public)):
        yield "%s%s:%s" % ("," if number else "{", encode(key), encode(public.pop(key), AS_TYPED))
    yield "}}\n"


def short_digest(data: bytes) -> str:
    return bytes(sha256(data).digest()[:6]).hex()


def _own_first_line(board: "Board") -> "Iterator[str]":
    disk = board.disk()
    public = public_settings(disk.load(NEW_SETTINGS) if board.on_trial else disk.load_settings())
    credentials = {}
    for key in ("ca", "certificate", "key"):
        try:
            if public.get(key):
                with disk.open(public[key]) as file:
                    credentials[key] = short_digest(file.read())
        except OSError:  # left out, so that an update replaces it
            pass
    return first_line(public, disk.platform(), credentials)


def pieces(board: "Board") -> "Iterator[bytes]":
    """The description, in pieces that fit in a packet."""
    parts = _own_first_line(board)
    board.unload_overlays()
    encoded = [part.encode() for part in parts]
    board.unload_overlays()
    piece = b""
    while encoded:
        piece += encoded.pop(0)
        while len(piece) >= _PIECE_BYTES or (piece and not encoded):
            yield piece[:_PIECE_BYTES]
            piece = piece[_PIECE_BYTES:]
    with board.disk().open(NEW_BUNDLE if board.on_trial else BUNDLE) as file:
        file.seek(_FIRST_OFFSET_AT)
        end = sum(struct.unpack(">II", file.read(8)))
        file.seek(0)
        for start in range(0, end, _PIECE_BYTES):
            yield file.read(min(end - start, _PIECE_BYTES))
