"""A dictionary: one recent message for each topic and shape, which small packs refer to instead of repeating it."""

import zlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from wakepost_gateway.bridge.packs import standalone
from wakepost_gateway.bridge.packs.columns import MAX_DECIMALS, NUMBER, form_of, scaled
from wakepost_gateway.bridge.packs.standalone import BadPack, Entry, Pack

MAGIC = b"WD\x02"
HEADER_BYTES = 5
MAX_DICTIONARY_BYTES = 4000  # So that it cannot hold up an alarm.
MAX_EXAMPLES = 300  # The packs of a larger fleet are large enough to compress well alone.
MAX_EXAMPLE_BYTES = 1000
MAX_EXAMPLE_NUMBERS = 40


class Template(NamedTuple):
    """All of a message but its numbers and its expiry."""

    topic: str
    texts: tuple[bytes, ...]  # Before, between and after the numbers.
    qos: int
    retain: bool
    properties: bytes


class Example(NamedTuple):
    template: Template
    values: list[int]  # Its numbers, times 10 ** MAX_DECIMALS.


class Dictionary:
    def __init__(self, payload: bytes) -> None:
        """`payload` is a message from `<site>/dictionary`. Anything else raises `BadPack`."""
        if not payload.startswith(MAGIC) or not HEADER_BYTES <= len(payload) <= MAX_DICTIONARY_BYTES:
            raise BadPack("it is not a dictionary")
        self.payload = payload
        self.id = zlib.crc32(payload)
        self.receipt_wait_s = int.from_bytes(payload[len(MAGIC) : HEADER_BYTES])
        self.empty = not self.examples

    @staticmethod
    def of(entries: Sequence[Entry], receipt_wait_s: int) -> "Dictionary":
        """Raises `BadPack` if the dictionary would be too large."""
        examples = standalone.encode(Pack(bytes(8), list(entries))) if entries else b""
        return Dictionary(MAGIC + receipt_wait_s.to_bytes(2) + examples)

    @property
    def examples(self) -> list[Example]:
        return _decode_examples(self.payload[HEADER_BYTES:])

    @cached_property
    def indexes(self) -> dict[Template, int]:
        """The index of each template's example. Only encoding needs it."""
        return {example.template: index for index, example in enumerate(self.examples)}


def split(entry: Entry) -> tuple[Template | None, list[bytes]]:
    """A message's template and its numbers. The template is None if a dictionary may not hold the message."""
    topic, payload, qos, retain, properties, _ = entry
    if len(topic.encode()) + len(payload) + len(properties) > MAX_EXAMPLE_BYTES:
        return None, []
    pieces = NUMBER.split(payload)
    if len(pieces) // 2 > MAX_EXAMPLE_NUMBERS:
        return None, []
    return Template(topic, tuple(pieces[::2]), qos, retain, properties), pieces[1::2]


@lru_cache(maxsize=256)  # `unpack` may hold thousands of dictionaries, which are far smaller while encoded.
def _decode_examples(data: bytes) -> list[Example]:
    examples: list[Example] = []
    for entry in standalone.decode(data).entries if data else []:
        template, numbers = split(entry)
        if template is None or len(examples) == MAX_EXAMPLES:
            raise BadPack("it holds more than a dictionary may")
        examples.append(Example(template, [scaled(text, form_of(text), MAX_DECIMALS) for text in numbers]))
    return examples
