"""Decides when the cloud gets a new dictionary, and makes packs smaller with the one that `unpack` says it holds."""

from contextlib import suppress

from msgspec import UNSET

from wakepost_gateway.bridge import packs
from wakepost_gateway.bridge.packs import BadPack, Dictionary, Entry
from wakepost_gateway.bridge.packs.dictionary import MAX_EXAMPLES, Template, split
from wakepost_gateway.bridge.packs.receipt import Receipt
from wakepost_gateway.bridge.packs.small import MAX_SMALL_BYTES, MAX_SMALL_MESSAGES

# A new dictionary is worth its bytes once this share of its examples have had to be sent again without it...
MISSES_PER_EXAMPLE = 0.25
# ...or once each has been used this often, since values drift away from their example.
USES_PER_EXAMPLE = 100
MAX_TEMPLATES_PER_TOPIC = 4


class Dictionaries:
    """Nothing here is stored. After a restart, a few packs go in format 1 while the examples are gathered again."""

    def __init__(self, receipt_wait_s: int) -> None:
        self._receipt_wait_s = receipt_wait_s
        self._recent: dict[Template, Entry] = {}  # The last message of each template, oldest first.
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

    def shrink(self, payload: bytes, count: int) -> bytes:
        """Takes a new pack of `count` messages in format 1, and returns it in the format that is smaller."""
        if count > MAX_SMALL_MESSAGES or len(payload) > MAX_SMALL_BYTES:
            return payload
        pack = packs.decode(payload)
        for entry in pack.entries:
            self._remember(entry)
        if self._held is None or self._held.empty:
            return payload
        return min(payload, packs.encode_small(pack, self._held), key=len)

    def renew(self) -> Dictionary | None:
        """Returns a new dictionary to publish, if one is due."""
        count = len(self._recent)
        due = self._misses > MISSES_PER_EXAMPLE * count or self._uses > USES_PER_EXAMPLE * count
        if due and self._understood:
            self._misses = self._uses = 0
            with suppress(BadPack):  # It is too large, so the packs do without.
                entries = [entry._replace(expiry_s=None) for entry in self._recent.values()]
                return self._replace(Dictionary.of(entries, self._receipt_wait_s), set(self._recent))
        return None

    def _replace(self, dictionary: Dictionary, templates: set[Template]) -> Dictionary:
        self._published, self._published_templates, self._understood = dictionary, templates, False
        return dictionary

    def _remember(self, entry: Entry) -> None:
        if (template := split(entry)[0]) is None:
            return
        if self._recent.pop(template, None) is not None:
            self._uses += 1
            self._misses += template not in self._published_templates
        elif len(self._recent) >= MAX_EXAMPLES:
            del self._recent[next(iter(self._recent))]
        else:
            on_topic = [each for each in self._recent if each.topic == entry.topic]
            if len(on_topic) >= MAX_TEMPLATES_PER_TOPIC:
                del self._recent[on_topic[0]]
        self._recent[template] = entry
