"""The declaration of one kind of record: its key prefix, its type, and its name in a report of damage.

Every record is read and written through a `Table`. A record that is damaged reads as missing, and is reported to the
operator, so code that follows a reference to another record must expect to find nothing.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

from msgspec import DecodeError, msgpack

from wakepost_gateway.store.journal import Journal

R = TypeVar("R")

_NOUNS: dict[str, tuple[str, bool]] = {}  # By prefix: each table's `noun`, and whether it is `named`.


class Table(Generic[R]):
    """The records whose keys start with `prefix`. A table that holds a single record leaves `key` empty."""

    def __init__(self, prefix: str, kind: type[R], noun: str = "", named: bool = True) -> None:
        """`noun` tells the operator what a lost record was, such as "retained message". Bookkeeping has none.

        If the table is `named`, its keys mean something to the operator too.
        """
        self.prefix = prefix
        self._decoder = msgpack.Decoder(kind)
        if noun or prefix not in _NOUNS:
            _NOUNS[prefix] = noun, named and bool(noun)

    def get(self, journal: Journal, key: str = "") -> R | None:
        data = journal.get(self.prefix + key)
        return None if data is None else self._checked(journal, self.prefix + key, data)

    def get_expected(self, journal: Journal, key: str) -> R | None:
        """For a record that another refers to. If it is missing, the whole store is checked before giving it up."""
        if (record := self.get(journal, key)) is None:
            journal.verify()
            return self.get(journal, key)
        return record

    def scan(self, journal: Journal, start: str = "") -> Iterator[tuple[str, R]]:
        """The keys that begin with `start`, and their records, in no order. It sees only what is committed."""
        for key, data in journal.scan(self.prefix + start):
            if (record := self._checked(journal, key, data)) is not None:
                yield key[len(self.prefix) :], record

    def put(self, journal: Journal, key: str, record: R) -> int:
        """Returns its size in bytes."""
        journal.put(self.prefix + key, data := self.encode(record))
        return len(data)

    def size(self, journal: Journal, key: str) -> int:
        return journal.size(self.prefix + key)

    def delete(self, journal: Journal, key: str = "") -> None:
        journal.delete(self.prefix + key)

    def encode(self, record: R) -> bytes:
        return msgpack.encode(record)

    def decode(self, data: bytes) -> R:
        return self._decoder.decode(data)

    def _checked(self, journal: Journal, key: str, data: bytes) -> R | None:
        try:
            return self.decode(data)
        except (DecodeError, UnicodeDecodeError):  # Format 1 had no checksums to catch this sooner.
            journal.discard_damaged(key)
            return None


class BytesTable(Table[bytes]):
    """A table whose records are stored as they are, without MessagePack."""

    def __init__(self, prefix: str) -> None:
        super().__init__(prefix, bytes)

    def encode(self, record: bytes) -> bytes:
        return record

    def decode(self, data: bytes) -> bytes:
        return data


def describe(key: str) -> tuple[str, str]:
    """The noun of the table that a full key belongs to, and the key within that table if it is `named`."""
    prefix = max((prefix for prefix in _NOUNS if key.startswith(prefix)), key=len, default="")
    noun, named = _NOUNS.get(prefix, ("", False))
    return noun, key[len(prefix) :] if named else ""
