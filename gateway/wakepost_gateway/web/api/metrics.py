"""`/metrics`, for Prometheus. No label holds anything that a client chose, so the number of series is fixed."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from wakepost_gateway import VERSION
from wakepost_gateway.bridge.status import BridgeStatus
from wakepost_gateway.broker.queues.drops import SESSION_ENDED
from wakepost_gateway.delivery.outbound import EXPIRED
from wakepost_gateway.fleet.fleet import STATUSES
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.net.latency import BOUNDS_S
from wakepost_gateway.web.api.request import ApiRequest

LOSSES = {
    reasons.QUOTA_EXCEEDED: "queue_full",
    reasons.PACKET_TOO_LARGE: "too_large",
    EXPIRED: "expired",
    SESSION_ENDED: "session_ended",
}


class Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


async def scrape(call: ApiRequest) -> web.Response:
    devices = (await call.site.snapshots.whole()).counts
    metrics = [
        *_of_broker(call),
        *_of_store(call),
        _metric("devices", "Devices", {status: devices[status] for status in STATUSES}, "status"),
        _metric("devices_in_alarm", "Devices with an active alarm", devices["alarm"]),
        _metric("devices_with_errors", "Devices that report an error", devices["error"]),
        *(_of_uplink(call.bridge.status()) if call.bridge else ()),
        *ProcessCollector(namespace="wakepost", registry=None).collect(),
    ]
    return web.Response(
        body=generate_latest(Snapshot(metrics)), headers={"Content-Type": CONTENT_TYPE_LATEST}
    )


def _of_broker(call: ApiRequest) -> Iterator[Metric]:
    broker, services, statistics = call.broker, call.broker.services, call.broker.statistics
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
    queue_limits = {name: broker.drops.totals[cause] for cause, name in LOSSES.items()}
    yield _metric("dropped_messages_total", "Messages that a subscriber did not get", queue_limits, "cause")
    for kind, text in [
        ("refusal", "Refused connections, messages and filters"),
        ("disconnect", "Unclean ends"),
    ]:
        counts = {_reason(code): count for (of, code), count in services.events.counts.items() if of == kind}
        yield _metric(f"{kind}s_total", text, counts, "reason")
    yield _metric(
        "alerts_total", "Alerts", sum(n for (of, _), n in services.events.counts.items() if of == "alert")
    )
    yield _metric("clock_trusted", "Whether devices are told the time", services.clock.unix() is not None)


def _of_store(call: ApiRequest) -> Iterator[Metric]:
    commits = call.gateway.commits
    buckets = list(zip([*map(str, BOUNDS_S), "+Inf"], accumulate(commits.counts), strict=True))
    yield HistogramMetricFamily("wakepost_commit_seconds", "Synced commits", buckets, commits.total_s)
    yield _metric(
        "store_writable", "Whether the last commit succeeded", not call.broker.services.journal.failure
    )


def _of_uplink(uplink: BridgeStatus) -> Iterator[Metric]:
    yield _metric("uplink_connected", "Whether the bridge is connected", uplink.state == "connected")
    yield _metric("uplink_connections_total", "Connections made to the cloud", uplink.connections)
    for name, text, attribute in [
        ("backlog_messages", "Messages that the cloud has not acknowledged", "waiting"),
        ("backlog_bytes", "Bytes that the cloud has not acknowledged", "waiting_bytes"),
        ("backlog_age_seconds", "The age of the oldest of them", "oldest_s"),
        ("uplink_bytes_total", "MQTT bytes on the uplink, both ways", "total_bytes"),
        ("uplink_delivered_total", "Messages carried", "delivered"),
        ("uplink_expired_total", "Messages that expired in the spool", "expired"),
        ("uplink_superseded_total", "Messages replaced by a later one", "superseded"),
        ("uplink_dropped_total", "Unspooled messages that found no link", "dropped"),
    ]:
        yield _metric(name, text, {each.name: getattr(each, attribute) or 0 for each in uplink.types}, "type")
    yield _metric("spool_bytes", "The spool's size", uplink.spool_bytes)
    yield _metric("spool_limit_bytes", "The spool's limit", uplink.spool_limit)
    yield _metric("uplink_refused_messages", "Messages that are set aside", uplink.refused)
    yield _metric("uplink_month_bytes", "Bytes in the budget's month", uplink.month_bytes)
    if uplink.budget is not None:
        yield _metric("uplink_budget_bytes", "The monthly budget", uplink.budget)
    savings = {"aliases": uplink.saved_by_aliases, "packing": uplink.saved_by_packing}
    yield _metric("uplink_saved_bytes", "Bytes that did not have to be sent", savings, "by")


def _metric(name: str, text: str, values: float | Mapping[str, float], label: str = "") -> Metric:
    """A counter if its name ends in `_total`, and else a gauge."""
    family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, Mapping):
        return family(f"wakepost_{name}", text, values)
    metric = family(f"wakepost_{name}", text, labels=[label])
    for key, value in values.items():
        metric.add_metric([key], value)
    return metric


def _reason(code: int) -> str:
    return reasons.describe(code) if code else "none"
