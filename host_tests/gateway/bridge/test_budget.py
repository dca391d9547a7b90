"""A monthly budget paces what may wait, never holds an alarm, and says early if the traffic cannot fit."""

import re

import pytest

from host_tests.support.gateway.cloud import PACKED, SLOW, World, backlog, reading, topic
from wakepost_gateway.config.bridge import EXCHANGE_BYTES
from wakepost_gateway.mqtt import packets, reasons

HOUR_S, DAY_S = 3600, 86_400
WHOLE_MONTH = "budget_day = 15"  # The tests begin on 15 January.


def metered(budget, settings=WHOLE_MONTH, **options):
    world = World(f'budget = "{budget}"\n{settings}', **options)
    world.exchange_bytes = EXCHANGE_BYTES
    return world


def report(world, every_s, for_s, at_once=1):
    """Publishes readings at a steady rate, and returns how many."""
    for number in range(count := int(for_s / every_s)):
        world.publish([reading(number, f"d{device}") for device in range(at_once)])
        world.run(every_s)
    return count * at_once


def billed(world):
    return sum(connection.billed_bytes for connection in world.connections)


def problems(world):
    return [(each.level, each.text) for each in world.gateway.problems.current()]


def test_a_budget_with_room_to_spare_delays_nothing():
    world = metered("100 MB")
    world.drain()
    for number in range(50):
        world.publish([reading(number)])
        assert world.until(lambda: not world.status.waiting) < 0.1
        world.run(18)
    assert world.status.pacing.state == "within"


@pytest.mark.parametrize("settings", ["", 'profile = "aws"', f"pack_age = 1\n{PACKED}"])
def test_messages_are_held_just_long_enough_for_the_month_to_fit(settings):
    world = metered("15 MB", f"{WHOLE_MONTH}\n{settings}")  # Sent one by one, these would cost 35 MB.
    count = report(world, 18, 3 * HOUR_S)
    pace = 0.95 * 15e6 / (31 * DAY_S)
    assert billed(world) - 10_000 == pytest.approx(pace * 3 * HOUR_S, rel=0.03)
    assert world.drain() < 216 and world.of_type("telemetry").delivered == count
    assert not world.sent(packets.PINGREQ) and not problems(world)


def test_an_alarm_overtakes_what_is_held_and_what_drains():
    world = metered("5 MB")
    world.bytes_per_second = SLOW
    world.fill(backlog(5000))
    for pause_s in 1, 600:
        world.run(pause_s)
        world.received.clear()
        world.publish([(topic("alarm"), b"fire")])
        assert world.until(lambda: world.payloads("alarm")) < 0.83
    assert world.status.pacing.state == "behind" and world.status.pacing.held > 500
    assert "backlog will take about" in problems(world)[0][1]


def test_a_month_that_began_before_the_gateway_is_prorated_and_the_next_is_whole():
    world = metered("31 MB", "budget_day = 20")
    world.drain()
    days_left = world.status.pacing.month_ends_in_s / DAY_S
    assert 4 < days_left < 5 and world.status.pacing.allowance == pytest.approx(days_left * 1e6, rel=0.001)
    world.restart(down_s=6 * DAY_S)
    assert (world.status.month, world.status.pacing.allowance) == ("2027-01-20", 31_000_000)


def test_traffic_that_cannot_fit_flows_to_the_last_day_within_the_budget():
    world, arrived = metered("1 MB", 'budget_day = 18\nkeep_alive = "1h"'), []
    world.drain()
    allowance = world.status.pacing.allowance
    while world.status.pacing.month_ends_in_s > 6 * HOUR_S:
        report(world, HOUR_S, 6 * HOUR_S, at_once=60)
        arrived.append(len(world.payloads("telemetry")))
    assert arrived == sorted(set(arrived))
    assert 0.85 * allowance < billed(world) < 0.95 * allowance


@pytest.mark.parametrize("remedy", ["budget", "fewer", "pack"])
def test_traffic_that_cannot_fit_is_reported_within_hours_with_what_would(remedy):
    world = metered("8 MB")
    report(world, 300, 4 * HOUR_S, at_once=50)
    ((level, text),) = problems(world)
    assert level == "warning" and "does not fit the budget of 8 MB" in text
    budget, fewer = re.search(r"a budget of (\d+ MB), or with (\d+)% fewer .*pack = true", text).groups()
    world = metered(budget if remedy == "budget" else "8 MB", f"{WHOLE_MONTH}\n{PACKED * (remedy == 'pack')}")
    report(world, 300, 8 * HOUR_S, at_once=50 * (100 - int(fewer)) // 100 if remedy == "fewer" else 50)
    assert not problems(world) and world.status.waiting < 200


def test_alarms_go_when_the_reserve_is_spent_and_the_rest_goes_next_month():
    world = metered("1 MB", 'budget_day = 16\nkeep_alive = "1h"')
    world.fill([(topic("alarm", f"d{number}"), bytes(1000)) for number in range(30)])
    world.run(1)
    world.publish([reading(1), (topic("alarm"), b"fire")])
    world.run(61)
    assert b"fire" in world.payloads("alarm") and not world.payloads("telemetry")
    ((level, text),) = problems(world)
    assert level == "critical" and "so is its reserve" in text and "waits until 2027-01-16" in text
    world.restart()
    assert (world.status.pacing.state, world.status.pacing.held) == ("exceeded", 1)
    world.run(world.status.pacing.month_ends_in_s + 120)
    assert world.payloads("telemetry") and not problems(world)


def test_a_burst_of_alarms_is_paid_from_the_reserve_and_holds_nothing_else_up():
    world = metered("25 MB")
    world.fill([(topic("alarm", f"d{number}"), bytes(1000)) for number in range(300)])
    world.drain()
    world.publish([reading(1)])
    assert world.drain() < 1


def test_alarms_that_overdraw_the_reserve_still_go_and_are_reported():
    world = metered("1 MB")
    world.fill([(topic("alarm", f"d{number}"), bytes(1000)) for number in range(80)])
    world.run(61)
    assert len(world.payloads("alarm")) == 80 and "have spent the reserve" in problems(world)[0][1]


def test_a_lower_budget_is_spread_over_the_rest_of_the_month():
    world = metered("100 MB")
    world.fill([(topic("telemetry", f"d{number}"), bytes(10_000)) for number in range(200)])
    world.drain()
    world.restart(f'budget = "10 MB"\n{WHOLE_MONTH}')
    world.fill(backlog(20))
    assert world.drain() < 1


def test_a_held_message_is_sent_before_it_expires():
    world = metered("5 MB", f'{WHOLE_MONTH}\n[types.telemetry]\nexpiry = "2m"')
    count = report(world, 10, HOUR_S / 2)
    world.drain()
    assert len(world.payloads("telemetry")) == count


def test_failed_attempts_to_connect_keep_to_the_budget_but_an_alarm_tries_at_once():
    world = metered("5 MB")
    world.exchange_bytes = 4000  # As a TLS handshake costs.
    world.tamper = lambda connection, packet, upward: connection.cut()
    world.run(DAY_S)
    assert len(world.connections) < 60
    world.tamper = lambda connection, packet, upward: True
    world.publish([(topic("alarm"), b"fire")])
    assert world.until(lambda: world.payloads("alarm")) < 30


@pytest.mark.parametrize(("budget", "pings"), [("1 MB", 200), ("5 MB", 400)])
def test_an_idle_link_is_pinged_as_often_as_usual_unless_the_budget_cannot_pay_for_that(budget, pings):
    world = metered(budget)
    world.run(DAY_S)
    assert len(world.sent(packets.PINGREQ)) == pytest.approx(pings, rel=0.05)


def test_a_step_of_the_clock_gives_no_bytes_away():
    world = metered("3 MB")
    world.fill(backlog(5000))
    world.run(60)
    world.gateway.machine.clock_error_s = 55 * DAY_S
    world.run(600)
    assert billed(world) < 0.05 * 3e6


def test_a_waiting_pack_goes_in_place_of_a_ping():
    world = World(f'pack_age = "1h"\n{PACKED}')
    world.drain()
    report(world, 18, HOUR_S)
    assert not world.sent(packets.PINGREQ) and len(world.payloads("packs")) == pytest.approx(
        HOUR_S / 300, abs=1
    )


def test_packing_is_counted_as_a_saving_only_once_the_pack_has_arrived():
    def saved(refusals):
        world = World(PACKED, reachable=False)
        world.fill(backlog(100))
        for _ in range(refusals):
            world.refuse(reasons.NOT_AUTHORIZED, lambda message: True)
            world.drain()
            assert world.status.saved_by_packing == 0
            world.bridge.refused.retry(None)
        world.refuse(0, lambda message: False)
        world.drain()
        return world.status.saved_by_packing

    assert saved(0) > 3000 and saved(3) == pytest.approx(saved(0), rel=0.01)
