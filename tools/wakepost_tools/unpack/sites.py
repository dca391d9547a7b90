"""The sites that `unpack` serves: which topics are theirs, their dictionaries, and the receipts that each is owed."""

from collections.abc import Sequence

from wakepost_gateway.bridge.packs import BadPack, Dictionary, Pack
from wakepost_gateway.bridge.packs.receipt import MAX_RECEIPT_RANGES, Receipt
from wakepost_gateway.config.schema import check_site
from wakepost_gateway.config.types import BRIDGE_TOPICS
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import NEVER
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import has_control_character, has_wildcard, is_too_long, matches

MAX_FILTERS = 500
DICTIONARIES_PER_SITE = 3  # Packs that are on their way may still use an earlier one.
ALLOWED_PROPERTIES = (
    props.PAYLOAD_FORMAT,
    props.CONTENT_TYPE,
    props.RESPONSE_TOPIC,
    props.CORRELATION_DATA,
    props.USER_PROPERTY,
)


class SiteFilters:
    def __init__(self, filters: Sequence[str]) -> None:
        """Raises `ValueError` unless each is a site, in which any level may be +."""
        if len(filters) > MAX_FILTERS:
            raise ValueError(f"there are more than {MAX_FILTERS} sites. Use a filter such as acme/+")
        for each in filters:
            levels = each.split("/")
            if any(has_wildcard(level) and level != "+" for level in levels):
                raise ValueError(
                    f"site {each!r} may have only + as a wildcard, for a whole level, as in acme/+"
                )
            if "," in each and all("/" in part for part in each.split(",")):
                raise ValueError(f"site {each!r} looks like a list. Give --site once for each")
            check_site("/".join("any" if level == "+" else level for level in levels))
        # A broker would deliver a pack once for each filter that matches it.
        self.filters = sorted(
            {each for each in filters if not any(other != each and matches(other, each) for other in filters)}
        )
        self.many = len(self.filters) > 1 or has_wildcard(self.filters[0])

    def __contains__(self, site: str) -> bool:
        return any(matches(each, site) for each in self.filters)

    def check(self, site: str, pack: Pack) -> None:
        """Raises `BadPack` unless every message is valid MQTT, on a topic of the site that sent the pack."""
        for topic in {entry.topic for entry in pack.entries}:
            parent, _, last = topic.rpartition("/")
            # A device's status may look like that of a site within this one.
            is_reserved = last in BRIDGE_TOPICS and (parent == site or (last != "status" and parent in self))
            if not topic.startswith(site + "/") or is_reserved:
                raise BadPack(f"it names {topic[:200]!r}, which is not a device's topic under {site}/")
            if has_wildcard(topic) or has_control_character(topic) or is_too_long(topic):
                raise BadPack(f"it names {topic[:200]!r}, which is not a valid topic")
        for encoded in {entry.properties for entry in pack.entries}:
            try:
                properties = props.decode_properties(encoded, props.IN_PUBLISH)
            except ProtocolError as error:
                raise BadPack(f"it holds bad properties: {error.detail}") from None
            if properties.without(*ALLOWED_PROPERTIES).items:
                raise BadPack("it holds properties that no message may have")


class Site:
    """None of this is stored. After a restart, the gateway resends what was not confirmed, and repeats are dropped."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.dictionaries: list[Dictionary] = []  # The latest first.
        self.receipt_at = NEVER
        self.wants_resend = True
        self.forbidden = False  # Whether the broker did not let us publish its last pack.
        self.has_news = False  # Whether a pack has been done since the last receipt.
        self._done: list[range] = []  # Of pack ids.

    @property
    def receipt_is_full(self) -> bool:
        return len(self._done) >= MAX_RECEIPT_RANGES // 2

    def add_dictionary(self, dictionary: Dictionary) -> None:
        earlier = [each for each in self.dictionaries if each.payload != dictionary.payload]
        self.dictionaries = [dictionary, *earlier][:DICTIONARIES_PER_SITE]

    def add_done(self, pack_id: bytes) -> None:
        number, self.has_news = int.from_bytes(pack_id), True
        if self._done and number == self._done[-1].stop:
            self._done[-1] = range(self._done[-1].start, number + 1)
        elif not any(number in each for each in self._done):
            self._done.append(range(number, number + 1))
            del self._done[:-MAX_RECEIPT_RANGES]

    def take_receipt(self, busy: bool) -> Receipt:
        """While packs of this site are `busy` here, a request to resend would bring those again, so it waits."""
        receipt = Receipt(
            [(f"{each.start:016x}", each.stop - each.start) for each in self._done],
            self.wants_resend and not busy and not self.forbidden,
            self.dictionaries[0].id if self.dictionaries else None,
        )
        self.wants_resend &= not receipt.resend
        self.has_news = False
        del self._done[:-1]  # The next receipt repeats the last range, in case this one is lost.
        return receipt
