"""A blocking MQTT 5 client with the method names of umqtt.simple, so that a script moves by its import."""

from errno import ETIMEDOUT

from wakepost_node import const
from wakepost_node.hw.blocking import run_to_end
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

_FOR_EVER = const(0xFFFFFFFF)
_PROBE_MS = const(60000)
_WILL_REFUSED = (0x9A, 0x9B)


def _bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else bytes(text)


def _tls_context(ssl: "Any", params: "dict[str, Any]", verify: bool) -> "Any":
    import tls

    if ssl is True:
        ssl = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
        if "cadata" in params:
            ssl.load_verify_locations(params["cadata"])
        elif verify:
            raise ValueError("give the broker's CA as ssl_params={'cadata': ...}, or pass verify=False")
        if "cert" in params:
            ssl.load_cert_chain(params["cert"], params["key"])
    if not verify:
        ssl.verify_mode = tls.CERT_NONE
    elif ssl.verify_mode != tls.CERT_REQUIRED:
        raise ValueError("set the context's verify_mode to CERT_REQUIRED, or pass verify=False")
    return ssl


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
        size: int = 4096,
    ) -> None:
        """`size` is the largest packet that the broker may send."""
        params = ssl_params or {}
        self.server = server
        self.port = port or (8883 if ssl else 1883)
        self.keepalive = keepalive
        self.message: Message | None = None  # the one that the callback has, with its properties
        self._tcp = Tcp()
        self._context = ssl and _tls_context(ssl, params, verify)
        self._server_name = params.get("server_hostname", server)
        self._user = None if user is None else _bytes(user)
        self._password = None if password is None else _bytes(password)
        self._held: Message | None = None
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
        self._will = (_bytes(topic), _bytes(msg), qos, retain, properties)

    def connect(
        self,
        clean_session: bool = True,
        timeout: float | None = None,
        properties: "dict[int, Any] | None" = None,
        wait: bool = True,
    ) -> bool:
        """Returns Session Present. With `wait=False`, CONNECT leaves together with what is published next."""
        client = self.client
        self._deliver()
        if timeout:
            client.timeout_ms = int(timeout * 1000)
        if clean_session:
            client.queue.clear()
            client.sent = 0
        asked = (
            {TOPIC_ALIAS_MAXIMUM: 4} if clean_session else {TOPIC_ALIAS_MAXIMUM: 4, SESSION_EXPIRY: _FOR_EVER}
        )
        asked.update(properties or {})
        client.connect(
            self._tcp, clean_session, self.keepalive, self._user, self._password, self._will, asked
        )
        limits = client.limits[:]
        try:
            self._tcp.dial(self.server, self.port, client.timeout_ms, self._context, self._server_name)
            while wait and client.connack is None:
                self._await_answer()
        except Exception as error:
            self._tcp.close()
            if isinstance(error, MQTTError) and error.args[0] in _WILL_REFUSED and client.limits != limits:
                return self.connect(clean_session, timeout, properties)
            raise
        return wait and bool(client.session_present)

    def disconnect(self, reason: int = 0) -> None:
        """First finishes whatever was not waited for."""
        try:
            self.wait()
            self._deliver()
            run_to_end(self.client.disconnect(reason))
        finally:
            self._tcp.close()

    def ping(self) -> None:
        self.client.ping()
        self._poll(0)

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
        if len(self.client.queue) >= 32:
            self.wait()
        self.client.publish(_bytes(topic), _bytes(msg), qos, retain, properties)
        if wait:
            self.wait()

    def subscribe(self, topic: str | bytes, qos: int = 0, properties: "dict[int, Any] | None" = None) -> None:
        """Subscription options from `mqtt.properties` can be added to `qos`."""
        if not self._callback:
            raise ValueError("call set_callback first")
        self.client.subscribe(_bytes(topic), qos, properties)
        self.wait()

    def unsubscribe(self, topic: str | bytes) -> None:
        self.client.unsubscribe(_bytes(topic))
        self.wait()

    def wait(self) -> None:
        """Until the broker has answered every request."""
        client = self.client
        deadline_ms = self._tcp.ticks_ms() + client.timeout_ms * (len(client.queue) + 2)
        while client.queue or client.connack is None:
            if self._tcp.ticks_ms() > deadline_ms:  # it goes on sending, but not what we wait for
                raise OSError(ETIMEDOUT)
            self._deliver()
            run_to_end(client.flush())
            if client.queue or client.connack is None:
                self._await_answer()

    def wait_msg(self, timeout: float | None = None) -> bool:
        """Waits for one message, and returns whether it came. A dead link raises, even with no keep-alive."""
        started_ms = probed_ms = self._tcp.ticks_ms()
        while True:
            now_ms = self._tcp.ticks_ms()
            left_ms = _PROBE_MS if timeout is None else started_ms + int(timeout * 1000) - now_ms
            if now_ms - probed_ms >= _PROBE_MS and not self.client.keep_alive_s:
                probed_ms = now_ms
                self.client.ping()
            if self._poll(min(left_ms, _PROBE_MS)):
                return True
            if left_ms <= 0:
                return False

    def check_msg(self) -> bool:
        return self.wait_msg(0)

    def _poll(self, wait_ms: int) -> bool:
        """Returns whether the callback was given a message."""
        self._held = self._held or run_to_end(self.client.poll(wait_ms))
        delivered = self._deliver()
        run_to_end(self.client.flush())  # its acknowledgement
        return delivered

    def _await_answer(self) -> None:
        """As in umqtt, a message that follows the last answer is left for `wait_msg`."""
        self._held = run_to_end(self.client.poll(self.client.timeout_ms))

    def _deliver(self) -> bool:
        if not self._held:
            return False
        self.message, self._held = self._held, None
        if self._callback:
            self._callback(self.message.topic, self.message.payload)
        return True
