"""A blocking MQTT 5 client with umqtt.simple's methods, so that a script needs only a new import."""

from errno import ENOTCONN, ETIMEDOUT

from wakepost_node import const
from wakepost_node.hw.tcp import Tcp
from wakepost_node.mqtt.client import Client
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.mqtt.properties import SESSION_EXPIRY, TOPIC_ALIAS_MAXIMUM

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wakepost_node.mqtt.client import Message

MQTTException = MQTTError

_NEVER_EXPIRE = const(0xFFFFFFFF)
_PING_INTERVAL_MS = const(60000)
_MAX_BATCH = const(32)


def _bytes(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return text
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))  # `bytes(21)` would be zeros


def _qos(qos: int) -> int:
    if qos not in (0, 1, 2):
        raise ValueError("qos must be 0, 1 or 2")
    return qos


class MQTTClient:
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
        params = ssl_params or {}
        self.client_id = client_id
        self.server = server
        self.user = user
        self.pswd = password
        self.port = port or (8883 if ssl else 1883)
        self.keepalive = keepalive
        self.message: Message | None = None  # the one last passed to the callback, with its properties
        self._tcp = Tcp()
        self._context = None
        if ssl:
            from wakepost_node.hw.tls_context import from_arguments

            self._context = from_arguments(ssl, params, verify)
        self._server_name = params.get("server_hostname", server)
        self._connected = False
        self._will: Any = None
        self._callback: Any = None
        self.client = Client(_bytes(client_id), self._tcp.ticks_ms, size=size)

    def set_callback(self, f: "Callable[[bytes, bytes], object]") -> None:
        self._callback = f

    def set_last_will(
        self,
        topic: str | bytes,
        msg: str | bytes,
        retain: bool = False,
        qos: int = 0,
        properties: "dict[int, Any] | None" = None,
    ) -> None:
        self._will = (_bytes(topic), _bytes(msg), _qos(qos), bool(retain), properties)

    def connect(
        self,
        clean_session: bool = True,
        timeout: float | None = None,
        properties: "dict[int, Any] | None" = None,
        wait: bool = True,
    ) -> bool:
        """Returns Session Present. With `wait=False`, CONNECT is sent together with what is published next."""
        client = self.client
        if timeout:
            client.timeout_ms = int(timeout * 1000)
        client.client_id = _bytes(self.client_id) or client.client_id  # the broker may have assigned one
        user, password = (_bytes(text) if text else None for text in (self.user, self.pswd))
        requested = {TOPIC_ALIAS_MAXIMUM: 4}
        if clean_session:
            del client.queue[: client.sent]
            client.sent = 0
        else:
            requested[SESSION_EXPIRY] = _NEVER_EXPIRE
        requested.update(properties or {})
        will_limits = client.limits[1:3]
        try:
            self._tcp.dial(self.server, self.port, client.timeout_ms, self._context, self._server_name)
            client.connect(bool(clean_session), self.keepalive, user, password, self._will, requested)
            self._connected = True
            while wait and client.connack is None:
                self._step(client.timeout_ms)
        except Exception:
            self._close()
            if client.limits[1:3] != will_limits:  # the will was refused: retry with a lower QoS or no retain
                return self.connect(clean_session, timeout, properties)
            raise
        return wait and bool(client.session_present)

    def disconnect(self, reason: int = 0) -> None:
        """First waits for everything that was queued with `wait=False`."""
        try:
            self.wait()
            self.client.disconnect(reason)
            self._flush()
        finally:
            self._close()

    def ping(self) -> None:
        self._live().ping()
        self._flush()

    def publish(
        self,
        topic: str | bytes,
        msg: str | bytes,
        retain: bool = False,
        qos: int = 0,
        properties: "dict[int, Any] | None" = None,
        wait: bool = True,
    ) -> None:
        """With `wait=False` it only queues, so that many messages can share a write and a round trip."""
        client = self._live() if wait else self.client
        if self._connected and len(client.queue) >= _MAX_BATCH:
            self.wait()
        client.publish(_bytes(topic), _bytes(msg), _qos(qos), bool(retain), properties)
        if wait:
            self.wait()

    def subscribe(self, topic: str | bytes, qos: int = 0, properties: "dict[int, Any] | None" = None) -> None:
        """Subscription options from `mqtt.properties` can be added to `qos`."""
        if not self._callback:
            raise ValueError("call set_callback first")
        self._live().subscribe(_bytes(topic), qos, properties)
        self.wait()

    def unsubscribe(self, topic: str | bytes) -> None:
        self._live().unsubscribe(_bytes(topic))
        self.wait()

    def wait(self) -> None:
        """Waits until every request is acknowledged. As in umqtt, any later packet is left for `wait_msg`."""
        client = self._live()
        deadline_ms = self._tcp.ticks_ms() + client.timeout_ms * (len(client.queue) + 2)
        self._flush()
        while client.queue or client.connack is None:
            if self._tcp.ticks_ms() > deadline_ms:  # the broker keeps sending, but not the acknowledgement
                raise OSError(ETIMEDOUT)
            self._step(client.timeout_ms)

    def wait_msg(self, timeout: float | None = None) -> bool:
        """Waits for one message, and returns whether it came. A dead link raises, even with no keep-alive."""
        client = self._live()
        started_ms = pinged_ms = self._tcp.ticks_ms()
        while True:
            now_ms = self._tcp.ticks_ms()
            left_ms = _PING_INTERVAL_MS if timeout is None else started_ms + int(timeout * 1000) - now_ms
            if now_ms - pinged_ms >= _PING_INTERVAL_MS and not client.keep_alive_s:
                pinged_ms = now_ms
                client.ping()
            if self._step(min(max(left_ms, 0), _PING_INTERVAL_MS)):
                return True
            if left_ms <= 0 and not client.has_packet():
                return False

    def check_msg(self) -> bool:
        return self.wait_msg(0)

    def _step(self, wait_ms: int) -> bool:
        """As `Client.poll`, but for one packet. Returns whether that was a message."""
        client = self._live()
        if not client.has_packet():
            self._flush(True)
            client.filled(self._tcp.recv(client.room(), client.patience(wait_ms)))
        message = client.handle() if client.has_packet() else None
        if message:
            self.message = message
            if self._callback:
                self._callback(message.topic, message.payload)
        if message or not client.has_packet():
            self._flush()  # acknowledgements, and requests that now fit within Receive Maximum
        return bool(message)

    def _flush(self, may_ping: bool = False) -> None:
        while self._connected and (data := self.client.outgoing(may_ping)):
            try:
                self._tcp.send(data, self.client.timeout_ms)
            except OSError:
                self._close()  # part of a packet may have been written, so the stream is unusable
                raise

    def _live(self) -> Client:
        """The client, or an error if it is not connected."""
        if not self._connected:
            raise OSError(ENOTCONN)
        return self.client

    def _close(self) -> None:
        self._connected = False
        self._tcp.close()
