"""`/metrics`, for Prometheus. No label holds text that a client chose, so the number of series is bounded."""

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from wakepost_gateway import VERSION
from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.broker.queues.drops import ALL_QUEUES_FULL, SESSION_ENDED
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.fleet.fleet import STATUSES
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.net.commit_times import BUCKETS_S
from wakepost_gateway.web.api.devices.snapshot import SnapshotCache
from wakepost_gateway.web.api.request import ApiRequest

DROP_CAUSES = {
    reasons.QUOTA_EXCEEDED: "queue_full",
    reasons.PACKET_TOO_LARGE: "too_large",
    EXPIRED: "expired",
    SESSION_ENDED: "session_ended",
    ALL_QUEUES_FULL: "all_queues_full",
}
WAITS = {"update": "update_waits", "setting": "config_waits", "usb": "needs_usb"}


class _FixedCollector(Collector):
    """Hands metrics that are already collected to `generate_latest`, which takes only a collector."""

    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


async def scrape(snapshots: SnapshotCache, request: ApiRequest) -> web.Response:
    devices = (await snapshots.of_all_devices()).counts
    waiting = {label: devices[kind] for label, kind in WAITS.items()}
    metrics = [
        *_broker_metrics(request),
        *_store_metrics(request),
        _metric("devices", "Devices", {status: devices[status] for status in STATUSES}, "status"),
        _metric("devices_in_alarm", "Devices with an active alarm", devices["alarm"]),
        _metric("devices_with_errors", "Devices that report an error", devices["error"]),
        _metric("devices_waiting", "Devices that wait for something", waiting, "for"),
        *(_uplink_metrics(request.bridge.status()) if request.bridge else ()),
        *_notification_metrics(request),
        *ProcessCollector(namespace="wakepost", registry=None).collect(),
    ]
    return web.Response(
        body=generate_latest(_FixedCollector(metrics)), headers={"Content-Type": CONTENT_TYPE_LATEST}
    )


def _broker_metrics(request: ApiRequest) -> Iterator[Metric]:
    broker, services, statistics = request.broker, request.broker.services, request.broker.statistics
    traffic = {name or "untyped": each for name, each in broker.router.traffic.items()}
    yield _metric("build_info", "The gateway's version", {VERSION: 1}, "version")
    yield _metric("connections", "Clients that are connected", statistics.connected)
    yield _metric("connections_accepted_total", "Connections accepted", statistics.connections_accepted)
    yield _metric("sessions", "Sessions, connected or not", len(broker.sessions.by_client))
    yield _metric("subscriptions", "Subscriptions", broker.subscriptions.count)
    yield _metric("retained_messages", "Retained messages", broker.retained.count)
    yield _metric(
        "commands_waiting", "Commands held for devices", sum(map(len, broker.commands.held.values()))
    )
    messages = {name: each.messages for name, each in traffic.items()}
    yield _metric("messages_total", "Messages accepted", messages, "type")
    sizes = {name: each.size for name, each in traffic.items()}
    yield _metric("message_bytes_total", "Payload bytes accepted", sizes, "type")
    yield _metric("messages_sent_total", "PUBLISH packets sent", services.published)
    yield _metric("received_bytes_total", "MQTT bytes received from clients", statistics.bytes_received)
    yield _metric("sent_bytes_total", "MQTT bytes sent", services.flush_queue.written)
    drops = {name: broker.drops.totals[cause] for cause, name in DROP_CAUSES.items()}
    yield _metric("dropped_messages_total", "Messages that a subscriber did not get", drops, "cause")
    for kind, help_text in [
        ("refusal", "Refused connections, messages and filters"),
        ("disconnect", "Unclean ends"),
    ]:
        counts = {
            _reason(code): count
            for (event_kind, code), count in services.events.counts.items()
            if event_kind == kind
        }
        yield _metric(f"{kind}s_total", help_text, counts, "reason")
    yield _metric(
        "alerts_total",
        "Alerts",
        sum(n for (event_kind, _), n in services.events.counts.items() if event_kind == "alert"),
    )
    yield _metric("memory_used_bytes", "The memory budget in use", services.memory.usage(), "by")
    yield _metric("memory_limit_bytes", "The memory budget", services.memory.limit)
    yield _metric("queues_bytes", "All subscribers' queues on disk", broker.queue_limits.total_bytes)
    yield _metric("queues_limit_bytes", "The limit on those queues", broker.limits.total_queue_size)
    yield _metric("clock_trusted", "Whether devices are told the time", services.clock.unix() is not None)


def _store_metrics(request: ApiRequest) -> Iterator[Metric]:
    services, history = request.broker.services, request.gateway.history
    times = request.gateway.commit_times
    bounds = [str(each) if each < math.inf else "+Inf" for each in BUCKETS_S]
    buckets = list(zip(bounds, accumulate(times.counts), strict=True))
    yield HistogramMetricFamily("wakepost_commit_seconds", "Synced commits", buckets, times.total_s)
    yield _metric("store_writable", "Whether the last commit succeeded", not services.journal.failure)
    yield _metric("history_bytes", "The size of the history", history.size_bytes)
    yield _metric("history_waiting_bytes", "Readings that are not yet in its file", history.waiting_bytes)
    yield _metric("history_saves_total", "Times that its file was brought up to date", history.saves)
    yield _metric("store_free_bytes", "The room on the database's disk", services.journal.room.free)
    yield _metric(
        "problems", "Stored problems that have not been dismissed", len(services.problems.current())
    )


def _notification_metrics(request: ApiRequest) -> Iterator[Metric]:
    recipients = request.gateway.notifier.recipients if request.gateway.notifier else {}
    sent = {name: each.sent for name, each in recipients.items()}
    yield _metric("notifications_sent_total", "Notifications sent", sent, "notify")
    failed = {name: each.failed for name, each in recipients.items()}
    yield _metric("notifications_failed_total", "Attempts to send one that failed", failed, "notify")


def _uplink_metrics(uplink: BridgeStatus) -> Iterator[Metric]:
    yield _metric("uplink_connected", "Whether the bridge is connected", uplink.state == "connected")
    yield _metric("uplink_connections_total", "Connections made to the cloud", uplink.connections)
    for name, help_text, attribute in [
        ("backlog_messages", "Messages that the cloud has not acknowledged", "waiting"),
        ("backlog_bytes", "Bytes that the cloud has not acknowledged", "waiting_bytes"),
        ("backlog_age_seconds", "The age of the oldest of them", "oldest_s"),
        ("uplink_bytes_total", "Billed bytes on the uplink, both ways", "total_bytes"),
        ("uplink_delivered_total", "Messages carried", "delivered"),
        ("uplink_expired_total", "Messages that expired in the spool", "expired"),
        ("uplink_superseded_total", "Messages replaced by a later one", "superseded"),
        ("uplink_dropped_total", "Unspooled messages that found no link", "dropped"),
    ]:
        yield _metric(
            name, help_text, {each.name: getattr(each, attribute) or 0 for each in uplink.types}, "type"
        )
    yield _metric("spool_bytes", "The spool's size", uplink.spool_bytes)
    yield _metric("spool_limit_bytes", "The spool's limit", uplink.spool_limit)
    yield _metric("uplink_refused_messages", "Messages that are set aside", uplink.refused)
    yield _metric("uplink_month_bytes", "Billed bytes in the budget's month", uplink.month_bytes)
    if uplink.budget is not None:
        yield _metric("uplink_budget_bytes", "The monthly budget", uplink.budget)
    if (pacing := uplink.pacing) is not None:
        yield _metric(
            "uplink_allowance_bytes", "This month's budget, which may be prorated", pacing.allowance
        )
        yield _metric(
            "uplink_budget_short", "Whether the traffic does not fit the budget", pacing.falls_short
        )
    savings = {"aliases": uplink.saved_by_aliases, "packing": uplink.saved_by_packing}
    yield _metric("uplink_saved_bytes", "Bytes that did not have to be sent", savings, "by")


def _metric(name: str, help_text: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    """A counter if `name` ends in `_total`, or else a gauge. A mapping gives one series for each value of `label`."""
    family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, Mapping):
        return family(f"wakepost_{name}", help_text, values)
    metric = family(f"wakepost_{name}", help_text, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _reason(code: int) -> str:
    return reasons.describe(code) if code else "none"
