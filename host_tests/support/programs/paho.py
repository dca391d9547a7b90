"""paho as the tests use it: each call returns once the broker has answered."""

import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

TIMEOUT_S = 20


def properties(packet_type, **values):
    result = Properties(packet_type)
    for name, value in values.items():
        setattr(result, name, value)
    return result


class Paho:
    """One connection, which does not reconnect. Use it in a `with` block, or `close` it.

    `reason` is the CONNACK's code. With `expiry_s` it resumes its session. `will` is the arguments of paho's
    `will_set`, and `certificate` the paths of a certificate and its key.
    """

    def __init__(
        self,
        url,
        client_id="",
        *,
        version=mqtt.MQTTv5,
        expiry_s=0,
        username=None,
        password=None,
        will=None,
        ca=None,
        certificate=(None, None),
    ):
        self.messages = []
        self.reason = self.session_present = self.disconnect_reason = None
        self._answers = {}
        self._changed = threading.Condition()
        self._v5 = version == mqtt.MQTTv5
        address = urlsplit(url)
        client = self.client = mqtt.Client(
            mqtt.CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=None if self._v5 else not expiry_s,
            protocol=version,
            transport="websockets" if address.scheme.startswith("ws") else "tcp",
            reconnect_on_failure=False,
        )
        client.on_connect, client.on_disconnect = self._on_connect, self._on_disconnect
        client.on_publish = client.on_subscribe = self._on_answer
        client.on_message = self._on_message
        if address.scheme in ("mqtts", "wss"):
            client.tls_set(ca, *certificate)
        if username is not None:
            client.username_pw_set(username, password)
        if will is not None:
            client.will_set(*will)
        connect_properties = properties(PacketTypes.CONNECT, SessionExpiryInterval=expiry_s)
        options = {"clean_start": not expiry_s, "properties": connect_properties} if self._v5 else {}
        client.connect(address.hostname, address.port, **options)
        client.loop_start()
        self.wait_until(lambda: self.reason is not None or self.disconnect_reason is not None)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        self.client.disconnect()
        # paho's thread clears the attribute that refers to it as it ends, which may be just before this joins it.
        with suppress(AttributeError):
            self.client.loop_stop()

    @contextmanager
    def not_reading(self):
        """Within the block, paho's thread stops at the first message that arrives."""
        with self._changed:
            yield

    def subscribe(self, topic_filter, qos=1, **options):
        """Returns the reason code. `options` are those of paho's `SubscribeOptions`."""
        wanted = SubscribeOptions(qos, **options) if self._v5 else qos
        _, mid = self.client.subscribe([(topic_filter, wanted)])
        return self._answer(mid)[0].value

    def publish(self, topic, payload=b"x", qos=1, retain=False, **values):
        """Returns the reason code. `values` are properties under paho's names, such as `ResponseTopic`."""
        sent = properties(PacketTypes.PUBLISH, **values) if values else None
        return self._answer(self.client.publish(topic, payload, qos, retain, sent).mid).value

    def receive(self, count=1, timeout_s=TIMEOUT_S):
        """Waits for that many messages, and removes them from `messages`."""
        self.wait_until(lambda: len(self.messages) >= count, timeout_s)
        with self._changed:
            taken, self.messages[:count] = self.messages[:count], []
        return taken

    def payloads(self, count=1):
        return [message.payload for message in self.receive(count)]

    def wait_until(self, condition, timeout_s=TIMEOUT_S):
        """For a condition on this client, such as one on its `messages`."""
        with self._changed:
            met = self._changed.wait_for(condition, timeout_s)
        assert met, f"gave up with {len(self.messages)} messages; disconnected: {self.disconnect_reason}"

    def _answer(self, mid):
        self.wait_until(lambda: mid in self._answers)
        return self._answers.pop(mid)

    def _on_connect(self, client, userdata, flags, reason, received_properties):
        with self._changed:
            self.reason, self.session_present = reason.value, flags.session_present
            self._changed.notify_all()

    def _on_disconnect(self, client, userdata, flags, reason, received_properties):
        with self._changed:
            self.disconnect_reason = reason.value
            self._changed.notify_all()

    def _on_answer(self, client, userdata, mid, reason, received_properties):
        with self._changed:
            self._answers[mid] = reason
            self._changed.notify_all()

    def _on_message(self, client, userdata, message):
        with self._changed:
            self.messages.append(message)
            self._changed.notify_all()
