"""An MQTT 5 client for asyncio, on MicroPython and CPython, that reconnects and resubscribes by itself.

Each connection has a task that reads and one that finishes the writes that the socket could not take at once.
One more task outlasts them: it sends pings, notices silence and reconnects. Callers only queue and wait, so
cancelling one cannot cut a packet short.
"""

import asyncio
import errno

from ..base_client import BaseClient, checked_qos, to_bytes
from ..mqtt.codec import MQTTError

if hasattr(asyncio, "core"):  # MicroPython
    from .tcp import Tcp
else:
    from .cpython_tcp import Tcp  # type: ignore[assignment]

const = int  # see `wakepost_node.const`

_TYPE_CHECKING = const(False)
if _TYPE_CHECKING:
    from typing import Any

_TICK_MS = const(500)
_MAX_RETRY_DELAY_S = const(30)
_DEFAULT_KEEP_ALIVE_S = const(60)
_SESSION_EXPIRY = const(0x11)
_RECONNECT_EXPIRY_S = const(600)
_NEVER_EXPIRE = const(0xFFFFFFFF)
_MAX_REQUESTS = const(32)
_INBOX_PAUSE = const(16)
_SUBSCRIBE_BIT = const(0x80)
_FAILURE = const(0x80)
_RETAINED_IF_NEW = const(0x10)
_NO_RETAINED = const(0x20)


class MQTTClient(BaseClient):
    connected = False
    error: "Any" = None  # why the link last went down
    _runner: "Any" = None  # the task that lasts from `connect` to `disconnect`
    _taken: "Any" = None  # the entry of the inbox that the program has
    _unsent: "Any"  # what the socket could not take at once

    def __init__(self, *arguments: "Any", **options: "Any") -> None:
        self._tcp = Tcp()
        super().__init__(*arguments, **options)
        self.up = asyncio.Event()
        self.down = asyncio.Event()
        self._changed = asyncio.Event()
        self._tasks: list[Any] = []  # those of the current connection
        self._results: dict[int, int] = {}  # for each request that a caller awaits, its reason code or -1
        self._filters: dict[bytes, Any] = {}
        self.client.on_result = self.on_result  # type: ignore[method-assign]

    async def connect(
        self,
        clean_session: bool = True,
        timeout: float | None = None,
        properties: "dict[int, Any] | None" = None,
    ) -> bool:
        """Returns Session Present, or raises if this first attempt fails."""
        self._stop()
        client = self.client
        if timeout:
            client.timeout_ms = int(timeout * 1000)
        self.keepalive = self.keepalive or _DEFAULT_KEEP_ALIVE_S
        self.error = None
        # A clean session outlasts a reconnect too, or QoS 2 would not be exactly once.
        requested = {_SESSION_EXPIRY: _RECONNECT_EXPIRY_S if clean_session else _NEVER_EXPIRE}
        requested.update(properties or {})
        self._open(clean_session, requested)
        self._runner = asyncio.create_task(self._run(requested))
        try:
            while not self.connected:
                if self.error:
                    raise self.error
                await self._change()
        except BaseException:
            self._stop()
            raise
        return bool(client.session_present)

    async def disconnect(self, reason: int = 0) -> None:
        """First waits for unfinished requests, for as long as the link stays up."""
        try:
            self.acknowledge()
            while self.connected and (self.client.queue or self._unsent):
                await self._changed.wait()
            if self.connected:
                self.client.disconnect(reason)
                self._flush()
        finally:
            self._stop()

    def publish(
        self,
        topic: str | bytes,
        msg: str | bytes,
        retain: bool = False,
        qos: int = 0,
        properties: "dict[int, Any] | None" = None,
    ) -> "Any":
        """Await it. It is not a coroutine itself, since on MicroPython each one allocates."""
        topic = to_bytes(topic)
        if not topic or b"#" in topic or b"+" in topic:
            raise ValueError("invalid topic")
        return self._request("publish", (topic, to_bytes(msg), checked_qos(qos), bool(retain), properties))

    async def subscribe(
        self, topic: str | bytes, qos: int = 0, properties: "dict[int, Any] | None" = None
    ) -> None:
        topic = to_bytes(topic)
        await self._request("subscribe", (topic, qos, properties))
        self._filters[topic] = qos, properties

    async def unsubscribe(self, topic: str | bytes) -> None:
        topic = to_bytes(topic)
        self._filters.pop(topic, None)
        await self._request("unsubscribe", (topic,))

    def __aiter__(self) -> "MQTTClient":
        return self

    async def __anext__(self) -> "Any":
        """Acknowledges the previous message, and waits for the next. Iteration ends at `disconnect`."""
        self.acknowledge()
        await asyncio.sleep(0)
        while self._runner:
            if self.client.inbox:
                self.acknowledge()  # another task may have taken one meanwhile
                self._taken = self.client.inbox.pop(0)
                return self._taken[0]
            await self._changed.wait()
        raise StopAsyncIteration

    async def _request(self, method: str, args: "Any") -> None:
        client = self.client
        if len(args[0]) > 65535:
            raise ValueError("invalid topic")
        await asyncio.sleep(0)  # a loop of QoS 0 messages must let other tasks run
        while not self.connected or len(client.queue) >= min(client.limits[0], _MAX_REQUESTS):
            await self._change()
        packet_id = getattr(client, method)(*args)
        self._results[packet_id] = -1
        try:
            self._flush()
            while self._results[packet_id] < 0:
                await self._change()
        finally:
            reason = self._results.pop(packet_id)
        if reason >= _FAILURE:
            raise MQTTError(reason)

    def _change(self) -> "Any":
        """Await it for the next change of state. It raises if the client has stopped."""
        if not self._runner:
            raise OSError(errno.ENOTCONN)
        return self._changed.wait()

    def on_result(self, packet_id: int, reason: int) -> None:
        if packet_id in self._results:
            self._results[packet_id] = reason

    def acknowledge(self) -> None:
        """Acknowledges the message that the program has, without waiting until it asks for the next."""
        if self._taken:
            self.client.acknowledge(*self._taken)
            self._taken = None
            self._flush()

    async def _run(self, properties: "dict[int, Any]") -> None:
        client = self.client
        delay_s = 0
        while True:
            await asyncio.sleep(_TICK_MS / 1000)
            try:
                if self._tasks:
                    delay_s *= not self.connected
                    self._flush()
                    self._silent_ms += _TICK_MS
                    overdue = self._unsent or not (client.patience(1) or client.idle())
                    if overdue and self._silent_ms > client.timeout_ms:
                        raise OSError(errno.ETIMEDOUT)
                else:
                    await asyncio.sleep(delay_s)
                    delay_s = min(delay_s * 2 + 1, _MAX_RETRY_DELAY_S)
                    self._open(False, properties)
            except Exception as error:
                self._close(error)

    def _open(self, clean_session: bool, properties: "dict[int, Any]") -> None:
        self._connect(clean_session, properties, False)
        self._unsent = bytes(self.client.outgoing())  # type: ignore[arg-type]
        self._silent_ms = 0
        self._tasks.append(asyncio.create_task(self._write()))

    async def _write(self) -> None:
        tcp = self._tcp
        try:
            await tcp.dial(self)
            while self._tasks:
                while self._unsent:
                    await tcp.drain()
                    if count := tcp.write(self._unsent):
                        self._unsent = self._unsent[count:]
                        self._silent_ms = 0
                        self._flush()
                if len(self._tasks) == 1:  # only now, so that one task does the TLS handshake
                    self._tasks.append(asyncio.create_task(self._read()))
                await self._changed.wait()
        except Exception as error:
            self._close(error)

    async def _read(self) -> None:
        client = self.client
        try:
            while self._tasks:
                # Receive Maximum does not bound QoS 0, so TCP holds it back, unless a response is behind it.
                while len(client.inbox) >= _INBOX_PAUSE and client.idle():
                    await self._changed.wait()
                count = await self._tcp.readinto(client.room())
                if count == 0:
                    raise OSError(errno.ECONNRESET)
                if count:
                    self._silent_ms = 0
                    client.filled(count)
                while client.has_packet():
                    client.handle()
                    if not self.connected:
                        self._on_connack()
                self._flush()
                await asyncio.sleep(0)
        except Exception as error:
            # These reasons blame a packet's form, topic or size.
            # Sent again, the oldest request would end every connection.
            if isinstance(error, MQTTError) and error.args[0] in b"\x81\x82\x8f\x90\x95\x99" and client.sent:
                client._finish(0, error.args[0])
            self._close(error)

    def _on_connack(self) -> None:
        """Resubscribes ahead of waiting requests. A session that is present may be the empty one of a lost CONNACK."""
        client = self.client
        queue = []
        for entry in client.queue:
            if entry[0] in self._results or not entry[1] & _SUBSCRIBE_BIT:  # drops earlier resubscriptions
                queue.append(entry)
        for topic, (options, properties) in self._filters.items():
            if client.session_present and not options & _NO_RETAINED:
                options |= _RETAINED_IF_NEW
            client.queue = []  # so that its limit does not bound the number of subscriptions
            client.subscribe(topic, options, properties)
            queue = client.queue + queue
        client.queue = queue
        self.connected = True
        self.down.clear()
        self.up.set()

    def _flush(self) -> None:
        """Writes what the socket takes at once, and wakes every task that waits for a change."""
        try:
            while self._tasks and not self._unsent and (data := self.client.outgoing(True)):
                count = self._tcp.write(data) or 0
                if count < len(data):
                    self._unsent = memoryview(bytes(data[count:]))  # the client reuses its buffer
                    self._silent_ms = 0
        except OSError as error:
            self._close(error)
        self._changed.set()
        self._changed.clear()

    def _close(self, error: "Any") -> None:
        self.error = error
        while self._tasks:
            task = self._tasks.pop()
            if task is not asyncio.current_task():
                task.cancel()
        self._tcp.close()
        self.connected = False
        self.up.clear()
        self.down.set()
        self._flush()

    def _stop(self) -> None:
        if self._runner:
            self._runner.cancel()
            self._runner = None
            self._close(self.error)
