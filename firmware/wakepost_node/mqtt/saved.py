"""A client's session as bytes, to keep in RTC memory or flash and resume after a reboot."""

import struct

from wakepost_node.mqtt.codec import Reader, field, sized, word

const = int  # see `wakepost_node.const`

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Container

    from wakepost_node.mqtt.client import Client

_FORMAT = const(1)
_DUP = const(0x08)


def save(client: "Client", skip: "Container[int]" = ()) -> bytes:
    """Leaves out the requests whose identifiers are in `skip`."""
    data = struct.pack(">BHHHBBIH", _FORMAT, client.last_id, len(client.received), *client.limits)
    for packet_id in client.received:
        data += word(packet_id)
    for index, (packet_id, header, topic, payload, properties) in enumerate(client.queue):
        if packet_id not in skip:
            header |= _DUP * (index < client.sent)
            data += word(packet_id) + word(header) + field(topic) + sized(payload) + field(properties)
    return data


def restore(client: "Client", data: bytes) -> None:
    """Loads what `save` returned into a new client. Call it before `connect`."""
    reader = Reader(data)
    version, client.last_id, count, *client.limits = struct.unpack(">BHHHBBIH", reader.take(15))
    if version != _FORMAT:
        raise ValueError("not a session")
    for _ in range(count):
        client.received.add(reader.number(2))
    while reader.at < len(data):
        client.queue.append(
            (reader.number(2), reader.number(2), reader.field(), reader.take(reader.varint()), reader.field())
        )
