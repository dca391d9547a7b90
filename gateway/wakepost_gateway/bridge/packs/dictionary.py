"""A dictionary: one recent message for each topic and shape, which small packs refer to instead of repeating it."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Final

from wakepost_gateway.bridge.packs import standalone
from wakepost_gateway.bridge.packs.body import MAX_DECIMALS
from wakepost_gateway.bridge.packs.numbers import parse_number, rescale, split_numbers, template_of
from wakepost_gateway.bridge.packs.standalone import BadPack, Entry, Pack

MAGIC: Final = b"WD\x02"
HEADER_BYTES: Final = 5
MAX_DICTIONARY_BYTES: Final = 4000  # So that it cannot hold up an alarm.
MAX_EXAMPLES: Final = 300  # The packs of a larger fleet are large enough to compress well alone.
MAX_EXAMPLE_BYTES: Final = 1000
MAX_EXAMPLE_NUMBERS: Final = 40


# All of a message but its numbers and its expiry: the topic, the payload's shape, QoS, retain flag and properties.
Template = tuple[object, ...]


class Row:
    """A message, split at its numbers."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self.template: Template = ()  # It is empty if a dictionary may not hold the message.
        self.texts: tuple[bytes, ...] = ()  # The shape: what is before, between and after the numbers.
        self.numbers: list[bytes] = []
        topic, payload, qos, retain, properties, _ = entry
        if len(topic.encode()) + len(payload) + len(properties) <= MAX_EXAMPLE_BYTES:
            self.texts, self.numbers = split_numbers(payload)
            if len(self.numbers) <= MAX_EXAMPLE_NUMBERS:
                self.template = topic, self.texts, qos, retain, properties


class Example:
    def __init__(self, row: Row) -> None:
        self.row = row
        self.format = template_of(list(row.texts))
        self.values = [rescale(*parse_number(text), MAX_DECIMALS) for text in row.numbers]


class Dictionary:
    def __init__(self, payload: bytes) -> None:
        """`payload` is a message from `<site>/dictionary`. Anything else raises `BadPack`."""
        if not payload.startswith(MAGIC) or not HEADER_BYTES <= len(payload) <= MAX_DICTIONARY_BYTES:
            raise BadPack("it is not a dictionary")
        self.payload = payload
        self.id = zlib.crc32(payload)
        self.receipt_wait_s = int.from_bytes(payload[len(MAGIC) : HEADER_BYTES])
        self.empty = not self.examples
        self._indexes: dict[Template, int] = {}

    @staticmethod
    def of(entries: Sequence[Entry], receipt_wait_s: int) -> "Dictionary":
        """Raises `BadPack` if the dictionary would be too large."""
        examples = standalone.encode(Pack(bytes(8), list(entries))) if entries else b""
        return Dictionary(MAGIC + receipt_wait_s.to_bytes(2) + examples)

    @property
    def examples(self) -> list[Example]:
        return _decode_examples(self.payload[HEADER_BYTES:])

    def index_of(self, template: Template) -> int:
        """The index of the template's example, or -1. Only encoding needs it."""
        if not self._indexes:
            self._indexes = {example.row.template: index for index, example in enumerate(self.examples)}
        return self._indexes.get(template, -1)


@lru_cache(maxsize=256)  # `unpack` may hold thousands of dictionaries, which are far smaller while encoded.
def _decode_examples(data: bytes) -> list[Example]:
    examples: list[Example] = []
    for entry in standalone.decode(data).entries if data else []:
        row = Row(entry)
        if not row.template or len(examples) == MAX_EXAMPLES:
            raise BadPack("it holds more than a dictionary may")
        examples.append(Example(row))
    return examples
