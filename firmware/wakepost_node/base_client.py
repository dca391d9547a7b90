"""What the blocking and asyncio clients share: their arguments, CONNECT, and the queue of received messages."""

# Relative imports, here and in `aio`, make the bytecode smaller.
from .mqtt.client import Client
from .mqtt.codec import word

const = int  # see `wakepost_node.const`

_TYPE_CHECKING = const(False)  # with the underscore, the name is not stored
if _TYPE_CHECKING:
    from typing import Any

_PUBACK = const(0x40)
_PUBREC = const(0x50)
_MAX_INBOX = const(1024)


def to_bytes(value: str | bytes) -> bytes:
    if isinstance(value, bytes):
        return value
    # `bytes(21)` would be zeros
    return value.encode() if isinstance(value, str) else bytes(memoryview(value))


def checked_qos(qos: int) -> int:
    if qos not in (0, 1, 2):
        raise ValueError("qos must be 0, 1 or 2")
    return qos


class InboxClient(Client):
    """Keeps each message in `inbox`, and acknowledges it only when asked, so that Receive Maximum bounds the inbox."""

    inbox: "list[Any]"  # each message with the CONNACK of the connection that brought it
    dropped = 0

    def acknowledge(self, msg: "Any", connack: "Any") -> None:
        if msg.qos and connack is self.connack:  # on a later connection the identifier may be another's
            self._put_packet(_PUBACK if msg.qos == 1 else _PUBREC, word(msg.packet_id))

    def _deliver(self, *packet: "Any") -> None:
        used = self._used
        if message := super()._deliver(*packet):
            self._used = used  # takes back the acknowledgement
            if message.qos or len(self.inbox) < _MAX_INBOX:
                self.inbox.append((message, self.connack))
            else:
                self.dropped += 1


class BaseClient:
    _tcp: "Any"  # a subclass sets it before it calls `__init__`
    _will: "Any" = None

    def __init__(
        self,
        client_id: str | bytes,
        server: str,
        port: int = 0,
        user: str | bytes | None = None,
        password: str | bytes | None = None,
        keepalive: int = 0,
        ssl: "Any" = None,
        ssl_params: "dict[str, Any] | None" = None,
        verify: bool = True,
        size: int = 1048576,
    ) -> None:
        """`size` is the largest packet that the broker may send."""
        self.client_id = client_id
        self.server = server
        self.port = port or (8883 if ssl else 1883)
        self.user = user
        self.pswd = password
        self.keepalive = keepalive
        self.ssl = ssl
        self.ssl_params = ssl_params or {}
        self.verify = verify
        self.client = InboxClient(to_bytes(client_id), self._tcp.ticks_ms, size=size)
        self.client.inbox = []

    def set_last_will(
        self,
        topic: str | bytes,
        msg: str | bytes,
        retain: bool = False,
        qos: int = 0,
        properties: "dict[int, Any] | None" = None,
    ) -> None:
        self._will = to_bytes(topic), to_bytes(msg), checked_qos(qos), bool(retain), properties

    def _connect(self, clean: bool, properties: "dict[int, Any]", early: bool) -> None:
        client = self.client
        client.client_id = to_bytes(self.client_id) or client.client_id  # the broker may have assigned one
        user = to_bytes(self.user or "") or None
        password = to_bytes(self.pswd or "") or None
        client.connect(bool(clean), self.keepalive, user, password, self._will, properties, early)
