"""The client against a real broker. Each case runs on CPython and on MicroPython."""

import socket
import sys
import time

from wakepost_node.hw.blocking import run_to_end
from wakepost_node.mqtt import properties
from wakepost_node.mqtt.client import Client
from wakepost_node.mqtt.saved import restore, save

PERSISTENT_SESSION = {properties.SESSION_EXPIRY: 600, properties.TOPIC_ALIAS_MAXIMUM: 2}


class CPythonTcp:
    def ticks_ms(self):
        return int(time.monotonic() * 1000)

    def dial(self, host, port, timeout_ms):
        self._socket = socket.create_connection((host, port))
        self.close = self._socket.close

    async def write(self, data, timeout_ms):
        self._socket.sendall(data)

    async def readinto(self, buffer, timeout_ms):
        self._socket.settimeout(timeout_ms / 1000)
        return self._socket.recv_into(buffer)


if sys.implementation.name == "micropython":
    from wakepost_node.hw.tcp import Tcp
else:
    Tcp = CPythonTcp


def connect(port, name, saved=None, **options):
    tcp = Tcp()
    tcp.dial("127.0.0.1", port, 20000)
    client = Client(name, tcp.ticks_ms, 20000)
    if saved:
        restore(client, saved)
    client.tcp = tcp
    client.connect(not saved, properties=PERSISTENT_SESSION, **options)
    return client


def finish(client, count=0):
    """Polls until every request is acknowledged and `count` messages have come."""
    messages = []
    deadline_ms = client.ticks_ms() + 20000
    while not client.idle() or len(messages) < count or client.received:
        assert client.ticks_ms() < deadline_ms
        if message := run_to_end(client.poll(client.tcp, 20000)):
            messages.append(message)
    run_to_end(client.flush(client.tcp))
    return messages


def case_each_qos_goes_both_ways_with_its_properties(port):
    client = connect(port, b"both ways")
    topic = "both/ways/ñ".encode()
    sent_properties = {properties.RESPONSE_TOPIC: b"back", properties.CORRELATION_DATA: b"\0"}
    sent_properties[properties.USER] = [(b"k", b"1"), (b"k", b"2")]
    client.subscribe(topic, 2)
    for qos in (0, 1, 2):
        finish(client)
        for count in range(15):
            client.publish(topic, f"{count}°".encode(), qos, False, sent_properties)
        messages = finish(client, 15)
        assert [message.payload.decode() for message in messages] == [f"{count}°" for count in range(15)]
        assert all(
            (each.topic, each.qos, each.properties) == (topic, qos, sent_properties) for each in messages
        )


def case_a_session_and_its_unfinished_qos_2_survive_a_reboot(port):
    listener = connect(port, b"listener")
    listener.subscribe(b"once", 2)
    client = connect(port, b"rebooting")
    finish(listener)
    finish(client)
    client.publish(b"once", b"first", 2)
    for _ in range(2):  # before PUBREC, and then before PUBCOMP
        run_to_end(client.flush(client.tcp))
        client.tcp.close()
        client = connect(port, b"rebooting", save(client))
        while client.connack is None:
            run_to_end(client.poll(client.tcp, 20000))
        assert client.session_present
        run_to_end(client.poll(client.tcp, 20000))
    client.publish(b"once", b"last", 2)
    finish(client)
    assert [message.payload for message in finish(listener, 2)] == [b"first", b"last"]


def case_a_will_carries_its_properties(port):
    listener = connect(port, b"will listener")
    listener.subscribe(b"will", 1)
    client = connect(port, b"dying", will=(b"will", b"gone", 1, False, {properties.CONTENT_TYPE: b"text"}))
    finish(listener)
    finish(client)
    client.disconnect(4)
    run_to_end(client.flush(client.tcp))
    [message] = finish(listener, 1)
    assert (message.payload, message.properties) == (b"gone", {properties.CONTENT_TYPE: b"text"})
