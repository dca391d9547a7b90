"""The workloads of `wakepost bench broker`."""

from dataclasses import dataclass

SITE = "load/izmir"


@dataclass(frozen=True)
class Workload:
    """The clients of one benchmark row, and what they send."""

    qos: int = 1
    publishers: int = 100
    window: int = 20  # Messages in flight for each publisher.
    subscribers: int = 1
    payload_bytes: int = 64
    readings: bool = False  # The payloads are JSON, so the gateway also keeps them in its history.
    durable: bool = False  # Sessions outlive their connections, so the gateway syncs before it acknowledges.
    retain: bool = False
    topics: int = 0  # The total. By default, one for each publisher.
    idle_filters: int = 0  # Wildcard subscriptions that match nothing.
    shared: bool = False  # The subscribers share one subscription.
    devices: int = 0  # If set, this many clients take turns to connect, publish once and disconnect.
    login: bool = False  # Clients send a user name and a password.
    scheme: str = "mqtt"
    beside_disk: bool = False  # The disk's own rate is measured too.


MAIN = {
    "qos0": Workload(qos=0),
    "qos1": Workload(),
    "fan-out": Workload(publishers=1, subscribers=50),
    "durable": Workload(durable=True),
    "one-by-one": Workload(publishers=1000, window=1),
    "one-by-one-durable": Workload(publishers=1000, window=1, durable=True),
    "wakes": Workload(publishers=50, window=1, devices=5000, durable=True),
}

# A workload that has a size comes twice: at a usual size, and at ten times that.
WIDE = {
    "qos2": Workload(qos=2),
    "qos2-durable": Workload(qos=2, durable=True),
    "retained-10k": Workload(retain=True, topics=10_000),
    "retained-100k": Workload(retain=True, topics=100_000),
    "payload-10kB": Workload(publishers=10, window=4, payload_bytes=10_000),
    "payload-100kB": Workload(publishers=10, window=4, payload_bytes=100_000),
    "payload-10kB-durable": Workload(
        publishers=10, window=4, payload_bytes=10_000, durable=True, beside_disk=True
    ),
    "payload-100kB-durable": Workload(
        publishers=10, window=4, payload_bytes=100_000, durable=True, beside_disk=True
    ),
    "topics-10k": Workload(topics=10_000),
    "topics-100k": Workload(topics=100_000),
    "filters-1k": Workload(idle_filters=1000),
    "filters-10k": Workload(idle_filters=10_000),
    "shared-4": Workload(subscribers=4, shared=True),
    "shared-40": Workload(subscribers=40, shared=True),
    "readings": Workload(durable=True, readings=True),
    "reading-wakes": Workload(publishers=50, window=1, devices=5000, durable=True, readings=True),
    "tls": Workload(scheme="mqtts"),
    "websocket": Workload(scheme="ws"),
    "login-wakes-500": Workload(publishers=50, window=1, devices=500, durable=True, login=True),
    "login-wakes-5k": Workload(publishers=50, window=1, devices=5000, durable=True, login=True),
}


def device_name(number: int) -> str:
    return f"dev-{number:06}"


def topic_of(number: int) -> str:
    """All topics have the same length, so that subscribers find the packet identifier at a fixed offset."""
    return f"{SITE}/{device_name(number)}/telemetry"
