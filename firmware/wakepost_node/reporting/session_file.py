"""Builds the contents of the file `session`. A wake with no QoS 2 and no command does not load this."""

from wakepost_node import const
from wakepost_node.mqtt.saved import save

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.mqtt.client import Client
    from wakepost_node.reporting.reply import Reply

_QOS_2 = const(0x04)  # in the header of an entry in `Client.queue`


def to_document(
    client: "Client",
    in_flight: dict[int, int],
    released: list[int],
    executed: list[int],
    replies: "list[Reply]",
) -> "dict[str, Any]":
    """Of the messages in flight, it keeps those at QoS 2 and those already acknowledged (identifier 0)."""
    other_ids = [entry[0] for entry in client.queue if not entry[1] & _QOS_2]
    qos_2_ids = [entry[0] for entry in client.queue if entry[1] & _QOS_2]
    kept = sorted(
        [[seq, packet_id] for seq, packet_id in in_flight.items() if not packet_id or packet_id in qos_2_ids]
    )
    return {
        "client": save(client, other_ids).hex() if kept or qos_2_ids else "",
        "sending": kept,
        "released": list(released),
        "obeyed": executed,
        "replies": [[each.seq, each.topic, each.correlation, each.payload, each.tries] for each in replies],
    }
