"""The log of alarms, through repeats, late backlogs, restarts and floods."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from host_tests.support.gateway.fleet import FleetRig
from host_tests.support.gateway.rig import EPOCH, SITE
from wakepost_gateway.fleet import alarm_log


def message(seq, level, value=None, ago_s=None, field="temperature"):
    payload = {"seq": seq, "field": field, "level": level, "value": value}
    return (
        payload
        | ({} if ago_s is None else {"time": EPOCH - ago_s})
        | ({"limit": -15} if level != "ok" else {})
    )


def periods(rig, device="freezer"):
    return [(each.began.seq, each.ended and each.ended.seq) for each in rig.fleet.alarms.of(device)]


def test_an_alarm_is_logged_at_the_time_it_was_raised_and_survives_a_power_cut(rig):
    rig.report("freezer", alarm=message(1, "high", -12.5, ago_s=600))
    rig.cut_power()
    rig.report("freezer", alarm=message(2, "ok", -18, ago_s=60))
    rig.cut_power()
    (alarm,) = rig.fleet.alarms.of("freezer")
    assert (alarm.field, alarm.level, alarm.limit, alarm.began.value) == ("temperature", "high", -15, -12.5)
    assert (alarm.began.unix, alarm.ended.unix) == (EPOCH - 600, EPOCH - 60)


def test_an_alarm_is_not_acknowledged_to_the_device_before_it_is_on_disk(rig):
    device = rig.wake("freezer")
    rig.disk = "stalled"
    assert device.publish(f"{SITE}/freezer/alarm", json.dumps(message(1, "high")).encode()) is None
    assert rig.core.services.journal.sealed.sync


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), max_size=6), st.booleans())
def test_repeats_of_a_backlog_log_each_alarm_once(attempts, has_time):
    levels = ["high", "high", "ok", "low", "high", "ok", "high"]  # A power cut made it raise the first twice.
    backlog = [
        message(seq, level, seq, 100 - seq if has_time else None) for seq, level in enumerate(levels, 1)
    ]
    rig = FleetRig()
    for count, crashes in [*attempts, (len(backlog), False)]:
        for each in backlog[:count]:
            rig.report("freezer", alarm=each)
        if crashes:
            rig.crash()
    assert periods(rig) == [(1, 3), (4, 5), (5, 6), (7, None)]


def test_messages_that_arrive_out_of_order_take_their_place(rig):
    for seq, level in [(7, "high"), (1, "high"), (2, "ok"), (5, "ok"), (4, "high")]:
        rig.report("freezer", alarm=message(seq, level, ago_s=100 - seq))
    rig.crash()
    assert periods(rig) == [(1, 2), (4, 5), (7, None)]


def test_a_replacement_board_with_a_lower_seq_is_not_taken_for_a_backlog(rig):
    rig.report("freezer", alarm=message(900, "high", ago_s=100))
    rig.report("freezer", alarm=message(1, "ok", ago_s=50))
    rig.report("freezer", alarm=message(2, "high", ago_s=10))
    assert periods(rig) == [(900, 1), (2, None)]


def test_state_makes_up_for_missing_messages_until_they_arrive(rig):
    rig.join("freezer", alarms={"temperature": "high"}, thresholds={"temperature": {"above": -10}})
    (alarm,) = rig.fleet.alarms.active("freezer")
    assert (alarm.limit, alarm.began.value) == (-10, None)
    rig.report("freezer", alarm=message(1, "high", -3, ago_s=50))
    rig.join("freezer")
    assert periods(rig) == [(1, None)] and not rig.fleet.alarms.active("freezer")
    rig.report("freezer", alarm=message(2, "ok", -20, ago_s=20))
    assert periods(rig) == [(1, 2)]


def test_the_first_acknowledgement_stands(rig):
    rig.report("freezer", alarm=message(1, "high"))
    log = rig.fleet.alarms
    assert log.acknowledge(log.of("freezer")[0], "operator", "door shut")
    assert not log.acknowledge(log.of("freezer")[0], "other", "")
    assert log.of("freezer")[0].acknowledged.note == "door shut"


def test_an_alarm_is_dated_once_the_clock_is_known():
    rig = FleetRig()
    rig.machine.clock_trusted = False
    rig.report("freezer", alarm=message(1, "high"))
    rig.wait(100)
    assert rig.fleet.alarms.of("freezer")[0].began.unix is None
    rig.machine.clock_trusted = True
    rig.wait(100)
    assert abs(rig.fleet.alarms.of("freezer")[0].began.unix - EPOCH) < 1


def test_a_flapping_sensor_pushes_out_only_its_own_alarms(monkeypatch):
    monkeypatch.setattr(alarm_log, "MAX_ALARMS", 100)
    rig = FleetRig()
    rig.report("freezer", alarm=message(1, "high"))
    rig.report("freezer", alarm=message(2, "ok"))
    device = rig.wake("door")
    for seq in range(400):
        device.publish(f"{SITE}/door/alarm", json.dumps(message(seq, "ok" if seq % 2 else "high")).encode())
    rig.crash()
    assert (periods(rig), len(rig.fleet.alarms.by_id), periods(rig, "door")[-1]) == (
        [(1, 2)],
        100,
        (398, 399),
    )


def test_a_client_that_floods_alarms_waits_for_commits_while_another_is_served(rig):
    flooder, count = rig.wake("door"), 4 * alarm_log.CHANGES_PER_COMMIT
    payloads = [json.dumps(message(seq, "ok" if seq % 2 else "high")).encode() for seq in range(count)]
    rig.disk = "stalled"
    flooder.flood(f"{SITE}/door/alarm", payloads, qos=0)
    rig.wake("freezer", alarm=message(1, "high"))
    assert len(periods(rig, "door")) <= alarm_log.CHANGES_PER_COMMIT + 1
    assert periods(rig) == [(1, None)]
    rig.disk = "ok"
    rig.wait(1)
    assert periods(rig, "door") == [(seq, seq + 1) for seq in range(0, count, 2)]
