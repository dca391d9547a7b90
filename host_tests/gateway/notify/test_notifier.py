"""Who is told of what, and when, on the simulator's clock."""

from itertools import count

import pytest

from host_tests.support.gateway.fleet import INTERVAL_S, FleetRig
from host_tests.support.gateway.rig import SITE
from wakepost_gateway.notify import incidents
from wakepost_gateway.notify.notifier import Notifier
from wakepost_gateway.store.accounts import Accounts

HOOK = '[[notify]]\nurl = "json://127.0.0.1:9"\n'


class NotifyRig(FleetRig):
    """Collects notifications in `sent`. While `failure` is set, the service of the first table fails with it."""

    def __init__(self, settings=HOOK, **options):
        self.sent, self.failure, self._seqs = [], "", count(1)
        self.prepared = []  # It gains an item whenever the sender is told to get ready.
        super().__init__(settings, **options)

    def start(self):
        super().start()
        self.core.begin_turn()
        Notifier(self.core, self._send, lambda: self.prepared.append(True))
        self.settle()

    def _send(self, settings, notification, done):
        failure = self.failure if settings is self.config.notify[0] else ""
        if not failure:
            self.sent.append((settings.name, notification))
        self.core.services.timers.new(lambda: done(failure)).set(self.core.services.clock.now + 0.1)

    def alarm(self, level, name="freezer", field="temperature"):
        numbers = {"value": -20} if level == "ok" else {"value": -12.5, "limit": -15}
        self.report(name, alarm={"seq": next(self._seqs), "field": field, "level": level, **numbers})

    def titles(self, wait_s=1):
        """The titles that have been sent since the last call, each after its table's name if it has one."""
        self.wait(wait_s)
        sent, self.sent = self.sent, []
        self.last = sent[-1][1] if sent else None
        return [f"{name} {each.title.removeprefix(f'{SITE}: ')}".strip() for name, each in sent]

    def acknowledge(self, name="freezer"):
        self.core.begin_turn()
        self.fleet.alarms.acknowledge(self.fleet.alarms.of(name)[-1], "operator", "")


HIGH = "freezer: temperature is high (-12.5, limit -15)"
OK = "freezer: temperature is no longer high (-20)"
NO_OFFLINE = 'kinds = ["alarm"]\n'


def test_an_alarm_and_its_end_each_go_once_within_a_second():
    rig = NotifyRig()
    rig.join("freezer")
    rig.alarm("high")
    assert rig.titles() == ["freezer: temperature is high (-12.5 °C, limit -15 °C)"]
    rig.cut_power()
    assert rig.titles(60) == []
    rig.alarm("ok")
    assert rig.titles() == ["freezer: temperature is no longer high (-20 °C)"]
    assert rig.last.severity == "success" and rig.titles(600) == []


def test_the_sender_gets_ready_while_news_is_gathered_and_not_for_other_changes():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    rig.alarm("high")
    assert (len(rig.prepared), rig.sent) == (1, [])
    assert rig.titles() == [HIGH]
    rig.acknowledge()
    assert (rig.titles(600), len(rig.prepared)) == ([], 1)


def test_news_waits_through_an_outage_and_a_power_cut_and_goes_as_one_message():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    rig.failure = "the service cannot be reached"
    rig.alarm("high")
    rig.alarm("ok")
    rig.alarm("high", "fridge")
    rig.cut_power()
    assert rig.titles(2 * 3600) == []
    assert "cannot be reached" in rig.problems.get("notify/1").text
    rig.failure = ""
    assert rig.titles(61) == ["1 alarm, 1 back to normal"]
    assert rig.last.lines[1].startswith(HIGH) and OK in rig.last.lines[1]
    assert rig.problems.current() == []


def test_a_failing_service_is_reported_through_the_others_and_does_not_delay_them():
    rig = NotifyRig(HOOK + HOOK)
    rig.failure = "the service cannot be reached"
    rig.alarm("high")
    assert rig.titles() == [HIGH]
    assert rig.titles(310) == ["Notifications cannot be sent to [[notify]] 1: the service cannot be reached"]


def test_an_unacknowledged_alarm_is_repeated_and_escalated_until_it_is_acknowledged():
    rig = NotifyRig(f'{HOOK}{NO_OFFLINE}repeat = "10m"\n{HOOK}{NO_OFFLINE}name = "boss"\ndelay = "15m"')
    rig.alarm("high")
    assert rig.titles() == [HIGH]
    rig.crash()
    assert rig.titles(610) == [HIGH] and "reminder" in rig.last.lines[0]
    assert rig.titles(300) == [f"boss {HIGH}"]
    rig.acknowledge()
    assert rig.titles(3600) == []
    rig.alarm("ok")
    assert sorted(rig.titles()) == [f"boss {OK}", OK]


def test_an_alarm_that_is_acknowledged_or_ends_in_time_is_not_escalated():
    rig = NotifyRig(f'{HOOK}{NO_OFFLINE}delay = "15m"')
    rig.alarm("high")
    rig.alarm("high", "fridge")
    rig.wait(600)
    rig.acknowledge()
    rig.alarm("ok", "fridge")
    rig.wait(600)
    rig.alarm("ok")
    assert rig.titles(3600) == []


def test_reminders_of_many_alarms_share_a_message():
    rig = NotifyRig(f'{HOOK}{NO_OFFLINE}repeat = "30m"')
    for number in range(10):
        rig.alarm("high", f"freezer-{number}")
        rig.wait(30)
    assert len(rig.titles()) == 10
    assert rig.titles(1800) == ["10 alarms"]


def test_a_sensor_that_flaps_quickly_makes_one_message_and_another_when_it_settles():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    for _ in range(100):
        rig.alarm("high")
        rig.wait(0.1)
        rig.alarm("ok")
        rig.wait(0.1)
    assert rig.titles(200) == [HIGH]
    assert rig.titles(200) == [OK] and "times more" in rig.last.lines[0]


def test_a_sensor_that_flaps_all_day_never_leaves_people_thinking_that_all_is_well():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    for level in ["high", "ok"] * 48 + ["high"]:
        rig.alarm(level)
        rig.wait(900)
    assert rig.titles() == [HIGH, OK, HIGH]


def test_a_real_failure_after_some_flapping_is_sent():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    for level, lasts_s in [("high", 60), ("ok", 3000)] * 2:
        rig.alarm(level)
        rig.wait(lasts_s)
    assert rig.titles() == [HIGH, OK, HIGH]
    rig.alarm("high")
    assert rig.titles(301) == [HIGH] and rig.titles(86_400) == []


def test_a_power_cut_that_silences_devices_one_by_one_makes_one_message():
    rig, names = NotifyRig(), [f"sensor-{number}" for number in range(60)]
    for name in names:
        rig.join(name)
        rig.wait(INTERVAL_S / len(names))
    assert rig.titles(5 * INTERVAL_S) == ["60 devices offline"]
    assert len(rig.last.lines) == 21
    for name in names:
        rig.join(name)
        rig.wait(1)
    titles = rig.titles(120)
    assert len(titles) <= 6 and titles[0] == "sensor-0 is back online"


def test_a_storm_of_alarms_is_sent_together_and_none_is_left_out():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    for number in range(200):
        rig.alarm("high", f"freezer-{number}")
        rig.wait(0.02)
    titles = rig.titles(60)
    assert len(titles) == 2 and sum(int(title.split()[0]) for title in titles) == 200


def test_a_device_with_no_will_is_reported_offline_too():
    rig = NotifyRig()
    rig.publish(f"{SITE}/pump/state", b'{"interval_s":60}')
    assert rig.titles(210) == ["pump is offline"]


def test_a_low_battery_and_a_failed_sensor_are_reported_with_their_ends():
    rig = NotifyRig()
    for state, titles in [
        ({"battery": 3.55}, ["shed: battery is low (3.55 V)"]),
        ({"battery": 3.65}, []),
        ({"battery": 4.1}, ["shed: battery is good"]),
        ({"errors": {"sht4x": "no answer", "config": "bad"}}, ["shed: sht4x has failed (no answer)"]),
        ({}, ["shed: sht4x works again"]),
    ]:
        rig.join("shed", **state)
        assert rig.titles() == titles


@pytest.mark.parametrize(("cutoff_v", "full", "low"), [(2.8, 3.3, 2.9), (3.5, 4.1, 3.55), (11.5, 12.7, 11.9)])
def test_a_battery_is_judged_by_its_devices_cutoff(cutoff_v, full, low):
    rig = NotifyRig()
    for volts, titles in [
        (full, []),
        (low, [f"shed: battery is low ({low:.2f} V)"]),
        (full, ["shed: battery is good"]),
    ]:
        rig.join("shed", battery=volts, cutoff_v=cutoff_v)
        assert rig.titles() == titles


def test_problems_are_sent_when_raised_when_critical_and_when_resolved():
    rig = NotifyRig(f'{HOOK}kinds = ["gateway"]\n{HOOK}name = "fleet"\nkinds = ["rollback"]')
    rig.problems.report("disk", "warning", "The disk is nearly full")
    rig.problems.report("rollback/gone", "critical", "It went back to its old firmware", "gone")
    assert rig.titles(60) == ["The disk is nearly full", "fleet gone: It went back to its old firmware"]
    rig.problems.report("disk", "critical", "The disk is full")
    assert rig.titles() == ["The disk is full"]
    rig.problems.resolve("disk")
    assert rig.titles() == ["Resolved: The disk is full"]


def test_offline_devices_cannot_crowd_out_an_alarm(monkeypatch):
    monkeypatch.setattr(incidents, "MAX_INCIDENTS", incidents.RESERVED_FOR_ALARMS + 2)
    rig = NotifyRig(f'{HOOK}kinds = ["alarm", "offline"]')
    for number in range(5):
        rig.publish(f"{SITE}/pump-{number}/status", b'{"online":false}')
    rig.alarm("high")
    assert rig.titles() == ["1 alarm, 2 devices offline"]
    assert "leave some of them out" in rig.problems.current()[0].text


def test_a_disk_that_cannot_be_written_is_reported():
    rig = NotifyRig()
    rig.disk = "full"
    rig.core.services.journal.require()
    assert rig.titles(6)[0].startswith("The disk cannot be written")


def test_only_a_lasting_outage_of_the_uplink_is_reported():
    rig = NotifyRig(f'{HOOK}[bridge]\nurls = ["mqtt://127.0.0.1:9"]')
    assert rig.titles(290) == []
    assert rig.titles(20) == ["The uplink is down"]
    rig.crash()
    assert rig.titles(600) == []


def test_a_table_gets_only_its_devices_and_groups_and_a_mistyped_one_is_a_problem():
    accounts = Accounts()
    accounts.groups["cold"] = {"vault"}
    rig = NotifyRig(f'{HOOK}{NO_OFFLINE}devices = ["fridge-*"]\ngroups = ["cold", "clod"]', accounts=accounts)
    for name in ("fridge-1", "vault", "shed"):
        rig.alarm("high", name)
    assert rig.titles() == ["2 alarms"]
    rig.wait(60)
    assert [each.text for each in rig.problems.current()] == [
        "[[notify]] 1 asks for devices that do not exist: the group clod"
    ]


def test_incidents_are_bounded_and_forgotten_and_an_idle_gateway_writes_nothing():
    rig = NotifyRig(HOOK + NO_OFFLINE)
    for number in range(150):
        rig.alarm("high", field=f"f{number}")
        rig.alarm("ok", field=f"f{number}")
    assert len(list(rig.database.scan("incident/"))) == incidents.MAX_INCIDENTS_PER_DEVICE
    rig.wait(4000)
    commits = len(rig.commits)
    rig.wait(4000)
    assert list(rig.database.scan("incident/")) == [] and len(rig.commits) == commits
