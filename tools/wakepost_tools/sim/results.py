"""The results of a run. `--json` prints these structs, so their field names are public."""

from collections import Counter
from collections.abc import Callable

from msgspec import Struct

from wakepost_gateway.bridge.status import BudgetStatus
from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.observe.ledger import DeviceLedger, Ledger, Violation
from wakepost_tools.sim.observe.undelivered import Entry

MAX_ERRORS = 20


class Percentiles(Struct):
    count: int
    p50: float
    p90: float
    p99: float
    max: float


class Delivery(Struct):
    """Counts for one message type. Each message that was made is delivered, pending, lost or cut by power."""

    made: int
    delivered: int
    pending: int
    lost: int
    cut_by_power: int
    duplicates: int
    lost_to: dict[str, int]


class Phase(Struct):
    ms: float  # In the mean wake that has this phase.
    charge_share: float


class Advice(Struct):
    setting: str
    gain: float  # 0.5 means that the battery would last half as long again.


class GroupResult(Struct):
    """One group of devices. The fields from `bytes_a_month` on are estimates for its average device."""

    name: str
    devices: int
    board: str
    link: str
    stopped: int
    bytes_a_month: int
    wakes_a_day: float
    radio_s_a_day: float
    awake_s_a_day: float
    flash_erases_a_day: float
    flash_life_years: float | None
    mean_current_ua: float
    charge_share: dict[str, float]
    battery_life_days: float | None
    shortest_battery_life_days: float | None
    phases: dict[str, Phase]
    advice: list[Advice] = []


class UplinkResult(Struct):
    link: str
    mqtt_bytes: int
    bytes: int  # This and the next two include TCP/IP and TLS.
    bytes_a_month: int
    bytes_a_reading: float | None
    connections: int
    largest_backlog: int
    budget_spent: bool
    pacing: BudgetStatus | None  # As the gateway had it when the time was up.


class Commands(Struct):
    sent: int
    run: int
    answered: int
    interrupted: int  # Answered but not run: the device was reset between noting the command and starting it.


class ViolationResult(Struct):
    check: str
    device: str
    at_s: float
    text: str


class Results(Struct, omit_defaults=True):
    """The first six fields count telemetry. The optional ones are absent in live mode, which has no simulated
    cloud.
    """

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
    latency_s: dict[str, Percentiles]
    faults_injected: dict[str, int]
    device_errors: dict[str, int]
    violations: list[ViolationResult]
    timestamp_error_s: Percentiles | None = None
    offline_notices: int | None = None
    commands: Commands | None = None
    groups: list[GroupResult] | None = None
    uplink: UplinkResult | None = None


# Returns "pending", "power", or the cause of the loss.
Classifier = Callable[[DeviceLedger, Entry], str]


def rounded(value: float, digits: int = 3) -> float:
    """Rounds to that many significant digits."""
    return float(f"{value:.{digits}g}")


def percentiles(histogram: Histogram) -> Percentiles:
    figures = [*map(histogram.percentile, (50, 90, 99)), histogram.maximum]
    return Percentiles(histogram.count, *(round(rounded(figure), 3) for figure in figures))


def _violation_result(violation: Violation) -> ViolationResult:
    return ViolationResult(violation.check, violation.device, round(violation.at, 3), violation.text)


def count_results(
    ledger: Ledger, outcome_of: Classifier, seed: int, faults: str, duration_s: float, wakes: int
) -> Results:
    """Totals the ledger. `outcome_of` classifies each message that has not arrived."""
    outcomes: dict[str, Counter[str]] = {kind: Counter() for kind in ("telemetry", *sorted(ledger.made))}
    for device_ledger in ledger.devices.values():
        for entry in device_ledger.undelivered.oldest_first():
            if entry.at < ledger.ends_at:
                outcomes[entry.kind][outcome_of(device_ledger, entry)] += 1
    messages = {}
    for kind, lost_to in outcomes.items():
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
        devices=len(ledger.devices),
        duration_s=float(duration_s),
        wakes=wakes,
        messages=messages,
        latency_s={kind: percentiles(ledger.latency[kind]) for kind in sorted(ledger.latency)},
        faults_injected=dict(sorted(ledger.faults.items())),
        device_errors=dict(ledger.errors.most_common(MAX_ERRORS)),
        violations=[_violation_result(violation) for violation in ledger.violations],
    )
