"""The control packets (section 3), and the application message that PUBLISH carries.

MQTT 3.1 and 3.1.1 use the same classes, with no properties and with their return codes turned into reason codes.

The code that every message passes through is written for mypyc. `i64` is an `int` that it keeps in a machine word.
`mypyc_attr` exempts a class from garbage collection, and reuses a freed object.
`if len(data)` compiles to less than `if data`.
"""

import math
from typing import Final

from mypy_extensions import i64, mypyc_attr

from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.properties import Properties

V31: Final = 3
V311: Final = 4
V5: Final = 5
BRIDGE_FLAG: Final = 0x80  # Mosquitto's bridges add this to the protocol version.

CONNECT: Final = 1
CONNACK: Final = 2
PUBLISH: Final = 3
PUBACK: Final = 4
PUBREC: Final = 5
PUBREL: Final = 6
PUBCOMP: Final = 7
SUBSCRIBE: Final = 8
SUBACK: Final = 9
UNSUBSCRIBE: Final = 10
UNSUBACK: Final = 11
PINGREQ: Final = 12
PINGRESP: Final = 13
DISCONNECT: Final = 14

NEVER: Final = math.inf  # As a deadline.
NO_EXPIRY: Final = -1  # As a Message Expiry Interval: the property is absent.
MAX_PACKET_SIZE: Final = 268_435_460

# The reason code that each CONNACK return code of MQTT 3.1.1 stands for.
RETURN_CODES: Final = [
    reasons.SUCCESS,
    reasons.UNSUPPORTED_PROTOCOL_VERSION,
    reasons.CLIENT_IDENTIFIER_NOT_VALID,
    reasons.SERVER_UNAVAILABLE,
    reasons.BAD_USER_NAME_OR_PASSWORD,
    reasons.NOT_AUTHORIZED,
]


def fixed_flags(kind: i64) -> i64:
    """The low four bits of the first byte, for every packet but PUBLISH [MQTT-2.1.3-1]."""
    return 2 if kind in (PUBREL, SUBSCRIBE, UNSUBSCRIBE) else 0


@mypyc_attr(acyclic=True, free_list_len=1)
class Message:
    """An application message. One object serves all its subscribers, so it is not changed once routed."""

    def __init__(
        self,
        topic: str,
        payload: bytes,
        qos: i64 = 0,
        retain: bool = False,
        properties: bytes = b"",
        expires_at: float = NEVER,
    ) -> None:
        self.topic = topic
        self.payload = payload
        self.qos = qos
        self.retain = retain
        self.properties = properties  # The properties that are forwarded to subscribers, still encoded.
        self.expires_at = expires_at  # On the gateway's own clock.
        self.batch: i64 = 0  # The batch that must be committed before this message is sent or acknowledged.
        self.checked = False  # Whether its properties are known to be safe to forward: see `forwarding.py`.

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload) + len(self.properties)

    def expiry_s(self, now: float) -> int:
        """The Message Expiry Interval to pass on: what is left of it [MQTT-3.3.2-6]."""
        if self.expires_at == NEVER:
            return NO_EXPIRY
        return max(0, math.ceil(self.expires_at - now - 0.001))


@mypyc_attr(acyclic=True)
class Packet:
    """The base of all packets. PINGREQ and PINGRESP, which have no fields, use it directly."""

    def __init__(self, kind: i64) -> None:
        self.kind = kind


class Will:
    def __init__(self, message: Message, delay_s: int = 0, expiry_s: int = NO_EXPIRY) -> None:
        self.message = message
        self.delay_s = delay_s
        self.expiry_s = expiry_s


class Connect(Packet):
    def __init__(
        self,
        client_id: str,
        clean_start: bool = True,
        keep_alive_s: int = 0,
        properties: Properties | None = None,
        will: Will | None = None,
        username: str | None = None,
        password: bytes | None = None,
    ) -> None:
        self.kind = CONNECT
        self.client_id = client_id
        self.clean_start = clean_start
        self.keep_alive_s = keep_alive_s
        self.properties = properties or Properties()
        self.will = will
        self.username = username
        self.password = password
        self.is_bridge = False  # Mosquitto's bridges say so, in versions before MQTT 5.


class Connack(Packet):
    def __init__(
        self, reason: int, session_present: bool = False, properties: Properties | None = None
    ) -> None:
        self.kind = CONNACK
        self.reason = reason
        self.session_present = session_present
        self.properties = properties or Properties()


@mypyc_attr(acyclic=True, free_list_len=1)
class Publish(Packet):
    """A message on one hop. The QoS and retain flag here are the hop's, and may differ from the message's."""

    def __init__(self, message: Message, qos: i64, retain: bool, packet_id: i64 = 0) -> None:
        self.kind = PUBLISH
        self.message = message
        self.qos = qos
        self.retain = retain
        self.packet_id = packet_id
        self.topic = message.topic  # Empty if a topic alias replaces it.
        self.duplicate = False
        self.expiry_s = NO_EXPIRY
        self.alias: i64 = 0
        self.subscription_ids = b""  # Encoded as properties.


@mypyc_attr(acyclic=True, free_list_len=1)
class Ack(Packet):
    """PUBACK, PUBREC, PUBREL or PUBCOMP. `detail` is the reason string."""

    def __init__(self, kind: i64, packet_id: i64, reason: i64 = 0, detail: str = "") -> None:
        self.kind = kind
        self.packet_id = packet_id
        self.reason = reason
        self.detail = detail


class Subscription:
    """A topic filter with its options (section 3.8.3.1)."""

    def __init__(
        self,
        topic_filter: str,
        qos: int = 0,
        no_local: bool = False,
        retain_as_published: bool = False,
        retain_handling: int = 0,
        identifier: int = 0,
    ) -> None:
        self.topic_filter = topic_filter
        self.qos = qos
        self.no_local = no_local
        self.retain_as_published = retain_as_published
        self.retain_handling = retain_handling
        self.identifier = identifier

    @property
    def options(self) -> int:
        return self.qos + 4 * self.no_local + 8 * self.retain_as_published + 16 * self.retain_handling


def subscription_from_options(topic_filter: str, options: int, identifier: int) -> Subscription:
    """Builds a subscription from its Subscription Options byte."""
    return Subscription(
        topic_filter, options & 3, bool(options & 4), bool(options & 8), options >> 4, identifier
    )


class Subscribe(Packet):
    """All its subscriptions have the same Subscription Identifier."""

    def __init__(self, packet_id: int, subscriptions: list[Subscription]) -> None:
        self.kind = SUBSCRIBE
        self.packet_id = packet_id
        self.subscriptions = subscriptions


class Unsubscribe(Packet):
    def __init__(self, packet_id: int, topic_filters: list[str]) -> None:
        self.kind = UNSUBSCRIBE
        self.packet_id = packet_id
        self.topic_filters = topic_filters


class Suback(Packet):
    """SUBACK or UNSUBACK, with a reason code for each filter."""

    def __init__(self, kind: int, packet_id: int, reasons: list[int], detail: str = "") -> None:
        self.kind = kind
        self.packet_id = packet_id
        self.reasons = reasons
        self.detail = detail


class Disconnect(Packet):
    def __init__(self, reason: int = 0, properties: Properties | None = None) -> None:
        self.kind = DISCONNECT
        self.reason = reason
        self.properties = properties or Properties()
