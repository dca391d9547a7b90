"""Checks that a budget that can be met is met, and that the gateway says so if it cannot be."""

from wakepost_gateway.bridge.budget import BORROWABLE, HEAD_START_BYTES, RESERVE
from wakepost_gateway.config.units import format_size
from wakepost_tools.sim.observe.ledger import UPLINK
from wakepost_tools.sim.scenario.schema import DAY_S
from wakepost_tools.sim.virtual.site import Site

SHORTEST_MONTH_S, LONGEST_MONTH_S = 28 * DAY_S, 31 * DAY_S
# Generous costs, by which to judge that the traffic could have fitted.
EXCHANGE_BYTES = 400
MESSAGE_BYTES = 30  # Beyond its MQTT packets.
CLEARLY_FITS = 0.8  # Of the budget.


def check_budget(site: Site, fell_short: bool) -> None:
    """Runs before the queues drain, on the network's count of bytes. `fell_short` is whether the gateway warned."""
    bridge = site.plan.config.bridge
    assert bridge is not None
    if bridge.budget is None:
        return
    duration_s, billed = site.plan.scenario.duration, site.uplink.path.billed_bytes
    if not fell_short:
        allowed = bridge.budget * (duration_s / SHORTEST_MONTH_S + BORROWABLE + RESERVE) + HEAD_START_BYTES
        if billed > allowed:
            text = f"{format_size(billed)} were billed and {format_size(allowed)} allowed, with no warning"
            site.ledger.violation("budget", UPLINK, text)
    elif not site.ledger.faults and not site.plan.scripted_events:
        needed = _least_bytes(site, bridge.keep_alive_s) / duration_s * LONGEST_MONTH_S
        if needed < CLEARLY_FITS * bridge.budget:
            text = f"the gateway says that the traffic does not fit, though {format_size(needed)} would do"
            site.ledger.violation("budget", UPLINK, text)


def _least_bytes(site: Site, keep_alive_s: int) -> float:
    """What the run's traffic would cost with an exchange for each keep-alive, alarm, command and reply."""
    ledger = site.ledger
    exchanges = (
        site.plan.scenario.duration / keep_alive_s + 2 * ledger.made["alarm"] + 3 * len(site.cloud.commands)
    )
    bytes_a_message = site.uplink.path.mqtt_bytes / max(ledger.arrived.total(), 1) + MESSAGE_BYTES
    return exchanges * EXCHANGE_BYTES + ledger.made.total() * bytes_a_message + HEAD_START_BYTES
