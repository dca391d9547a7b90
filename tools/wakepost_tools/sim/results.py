"""What a run found. `--json` prints these as they are."""

from collections import Counter
from collections.abc import Callable

from msgspec import Struct

from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.observe.ledger import Book, Entry, Ledger, Violation

MAX_ERRORS = 20


class Spread(Struct):
    count: int
    p50: float
    p90: float
    p99: float
    max: float


class Delivery(Struct):
    """Of one type. Each that was made is delivered, pending, lost or cut by power."""

    made: int
    delivered: int
    pending: int
    lost: int
    cut_by_power: int
    duplicates: int
    lost_to: dict[str, int]


class GroupResult(Struct):
    """For the mean device. All but the first five are estimates."""

    name: str
    devices: int
    board: str
    link: str
    stopped: int
    bytes_a_month: int
    radio_s_a_day: float
    awake_s_a_day: float
    flash_erases_a_day: float
    flash_life_years: float | None
    mean_current_ua: float
    charge_share: dict[str, float]
    battery_life_days: float | None
    shortest_battery_life_days: float | None


class UplinkResult(Struct):
    link: str
    mqtt_bytes: int
    bytes: int  # With TCP/IP and TLS, as are the next two.
    bytes_a_month: int
    bytes_a_reading: float | None
    connections: int
    largest_backlog: int
    budget_spent: bool


class Commands(Struct):
    sent: int
    run: int
    answered: int


class Finding(Struct):
    check: str
    device: str
    at_s: float
    text: str


class Results(Struct, omit_defaults=True):
    """The first six count telemetry. Those that may be absent need a simulated gateway and cloud."""

    readings: int
    delivered: int
    pending: int
    lost: int
    cut_by_power: int
    duplicates: int
    seed: int
    faults: str
    devices: int
    duration_s: float
    wakes: int
    messages: dict[str, Delivery]
    latency_s: dict[str, Spread]
    faults_injected: dict[str, int]
    device_errors: dict[str, int]
    violations: list[Finding]
    timestamp_error_s: Spread | None = None
    offline_notices: int | None = None
    commands: Commands | None = None
    groups: list[GroupResult] | None = None
    uplink: UplinkResult | None = None


Fate = Callable[[Book, Entry], str]  # "pending", "power", or what it was lost to.


def rounded(value: float, digits: int = 3) -> float:
    return float(f"{value:.{digits}g}")


def spread(histogram: Histogram) -> Spread:
    figures = [*map(histogram.percentile, (50, 90, 99)), histogram.largest]
    return Spread(histogram.count, *(round(rounded(figure), 3) for figure in figures))


def finding(violation: Violation) -> Finding:
    return Finding(violation.check, violation.device, round(violation.at, 3), violation.text)


def close_ledger(
    ledger: Ledger, fate: Fate, seed: int, faults: str, duration_s: float, wakes: int
) -> Results:
    """`fate` says what became of each message that has not arrived."""
    fates: dict[str, Counter[str]] = {kind: Counter() for kind in ("telemetry", *sorted(ledger.made))}
    for book in ledger.books.values():
        for entry in book.open.values():
            if entry.at < ledger.ends_at:
                fates[entry.kind][fate(book, entry)] += 1
    messages = {}
    for kind, lost_to in fates.items():
        pending, cut = lost_to.pop("pending", 0), lost_to.pop("power", 0)
        messages[kind] = Delivery(
            ledger.made[kind],
            ledger.arrived[kind],
            pending,
            lost_to.total(),
            cut,
            ledger.repeated[kind],
            dict(lost_to),
        )
    telemetry = messages["telemetry"]
    return Results(
        readings=telemetry.made,
        delivered=telemetry.delivered,
        pending=telemetry.pending,
        lost=telemetry.lost,
        cut_by_power=telemetry.cut_by_power,
        duplicates=telemetry.duplicates,
        seed=seed,
        faults=faults,
        devices=len(ledger.books),
        duration_s=float(duration_s),
        wakes=wakes,
        messages=messages,
        latency_s={kind: spread(ledger.latency[kind]) for kind in sorted(ledger.latency)},
        faults_injected=dict(sorted(ledger.faults.items())),
        device_errors=dict(ledger.errors.most_common(MAX_ERRORS)),
        violations=[finding(violation) for violation in ledger.violations],
    )
