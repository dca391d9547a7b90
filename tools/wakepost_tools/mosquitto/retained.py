"""Collects the retained messages of a running broker."""

import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import (
    Connack,
    Connect,
    Disconnect,
    Packet,
    Publish,
    Suback,
    Subscribe,
    Subscription,
    Unsubscribe,
)
from wakepost_gateway.mqtt.properties import RECEIVE_MAXIMUM, Properties
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.net.outgoing.credentials import tls_context

TIMEOUT_S = 20
MAX_ATTEMPTS = 8
BURST_S = 1
MAX_READS = 120
READ_BYTES = 1 << 20


@dataclass
class Source:
    address: Address
    username: str | None
    password: str | None
    ca: Path | None


@dataclass
class Collected:
    retained: dict[str, Publish]
    live_topics: set[str]  # Those that were published to meanwhile.


def collect(source: Source, filters: list[str]) -> Collected:
    """Asks until two answers in a row agree, since Mosquitto drops what overflows its queue and does not say so."""
    collected = Collected({}, set())
    try:
        retained: dict[str, Publish] = {}
        for attempt in range(MAX_ATTEMPTS):
            # A known topic, subscribed to last, comes a second time only if the end of the answer was not dropped.
            previous, last = retained, list(retained)[:1]
            answer = _subscribe(source, filters + last, 0, collected.live_topics)
            retained = {each.topic: each for each in answer}
            if attempt and retained.keys() == previous.keys() and len(answer) >= len(retained) + len(last):
                break
        else:
            advice = "Set `max_queued_messages 0` in its configuration, reload it, and try again"
            raise ConnectionError(f"it has too many to send them all at once. {advice}")
        # Only a subscription at QoS 2 shows each message's own QoS. One that this misses gets QoS 1.
        for publish in retained.values():
            publish.message.qos = 1
        collected.retained = retained | {
            each.topic: each for each in _subscribe(source, filters, 2, collected.live_topics)
        }
    except (OSError, ProtocolError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot get the retained messages from {source.address}: {cause}.") from None
    return collected


def _subscribe(source: Source, filters: list[str], qos: int, live_topics: set[str]) -> list[Publish]:
    """Returns the retained messages that came, in order."""
    address = source.address
    password = None if source.password is None else source.password.encode()
    connect = Connect("", True, 0, Properties([(RECEIVE_MAXIMUM, 65_535)]), None, source.username, password)
    subscribe = Subscribe(1, [Subscription(each, qos) for each in filters])
    retained: list[Publish] = []
    decoder = Decoder(packets.V5)
    with ExitStack() as stack:
        link = stack.enter_context(socket.create_connection((address.host, address.port), TIMEOUT_S))
        if address.tls:
            link = stack.enter_context(tls_context(source.ca).wrap_socket(link, server_hostname=address.host))
        link.sendall(encode(connect))
        decoder.feed(link.recv(READ_BYTES))
        _check(decoder.next())
        link.sendall(encode(subscribe) + encode(Packet(packets.PINGREQ)))
        for _ in range(MAX_READS):
            decoder.feed(_read_burst(link))
            for packet in iter(decoder.next, None):
                _check(packet)
                if isinstance(packet, Publish) and packet.retain:
                    retained.append(packet)
                elif isinstance(packet, Publish):
                    live_topics.add(packet.topic)
                elif packet.kind in (packets.PINGRESP, packets.UNSUBACK):
                    link.sendall(encode(Disconnect()))
                    return retained
            link.sendall(encode(Unsubscribe(2, ["unused"])))  # In case the ping's answer was dropped.
    raise TimeoutError("it did not finish sending them")


def _check(packet: Packet | None) -> None:
    if isinstance(packet, Connack | Disconnect) and packet.reason:
        advice = "Name a login that may read every topic, as in mqtt://USER@HOST"
        raise ConnectionError(f"it answered {reasons.describe(packet.reason)}. {advice}")
    if isinstance(packet, Suback) and packet.kind == packets.SUBACK and packet.reasons[0] >= reasons.FAILURE:
        raise ConnectionError("it refused the subscription to #")


def _read_burst(link: socket.socket) -> bytes:
    """Reads for a while without decoding, which would be too slow to keep the broker's queue from overflowing."""
    pieces, end, ping_response = [b""], time.monotonic() + BURST_S, encode(Packet(packets.PINGRESP))
    with suppress(TimeoutError):
        while not pieces[-1].endswith(ping_response) and (left_s := end - time.monotonic()) > 0:
            link.settimeout(left_s)
            pieces.append(link.recv(READ_BYTES))
            if not pieces[-1]:
                raise ConnectionError("it closed the connection")
    return b"".join(pieces)
