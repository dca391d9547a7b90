"""Packs: many messages in one compressed payload. `docs/packs.md` specifies the format."""

from wakepost_gateway.bridge.packs.format import MAX_BYTES, BadPack, Entry, Pack, decode, encode

__all__ = ["MAX_BYTES", "BadPack", "Entry", "Pack", "decode", "encode"]
