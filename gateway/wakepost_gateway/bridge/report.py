"""Gathers the bridge's status from its parts. It costs the same however much waits."""

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import Tally
from wakepost_gateway.bridge.spool.backlogs import arrived_at
from wakepost_gateway.bridge.spool.spool import TypeQueue, UplinkMessage
from wakepost_gateway.bridge.status import BridgeStatus, TypeStatus
from wakepost_gateway.bridge.uplink.sender import Sender
from wakepost_gateway.client.reconnector import Reconnector
from wakepost_gateway.mqtt.packets import NEVER


def report(reconnector: Reconnector, sender: Sender, meter: Meter, refused: int, now: float) -> BridgeStatus:
    meter.turn_month()
    spool, counts = sender.spool, meter.record
    if reconnector.failure is not None:
        reconnector.failure.ago_s = now - reconnector.failed_at
    builder = {name: list(lane.again) for name, lane in spool.lanes.items()}
    for parcel in sender.wire.builder.values():
        builder[parcel.metadata.type].append(parcel)
    types = [
        _of_type(lane, builder[name], counts.types.get(name) or Tally(), now)
        for name, lane in spool.lanes.items()
    ]
    return BridgeStatus(
        state=reconnector.state,
        url=str(reconnector.addresses[0]),
        since_s=now - reconnector.changed_at,
        retry_in_s=None if reconnector.retry_at == NEVER else max(0.0, reconnector.retry_at - now),
        failure=reconnector.failure,
        connections=reconnector.connection_count,
        types=types,
        waiting=sum(each.waiting for each in types),
        spool_bytes=spool.size,
        spool_limit=spool.limit,
        refusing=spool.refusing,
        refused=refused,
        month=counts.month,
        month_bytes=counts.month_bytes,
        total_bytes=counts.total_bytes,
        budget=meter.budget,
        budget_spent=meter.spent,
        saved_by_aliases=counts.saved_by_aliases,
        saved_by_packing=counts.saved_by_packing,
    )


def _of_type(lane: TypeQueue, builder: list[UplinkMessage], tally: Tally, now: float) -> TypeStatus:
    # How many messages, their bytes, and when the first arrived.
    heaps = [
        (each.metadata.packed or 1, each.delivery.message.size, each.metadata.arrived_at) for each in builder
    ]
    heaps += [(each.queue.length, each.size, arrived_at(each.head())) for each in lane.backlogs if each.size]
    return TypeStatus(
        name=lane.name,
        way=lane.kind.way,
        priority=lane.kind.priority,
        waiting=sum(count for count, _, _ in heaps),
        waiting_bytes=sum(size for _, size, _ in heaps),
        oldest_s=max((max(0.0, now - at) for _, _, at in heaps), default=None),
        month_bytes=tally.month_bytes,
        total_bytes=tally.total_bytes,
        delivered=tally.delivered,
        expired=tally.expired,
        superseded=tally.superseded,
        dropped=tally.dropped,
    )
