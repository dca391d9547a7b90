"""Collects the retained messages of a running broker."""

import socket
from collections.abc import Iterator
from contextlib import ExitStack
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
    Subscribe,
    Subscription,
)
from wakepost_gateway.mqtt.properties import RECEIVE_MAXIMUM, Properties
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.net.outgoing import tls_context

TIMEOUT_S = 20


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
    """Subscribes at QoS 0, at which Mosquitto's queue limit drops nothing, and again at QoS 2 to learn each QoS."""
    collected = Collected({}, set())
    try:
        for qos in (0, 2):
            for publish in _subscribe(source, filters, qos):
                if publish.retain:
                    collected.retained[publish.topic] = publish
                else:
                    collected.live_topics.add(publish.topic)
    except (OSError, ProtocolError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot get the retained messages from {source.address}: {cause}.") from None
    return collected


def _subscribe(source: Source, filters: list[str], qos: int) -> Iterator[Publish]:
    """Yields messages until a ping is answered with no retained message since the last."""
    address = source.address
    password = None if source.password is None else source.password.encode()
    connect = Connect("", True, 0, Properties([(RECEIVE_MAXIMUM, 65_535)]), None, source.username, password)
    with ExitStack() as stack:
        link = stack.enter_context(socket.create_connection((address.host, address.port), TIMEOUT_S))
        if address.tls:
            link = stack.enter_context(tls_context(source.ca).wrap_socket(link, server_hostname=address.host))
        link.sendall(encode(connect))
        is_quiet = False
        for packet in _packets(link):
            if isinstance(packet, Publish):
                is_quiet = is_quiet and not packet.retain
                yield packet
            elif isinstance(packet, Connack | Disconnect) and packet.reason:
                advice = "Name a login that may read every topic, as in mqtt://USER@HOST"
                raise ConnectionError(f"it answered {reasons.describe(packet.reason)}. {advice}")
            elif isinstance(packet, Connack):
                link.sendall(encode(Subscribe(1, [Subscription(each, qos) for each in filters])))
            elif isinstance(packet, packets.Suback) and min(packet.reasons) >= reasons.FAILURE:
                raise ConnectionError("it refused the subscription to #")
            elif is_quiet:
                link.sendall(encode(Disconnect()))
                return
            else:
                is_quiet = True
                link.sendall(encode(Packet(packets.PINGREQ)))


def _packets(link: socket.socket) -> Iterator[Packet]:
    decoder = Decoder(packets.V5)
    while data := link.recv(65_536):
        decoder.feed(data)
        yield from iter(decoder.next, None)
    raise ConnectionError("it closed the connection")
