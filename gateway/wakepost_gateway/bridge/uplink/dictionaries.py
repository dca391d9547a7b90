"""Decides when the cloud gets a new dictionary, and makes packs smaller with the one that `unpack` says it holds."""

from contextlib import suppress
from typing import Final

from msgspec import UNSET

from wakepost_gateway.bridge.packs import BadPack, Dictionary, Entry, Pack
from wakepost_gateway.bridge.packs.dictionary import MAX_EXAMPLES, Row, Template
from wakepost_gateway.bridge.packs.receipt import Receipt
from wakepost_gateway.bridge.packs.small import MAX_SMALL_BYTES, MAX_SMALL_MESSAGES, encode_rows

# A new dictionary is worth its bytes once this share of its examples have had to be sent again without it...
MISSES_PER_EXAMPLE: Final = 0.25
# ...or once each has been used this often, since values drift away from their example.
USES_PER_EXAMPLE: Final = 100
MAX_TEMPLATES_PER_TOPIC: Final = 4
# A full dictionary gives up an example only after this many messages have not used it. If the least recently used one
# always went, a larger fleet that reports in turn would lose each example just before it is needed.
UNUSED_AFTER_MESSAGES: Final = 20 * MAX_EXAMPLES


class Dictionaries:
    """Nothing here is stored. After a restart, a few packs go in format 1 while the examples are gathered again."""

    def __init__(self, receipt_wait_s: int) -> None:
        self._receipt_wait_s = receipt_wait_s
        # The last message of each template, with its number among all the messages, oldest first.
        self._recent: dict[Template, tuple[Entry, int]] = {}
        self._messages = 0
        self._published: Dictionary | None = None
        self._published_templates: set[Template] = set()
        self._held: Dictionary | None = None  # By `unpack`, according to its receipts.
        self._misses = self._uses = 0
        self._understood = False  # Whether `unpack` has shown that it gets and reads dictionaries.

    def start_again(self) -> Dictionary:
        """Returns the empty dictionary. Packs go in format 1 until `unpack` has answered it."""
        self._held, self._understood = None, False
        return self._replace(Dictionary.of([], self._receipt_wait_s), set())

    def on_receipt(self, receipt: Receipt) -> bool:
        """Returns False if `unpack` lacks the dictionary that packs have been using."""
        if self._published is not None and receipt.dictionary == self._published.id:
            self._held, self._understood = self._published, True
        elif self._held is not None and receipt.dictionary != self._held.id:
            self._held, self._understood = None, False
            return receipt.dictionary is UNSET
        return True

    def shrink(self, pack: Pack, payload: bytes) -> bytes:
        """Takes a new pack and its form in format 1, and returns it in the format that is smaller."""
        if len(pack.entries) > MAX_SMALL_MESSAGES or len(payload) > MAX_SMALL_BYTES:
            return payload
        rows = [Row(entry) for entry in pack.entries]
        for row in rows:
            if row.template:
                self._remember(row.template, row.entry)
        held = self._held
        if held is None or all(held.index_of(row.template) < 0 for row in rows):
            return payload
        small = encode_rows(pack, rows, held)
        return small if len(small) < len(payload) else payload

    def renew(self) -> Dictionary | None:
        """Returns a new dictionary to publish, if one is due."""
        count = len(self._recent)
        due = self._misses > MISSES_PER_EXAMPLE * count or self._uses > USES_PER_EXAMPLE * count
        if due and self._understood:
            self._misses = self._uses = 0
            with suppress(BadPack):  # It is too large, so the packs do without.
                entries = [entry._replace(expiry_s=None) for entry, _ in self._recent.values()]
                return self._replace(Dictionary.of(entries, self._receipt_wait_s), set(self._recent))
        return None

    def _replace(self, dictionary: Dictionary, templates: set[Template]) -> Dictionary:
        self._published, self._published_templates, self._understood = dictionary, templates, False
        return dictionary

    def _remember(self, template: Template, entry: Entry) -> None:
        recent = self._recent
        self._messages += 1
        if recent.pop(template, None) is not None:
            self._uses += 1
            self._misses += template not in self._published_templates
        elif len(recent) >= MAX_EXAMPLES:
            oldest = next(iter(recent))
            if self._messages - recent[oldest][1] < UNUSED_AFTER_MESSAGES:
                return
            del recent[oldest]
        else:
            on_topic = [each for each, (other, _) in recent.items() if other.topic == entry.topic]
            if len(on_topic) >= MAX_TEMPLATES_PER_TOPIC:
                del recent[on_topic[0]]
        recent[template] = entry, self._messages
