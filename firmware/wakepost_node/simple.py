"""A blocking MQTT 5 client with umqtt.simple's methods, so that a script needs only a new import."""

import io
import select
import sys
from errno import EINVAL, ENOTCONN, ETIMEDOUT

from wakepost_node import const
from wakepost_node.base_client import BaseClient, checked_qos, to_bytes
from wakepost_node.hw.tcp import Tcp
from wakepost_node.mqtt.codec import MQTTError
from wakepost_node.mqtt.properties import SESSION_EXPIRY, TOPIC_ALIAS_MAXIMUM

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from wakepost_node.base_client import InboxClient
    from wakepost_node.mqtt.client import Message

MQTTException = MQTTError

_NEVER_EXPIRE = const(0xFFFFFFFF)
_PING_INTERVAL_MS = const(60000)
_MAX_BATCH = const(32)
_IOCTL_POLL = const(3)


class Sock(io.IOBase):
    """`MQTTClient.sock`. The real socket must never block, so this one records how long the script wants to wait."""

    def __init__(self, tcp: "Any", client: "InboxClient") -> None:
        self._tcp = tcp
        self._client = client
        self._poller = select.poll()
        self.is_open = self.blocking = True
        self.timeout: float | None = None

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._tcp._raw, name)

    def settimeout(self, timeout: float | None) -> None:
        self.blocking = timeout != 0
        self.timeout = timeout or None

    def setblocking(self, blocking: bool) -> None:
        self.blocking = blocking
        if sys.platform != "linux":  # only the unix port keeps the timeout
            self.timeout = None

    def write(self, data: "Any", size: int | None = None) -> int:
        if not self.is_open:
            raise OSError(ENOTCONN)
        data = to_bytes(data)[:size]
        self._tcp.send(data, self._client.timeout_ms)
        return len(data)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._tcp.close()

    def ioctl(self, request: int, events: int) -> int:
        """Lets `select` see the messages that have been read from the socket already."""
        if request != _IOCTL_POLL:
            return -EINVAL
        if not self.is_open:
            return select.POLLHUP
        if events & select.POLLIN and (self._client.inbox or self._client.has_packet()):
            return select.POLLIN
        self._poller.register(self._tcp._socket, events)
        return sum(ready[1] for ready in self._poller.poll(0))


class MQTTClient(BaseClient):
    sock: "Any" = None
    _sock: "Any" = None  # the same, unless the script has replaced `sock`
    cb: "Any" = None
    pid = 0  # the packet identifier of the last request
    message: "Message | None" = None  # the one last passed to the callback, with its properties
    lw_topic: "Any" = None
    lw_msg: "Any" = None
    lw_qos = 0
    lw_retain = False
    _lw_properties: "Any" = None
    ping_response_received = False
    _awaits_pingresp = False  # whether the script's own ping is unanswered
    _in_callback = False
    _unacknowledged: "Any" = None  # the entry of the inbox that the callback has

    def __init__(self, *arguments: "Any", **options: "Any") -> None:
        self._tcp = Tcp()
        super().__init__(*arguments, **options)

    def set_callback(self, f: "Callable[[bytes, bytes], object]") -> None:
        self.cb = f

    def set_last_will(
        self,
        topic: str | bytes,
        msg: str | bytes,
        retain: bool = False,
        qos: int = 0,
        properties: "dict[int, Any] | None" = None,
    ) -> None:
        """Scripts may also set these attributes themselves, so `connect` reads them."""
        self.lw_topic, self.lw_msg, self.lw_qos, self.lw_retain = topic, msg, checked_qos(qos), retain
        self._lw_properties = properties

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
        context = None
        if self.ssl:
            from wakepost_node.hw.tls_context import from_arguments

            context = from_arguments(self.ssl, self.ssl_params, self.verify)
        self._will = None
        if self.lw_topic:
            super().set_last_will(
                self.lw_topic, self.lw_msg, self.lw_retain, self.lw_qos, self._lw_properties
            )
        requested = {TOPIC_ALIAS_MAXIMUM: 4}
        if clean_session:
            del client.queue[: client.sent]
            client.sent = 0
        else:
            requested[SESSION_EXPIRY] = _NEVER_EXPIRE
            # the broker sends these again
            client.inbox = [entry for entry in client.inbox if not entry[0].qos]
        requested.update(properties or {})
        will_limits = client.limits[1:3]
        self._close()
        self._awaits_pingresp = False
        try:
            name = self.ssl_params.get("server_hostname", "")
            self._tcp.dial(self.server, self.port, client.timeout_ms, context, name)
            self._connect(clean_session, requested, True)
            self.sock = self._sock = Sock(self._tcp, client)
            while wait and client.connack is None:
                self._step(client.timeout_ms, False)
        except Exception:
            self._close()
            if client.limits[1:3] != will_limits:  # the will was refused: retry with a lower QoS or no retain
                return MQTTClient.connect(self, clean_session, timeout, properties)
            raise
        return wait and bool(client.session_present)

    def disconnect(self, reason: int = 0) -> None:
        """First waits for everything that was queued with `wait=False`."""
        try:
            self.wait()
            if self._in_callback:  # a callback that disconnects has handled its message
                self._acknowledge()
            self.client.disconnect(reason)
            self._flush()
        finally:
            self._close()

    def ping(self) -> None:
        self._live().ping()
        self._awaits_pingresp = True
        self.ping_response_received = False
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
        if len(client.queue) >= _MAX_BATCH and self._is_open():
            self.wait()
        self.pid = client.publish(to_bytes(topic), to_bytes(msg), checked_qos(qos), bool(retain), properties)
        if wait:
            self.wait()

    def subscribe(self, topic: str | bytes, qos: int = 0, properties: "dict[int, Any] | None" = None) -> None:
        """Subscription options from `mqtt.properties` can be added to `qos`."""
        if not self.cb:
            raise ValueError("call set_callback first")
        self.pid = self._live().subscribe(to_bytes(topic), qos, properties)
        self.wait()

    def unsubscribe(self, topic: str | bytes) -> None:
        self.pid = self._live().unsubscribe(to_bytes(topic))
        self.wait()

    def wait(self) -> None:
        """Waits until every request is acknowledged. As in umqtt, any later packet is left for `wait_msg`."""
        client = self._live()
        timeout = self._sock.timeout
        limit_ms = int(timeout * 1000) if timeout else client.timeout_ms * (len(client.queue) + 2)
        deadline_ms = self._tcp.ticks_ms() + limit_ms
        self._flush()
        while client.queue or client.connack is None:
            if (left_ms := deadline_ms - self._tcp.ticks_ms()) < 0:
                raise OSError(ETIMEDOUT)
            # A callback's own requests leave messages in the inbox, so that callbacks run in order and do not nest.
            self._step(min(left_ms, client.timeout_ms), not self._in_callback)

    def wait_msg(self, timeout: float | None = None) -> bool:
        """Waits for one message or the answer to `ping`, and returns whether a message came.

        A dead link raises, even with no keep-alive.
        """
        client = self._live()
        sock = self._sock
        if not sock.blocking:
            timeout = 0
        limit = sock.timeout if timeout is None else timeout
        sock.setblocking(True)  # as umqtt does
        self._acknowledge()  # the script carries on after its callback failed, so the broker must too
        awaited_pingresp = self._awaits_pingresp
        started_ms = pinged_ms = self._tcp.ticks_ms()
        while True:
            now_ms = self._tcp.ticks_ms()
            left_ms = _PING_INTERVAL_MS if limit is None else started_ms + int(limit * 1000) - now_ms
            if now_ms - pinged_ms >= _PING_INTERVAL_MS and not client.keep_alive_s:
                pinged_ms = now_ms
                client.ping()
            if self._step(min(max(left_ms, 0), _PING_INTERVAL_MS), True):
                return True
            if awaited_pingresp and not self._awaits_pingresp:
                return False
            if left_ms <= 0 and not client.has_packet():
                if timeout is None:
                    raise OSError(ETIMEDOUT)
                return False

    def check_msg(self) -> bool:
        self._live()
        self._sock.setblocking(False)
        return self.wait_msg()  # with no argument, since a subclass written for umqtt may override it

    def _step(self, wait_ms: int, may_call: bool) -> bool:
        """As `Client.poll`, but for one packet. Returns whether it passed a message to the callback."""
        client = self._live()
        if not (may_call and client.inbox):
            if not client.has_packet():
                self._flush(True)
                client.filled(self._tcp.recv(client.room(), client.patience(wait_ms)))
            if client.has_packet():
                client.handle()
                if client.inbox:  # until the callback has it, a repeat must not be discarded
                    client.received.discard(client.inbox[-1][0].packet_id)
            if self._awaits_pingresp and not client._pinged:
                self._awaits_pingresp = False
                self.ping_response_received = True
        calls = may_call and bool(client.inbox)
        if calls:
            self._call(client.inbox.pop(0))
        if calls or not client.has_packet():
            self._flush()  # acknowledgements, and requests that now fit within Receive Maximum
        return calls

    def _call(self, entry: "Any") -> None:
        self._acknowledge()  # of an outer callback that calls `wait_msg`
        self._unacknowledged = entry
        self.message = message = entry[0]
        if message.qos == 2:
            self.client.received.add(message.packet_id)
        nested, self._in_callback = self._in_callback, True
        try:
            if self.cb:
                self.cb(message.topic, message.payload)
        except BaseException:
            self.client.received.discard(message.packet_id)
            raise
        finally:
            self._in_callback = nested
        self._acknowledge()

    def _acknowledge(self) -> None:
        if self._unacknowledged:
            self.client.acknowledge(*self._unacknowledged)
            self._unacknowledged = None

    def _flush(self, may_ping: bool = False) -> None:
        while self._is_open() and (data := self.client.outgoing(may_ping)):
            try:
                self._tcp.send(data, self.client.timeout_ms)
            except OSError:
                self._close()  # part of a packet may have been written, so the stream is unusable
                raise

    def _live(self) -> "InboxClient":
        """The client, or an error if it is not connected."""
        if not self._is_open():
            raise OSError(ENOTCONN)
        return self.client

    def _is_open(self) -> bool:
        return self._sock is not None and self._sock.is_open

    def _close(self) -> None:
        if self._sock:
            self._sock.close()
        self._tcp.close()
