"""An MQTT 5 client whose session can outlive a reboot.

`connect`, `publish` and the like only queue. `poll` sends all that the broker's limits allow in one
write, and reads what comes back. Queueing lets messages share a write with CONNECT, and shows whether
a topic will repeat, which makes an alias worthwhile.

Only `poll` and `flush` do I/O. They are a few lines over plain methods, which a
blocking caller can use in their place, since on MicroPython each call of a coroutine allocates.
"""

from collections import namedtuple
from errno import ETIMEDOUT

from wakepost_node.mqtt.codec import MQTTError, Reader, encode_properties, field, put_varint, sized, word

const = int  # see `wakepost_node.const`

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wakepost_node.mqtt.stream import Stream

_CONNECT = const(0x10)
_CONNACK = const(0x20)
_PUBLISH = const(0x30)
_PUBACK = const(0x40)
_PUBREC = const(0x50)
_PUBREL = const(0x62)
_PUBCOMP = const(0x70)
_SUBSCRIBE = const(0x82)
_SUBACK = const(0x90)
_UNSUBSCRIBE = const(0xA2)
_PINGREQ = const(0xC0)
_PINGRESP = const(0xD0)
_DISCONNECT = const(0xE0)

# Bits of the header of an entry in `queue`: PUBLISH's own, and `_RELEASED`, which is set once PUBREC has come.
_QOS_2 = const(0x04)
_QOS = const(0x06)
_DUP = const(0x08)
_RELEASED = const(0x100)

_ASSIGNED_CLIENT_ID = const(0x12)
_SERVER_KEEP_ALIVE = const(0x13)
_REASON_STRING = const(0x1F)
_RECEIVE_MAXIMUM = const(0x21)
_TOPIC_ALIAS_MAXIMUM = const(0x22)
_TOPIC_ALIAS = const(0x23)
_MAXIMUM_QOS = const(0x24)
_RETAIN_AVAILABLE = const(0x25)
_MAXIMUM_PACKET_SIZE = const(0x27)

_FAILURE = const(0x80)
_PROTOCOL_ERROR = const(0x82)
_TOPIC_ALIAS_INVALID = const(0x94)
_PACKET_TOO_LARGE = const(0x95)
_QUOTA_EXCEEDED = const(0x97)
_RETAIN_NOT_SUPPORTED = const(0x9A)
_QOS_NOT_SUPPORTED = const(0x9B)

_NO_LIMIT = const(0x10000004)
_IN_SIZE = const(128)  # each buffer grows for one large packet, and then shrinks again
_OUT_SIZE = const(1024)
_MAX_QUEUED = const(64)
_MAX_TOPICS = const(16)

Message = namedtuple("Message", "topic payload qos retain dup packet_id properties")


class Client:
    def __init__(
        self, client_id: bytes, ticks_ms: "Callable[[], int]", timeout_ms: int = 10000, size: int = 256
    ) -> None:
        """`timeout_ms` is the longest wait for a response. `size` is the largest packet that the broker may send."""
        self.client_id = client_id
        self.ticks_ms = ticks_ms
        self.timeout_ms = timeout_ms
        # From the last CONNACK: Receive Maximum (0 if unknown), Maximum QoS, Retain Available,
        # Maximum Packet Size and Topic Alias Maximum.
        self.limits = [0, 2, 1, _NO_LIMIT, 0]
        # Unfinished requests, oldest first: (packet identifier, header, topic, payload, properties).
        self.queue: list[tuple[int, int, bytes, bytes, bytes]] = []
        self.sent = 0  # how many of them are in flight on this connection
        self.last_id = 0
        self.received: set[int] = set()  # incoming QoS 2 identifiers that await PUBREL
        self._size = size
        self._in = memoryview(bytearray(_IN_SIZE))
        self._out = bytearray(min(size, _OUT_SIZE))

    def on_result(self, packet_id: int, reason: int) -> None:
        """Called once for each request as it finishes. By default a refusal raises; a subclass may override that."""
        if reason >= _FAILURE:
            raise MQTTError(reason)

    def checkpoint(self) -> None:
        """Called before each write. To keep QoS 2 exactly-once across a reset, store `saved.save(self)` here."""

    def connect(
        self,
        clean_start: bool = False,
        keep_alive_s: int = 60,
        user: bytes | None = None,
        password: bytes | None = None,
        will: "tuple[bytes, bytes, int, bool, dict[int, Any] | None] | None" = None,
        properties: "dict[int, Any] | None" = None,
        early: bool = True,
    ) -> None:
        """`will` is the arguments of `publish`. `early` lets QoS 0 and 1 go without waiting for CONNACK."""
        for index in range(self.sent):
            self._mark(index, _DUP)  # [MQTT-3.3.1-1]
        self.keep_alive_s = keep_alive_s
        self.connack: dict[int, Any] | None = None
        # `_in[_start:_end]` is received and not yet handled. `_out[:_used]` is encoded and not yet written.
        self.sent = self._start = self._end = self._used = self._since_ms = 0
        # While `_timing`, a response has been awaited since `_since_ms`. Otherwise that is when the last one came.
        self._timing = self._pinged = False
        self._aliases: dict[bytes, int] = {}  # for each topic sent, its alias or 0
        requested = {_RECEIVE_MAXIMUM: 2, _MAXIMUM_PACKET_SIZE: self._size}
        requested.update(properties or {})
        # For each alias that the broker may use, its topic.
        self._topics = dict.fromkeys(range(1, requested.get(_TOPIC_ALIAS_MAXIMUM, 0) + 1), b"")
        # `_quota` is how many requests may be in flight. The remembered Receive Maximum is used only once: if no
        # CONNACK comes, stale limits may be the cause, so the next connection waits for it.
        self._quota = early * self.limits[0]
        self.limits[0] = 0

        flags = clean_start << 1
        tail = field(self.client_id)
        if will:
            flags |= 4 | min(will[2], self.limits[1]) << 3 | (will[3] & self.limits[2]) << 5
            tail += sized(encode_properties(will[4])) + field(will[0]) + field(will[1])
        if user is not None:
            flags |= 0x80
            tail += field(user)
        if password is not None:
            flags |= 0x40
            tail += field(password)
        head = b"\0\4MQTT" + word(5 << 8 | flags) + word(keep_alive_s)
        self._put_packet(_CONNECT, head + sized(encode_properties(requested)) + tail)

    def publish(
        self,
        topic: bytes,
        payload: bytes,
        qos: int = 0,
        retain: bool = False,
        properties: "dict[int, Any] | None" = None,
    ) -> int:
        """Returns the identifier that `on_result` will get. So do `subscribe` and `unsubscribe`."""
        return self._request(_PUBLISH | qos << 1 | retain, topic, payload, properties)

    def subscribe(self, topic: bytes, options: int = 0, properties: "dict[int, Any] | None" = None) -> int:
        return self._request(_SUBSCRIBE, topic, bytes((options,)), properties)

    def unsubscribe(self, topic: bytes) -> int:
        return self._request(_UNSUBSCRIBE, topic, b"", None)

    def ping(self) -> None:
        self._pinged = True
        self._put_packet(_PINGREQ, b"")

    def disconnect(self, reason: int = 0) -> None:
        """Reason 4 asks for the will to be published, after its delay."""
        self._quota = 0
        self._put_packet(_DISCONNECT, bytes((reason,)) if reason else b"")

    def idle(self) -> bool:
        """Whether the broker has answered everything."""
        return not (self.connack is None or self.queue or self._pinged)

    async def flush(self, stream: "Stream") -> None:
        while data := self.outgoing():
            await stream.write(data, self.timeout_ms)

    async def poll(self, stream: "Stream", wait_ms: int) -> Message | None:
        """Sends, then waits up to `wait_ms` for packets. Returns early once anything has come.

        A message's acknowledgement is sent by a later call, so handle the message first.
        """
        if not self.has_packet():
            while data := self.outgoing(True):
                await stream.write(data, self.timeout_ms)
            self.filled(await stream.readinto(self.room(), self.patience(wait_ms)))
        while self.has_packet():
            if message := self.handle():
                return message
        return None

    def outgoing(self, may_ping: bool = False) -> memoryview | None:
        """The next bytes to send. Write them before any other call, since their buffer is reused."""
        if may_ping and self.keep_alive_s and self.idle() and not self.patience(1):
            self.ping()
        if not self._used and len(self._out) > _OUT_SIZE:
            self._out = bytearray(_OUT_SIZE)
        while self.sent < min(len(self.queue), self._quota):
            packet_id, header, topic, payload, properties = self.queue[self.sent]
            if header & _QOS_2 and self.connack is None:
                break  # the session may turn out to be gone
            # Room for the worst case: two lengths of 4 bytes, an identifier and an alias.
            room = len(topic) + len(payload) + len(properties) + 16
            if self._used + room > len(self._out):
                if self._used:
                    break
                self._out = bytearray(room)
            self.sent += 1
            if header & _RELEASED:
                self._put_packet(_PUBREL, word(packet_id))
            elif header < _SUBSCRIBE:
                self._encode(packet_id, header, topic, payload, properties)
            else:
                self._put_packet(header & ~_DUP, word(packet_id) + sized(properties) + field(topic) + payload)
        if not self._used:
            return None
        self.checkpoint()
        used, self._used = self._used, 0
        return memoryview(self._out)[:used]

    def patience(self, wait_ms: int) -> int:
        """How much of `wait_ms` can pass before an answer is overdue or a ping is due."""
        now_ms = self.ticks_ms()
        if not self._timing and not self.idle():
            self._timing = True
            self._since_ms = now_ms
        span_ms = min(self.timeout_ms, self.keep_alive_s * 500 or _NO_LIMIT)
        if not self._timing:
            if not self.keep_alive_s:
                return wait_ms
            # A ping is sent early enough for silence to be noticed within the keep-alive.
            span_ms = self.keep_alive_s * 1000 - span_ms
        return max(min(wait_ms, self._since_ms + span_ms - now_ms), 0)

    def room(self) -> memoryview:
        """The buffer to read into. Call it only while `has_packet` is false."""
        before, start = self._in, self._start
        size = max(self._frame() - start, _IN_SIZE)
        if size != len(before):
            self._in = memoryview(bytearray(size))
        self._start = 0
        self._end -= start
        if self._end:
            self._in[: self._end] = before[start : start + self._end]
        return self._in[self._end :]

    def filled(self, count: int) -> None:
        """Records that `count` bytes were read into `room`. Raises if none were, and a response is overdue."""
        self._end += count
        if not count and self._timing and not self.patience(1):
            raise OSError(ETIMEDOUT)

    def has_packet(self) -> bool:
        return self._frame() <= self._end

    def handle(self) -> Message | None:
        """Handles the next packet, once `has_packet` is true. Returns its message if it was a PUBLISH."""
        data = self._in
        header = data[self._start]
        at = self._start + 2
        while data[at - 1] > 127:
            at += 1
        self._start = end = self._frame()
        if (header == _CONNACK) != (self.connack is None):  # [MQTT-3.2.0-1], [MQTT-3.2.0-2]
            raise MQTTError(_PROTOCOL_ERROR)
        if header == _PINGRESP:
            self._pinged = False
            self._end_wait()
        elif header == _DISCONNECT:
            raise MQTTError(data[at] if at < end else 0)
        elif header == _CONNACK:
            self._on_connack(Reader(data[at:end]))
        elif header & 0xF0 == _PUBLISH:
            return self._deliver(header, Reader(data[at:end]))
        elif header < _PUBACK or end - at < 2:
            raise MQTTError(_PROTOCOL_ERROR)
        else:
            # The reason code ends a SUBACK for one filter. In a PUBACK it is third, or absent for success.
            reason = data[end - 1] if header >= _SUBACK else end - at > 2 and data[at + 2]
            self._acked(header, data[at] << 8 | data[at + 1], int(reason))
        return None

    def _request(self, header: int, topic: bytes, payload: bytes, properties: "dict[int, Any] | None") -> int:
        if len(self.queue) >= _MAX_QUEUED:
            raise MQTTError(_QUOTA_EXCEEDED)
        while True:
            self.last_id = self.last_id % 65535 + 1
            if self._find(self.last_id) < 0:
                self.queue.append((self.last_id, header, topic, payload, encode_properties(properties)))
                return self.last_id

    def _find(self, packet_id: int) -> int:
        for index in range(len(self.queue)):
            if self.queue[index][0] == packet_id:
                return index
        return -1

    def _mark(self, index: int, add: int, remove: int = 0) -> None:
        """Sets and clears bits in the header of a queued request."""
        entry = self.queue[index]
        self.queue[index] = (entry[0], entry[1] & ~remove | add) + entry[2:]

    def _finish(self, index: int, reason: int) -> None:
        self.sent -= 1
        self.on_result(self.queue.pop(index)[0], reason)

    def _put(self, data: bytes) -> None:
        at = self._used
        self._used += len(data)
        self._out[at : self._used] = data

    def _put_word(self, value: int) -> None:
        self._out[self._used] = value >> 8
        self._out[self._used + 1] = value & 255
        self._used += 2

    def _put_packet(self, header: int, body: bytes) -> None:
        self._put(bytes((header,)) + sized(body))

    def _encode(self, packet_id: int, header: int, topic: bytes, payload: bytes, properties: bytes) -> None:
        """Encodes a PUBLISH. It allocates nothing, so that a long backlog makes no work for the garbage collector."""
        _, maximum_qos, retain_available, maximum_size, _ = self.limits
        qos = min(header & _QOS, maximum_qos << 1)  # [MQTT-3.2.2-11]
        size = 2 + len(topic) + (qos and 2) + len(payload)
        total = 1 + _with_length(size + _with_length(len(properties)))
        if total > maximum_size:  # [MQTT-3.2.2-15]
            return self._finish(self.sent - 1, _PACKET_TOO_LARGE)
        old_alias = self._aliases.get(topic)
        alias = total + 5 <= maximum_size and (old_alias or self._alias(topic))
        if alias and old_alias:
            size -= len(topic)
            topic = b""
        extra = len(properties) + (alias and 3)

        out = self._out
        out[self._used] = _PUBLISH | (qos and header & _DUP) | qos | header & retain_available
        self._used = put_varint(out, self._used + 1, size + _with_length(extra))
        self._put_word(len(topic))
        self._put(topic)
        if qos:
            self._put_word(packet_id)
        self._used = put_varint(out, self._used, extra)
        if alias:
            out[self._used] = _TOPIC_ALIAS
            self._used += 1
            self._put_word(alias)
        self._put(properties)
        self._put(payload)
        if not qos:
            self._finish(self.sent - 1, 0)
        return None

    def _alias(self, topic: bytes) -> int:
        """Returns a new alias, or 0. One costs 3 bytes a packet, so only a topic that repeats gets one."""
        aliases = self._aliases
        repeats = topic in aliases
        if not repeats and len(aliases) >= _MAX_TOPICS:
            return 0
        for index in range(self.sent, len(self.queue)):
            repeats |= self.queue[index][2] == topic
        aliases[topic] = 0
        if repeats and len(topic) > 6 and (highest := max(aliases.values())) < self.limits[4]:
            aliases[topic] = highest + 1
        return aliases[topic]

    def _frame(self) -> int:
        """The offset at which the next packet ends, or one past the received bytes if its length has not come."""
        at = self._start + 1
        size = shift = 0
        while at < self._end:
            byte = self._in[at]
            size |= (byte & 127) << shift
            shift += 7
            at += 1
            if at - self._start + size > self._size or shift > 28:
                raise MQTTError(_PACKET_TOO_LARGE)
            if byte < 128:
                return at + size
        return self._end + 1

    def _end_wait(self) -> None:
        self._timing = False
        self._since_ms = self.ticks_ms()

    def _on_connack(self, reader: Reader) -> None:
        self.session_present = reader.number(1)
        reason = reader.number(1)
        # A broker that knows only MQTT 3.1.1 refuses with no properties.
        properties = reader.properties() if len(reader.data) > 2 else {}
        get = properties.get
        if reason:
            # These two refuse the will, so the next CONNECT lowers its QoS or clears its retain flag.
            if reason == _QOS_NOT_SUPPORTED:
                self.limits[1] >>= 1
            if reason == _RETAIN_NOT_SUPPORTED:
                self.limits[2] = 0
            raise MQTTError(reason, get(_REASON_STRING))
        self.connack = properties
        self.client_id = get(_ASSIGNED_CLIENT_ID, self.client_id)
        self.keep_alive_s = get(_SERVER_KEEP_ALIVE, self.keep_alive_s)
        self._quota = get(_RECEIVE_MAXIMUM, 65535)
        self.limits = [
            self._quota,
            get(_MAXIMUM_QOS, 2),
            get(_RETAIN_AVAILABLE, 1),
            get(_MAXIMUM_PACKET_SIZE, _NO_LIMIT),
            get(_TOPIC_ALIAS_MAXIMUM, 0),
        ]
        self._end_wait()
        if not self.session_present:
            # Exactly once is no longer possible. Start each exchange again, rather than lose a message.
            self.received.clear()
            for index in range(len(self.queue)):
                self._mark(index, 0, _RELEASED | _DUP)

    def _deliver(self, header: int, reader: Reader) -> Message | None:
        qos, dup = header >> 1 & 3, header & _DUP
        topic = reader.field()
        packet_id = qos and reader.number(2)
        properties = reader.properties()
        if alias := properties.pop(_TOPIC_ALIAS, 0):
            if alias not in self._topics or not (topic := topic or self._topics[alias]):
                raise MQTTError(_TOPIC_ALIAS_INVALID)
            self._topics[alias] = topic
        if qos:
            self._put_packet(_PUBACK if qos == 1 else _PUBREC, word(packet_id))
        if qos == 2:
            # Without DUP it is new: the identifier is left over from a session that ended unnoticed.
            if dup and packet_id in self.received:
                return None
            self.received.add(packet_id)
        return Message(topic, bytes(reader.data[reader.at :]), qos, header & 1, dup, packet_id, properties)

    def _acked(self, header: int, packet_id: int, reason: int) -> None:
        """Handles PUBACK, PUBREC, PUBREL, PUBCOMP, SUBACK and UNSUBACK."""
        if header == _PUBREL:
            self.received.discard(packet_id)
            return self._put_packet(_PUBCOMP, word(packet_id))
        index = self._find(packet_id)
        if 0 <= index < self.sent:
            if not index:  # only the oldest request restarts the timeout, so that others cannot hide its loss
                self._end_wait()
            if header == _PUBREC and reason < _FAILURE:
                self._mark(index, _RELEASED)
                self._put_packet(_PUBREL, word(packet_id))
            else:
                # "Not found" in a PUBCOMP only says that an earlier one was lost (section 3.7.2.1).
                self._finish(index, 0 if header == _PUBCOMP else reason)
        return None


def _with_length(size: int) -> int:
    """The size of some bytes with their Variable Byte Integer length in front."""
    return size + 1 + (size > 0x7F) + (size > 0x3FFF) + (size > 0x1FFFFF)
