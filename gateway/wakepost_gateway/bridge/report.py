"""Gathers the bridge's status from its parts, without reading through the spool."""

from wakepost_gateway.bridge.meter import Meter
from wakepost_gateway.bridge.records import TypeCounters
from wakepost_gateway.bridge.spool.backlogs import arrived_at
from wakepost_gateway.bridge.spool.spool import TypeQueue
from wakepost_gateway.bridge.status import BridgeStatus, TypeStatus
from wakepost_gateway.bridge.uplink.sender import Sender
from wakepost_gateway.client.reconnector import Reconnector
from wakepost_gateway.mqtt.packets import NEVER

Group = tuple[int, int, float]  # A number of messages, their bytes, and when the oldest arrived.


def build_status(
    reconnector: Reconnector, sender: Sender, meter: Meter, refused_count: int, now: float
) -> BridgeStatus:
    meter.update_month()
    spool, totals = sender.spool, meter.record
    if reconnector.failure is not None:
        reconnector.failure.ago_s = now - reconnector.failed_at
    sent: dict[str, list[Group]] = {name: [] for name in spool.type_queues}
    for delivery, metadata in [*spool.all_retries(), *sender.in_flight.messages.values()]:
        if metadata.own_count:
            sent[metadata.type].append((metadata.own_count, delivery.message.size, metadata.arrived_at))
    for kept in sender.unconfirmed.packs.values():
        sent[kept.metadata.type].append((kept.metadata.pack_count, kept.size, kept.metadata.arrived_at))
    types = [
        _type_status(type_queue, sent[name], totals.types.get(name) or TypeCounters(), now)
        for name, type_queue in spool.type_queues.items()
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
        unconfirmed=sum(each.metadata.pack_count for each in sender.unconfirmed.packs.values()),
        spool_bytes=spool.size,
        spool_limit=spool.limit,
        refusing=spool.refusing,
        refused=refused_count,
        month=totals.month,
        month_bytes=totals.month_bytes,
        total_bytes=totals.total_bytes,
        budget=None if meter.budget is None else meter.budget.monthly_bytes,
        budget_spent=meter.budget_spent,
        pacing=None if sender.pacer is None else sender.pacer.status(sender.next_round().due_at),
        saved_by_aliases=totals.saved_by_aliases,
        saved_by_packing=totals.saved_by_packing,
    )


def _type_status(type_queue: TypeQueue, sent: list[Group], counters: TypeCounters, now: float) -> TypeStatus:
    """`sent` holds the type's messages that are in flight, or wait for a retry or a receipt."""
    groups = sent + [
        (each.queue.length, each.size, min(map(arrived_at, each.heads())))
        for each in type_queue.backlogs
        if each.size
    ]
    return TypeStatus(
        name=type_queue.name,
        way=type_queue.type.way,
        priority=type_queue.type.priority,
        waiting=sum(count for count, _, _ in groups),
        waiting_bytes=sum(size for _, size, _ in groups),
        oldest_s=max((max(0.0, now - at) for _, _, at in groups), default=None),
        month_bytes=counters.month_bytes,
        total_bytes=counters.total_bytes,
        delivered=counters.delivered,
        expired=counters.expired,
        superseded=counters.superseded,
        dropped=counters.dropped,
    )
