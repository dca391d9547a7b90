"""Packs: many messages in one compressed payload. `docs/reference/pack-protocol.md` specifies them."""

from wakepost_gateway.bridge.packs.dictionary import Dictionary
from wakepost_gateway.bridge.packs.small import SMALL_MAGIC, UnknownDictionary, decode, encode_small
from wakepost_gateway.bridge.packs.standalone import MAX_BYTES, BadPack, Entry, Pack, encode

__all__ = [
    "MAX_BYTES",
    "SMALL_MAGIC",
    "BadPack",
    "Dictionary",
    "Entry",
    "Pack",
    "UnknownDictionary",
    "decode",
    "encode",
    "encode_small",
]
