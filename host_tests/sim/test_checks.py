"""Each check can fail: the same run passes, and then fails with a bug planted in the disk, a link or the board."""

import re

import pytest
from click.testing import CliRunner

from host_tests.support.programs.sim import run_scenario, write_scenario
from wakepost_gateway.bridge.spool import spool
from wakepost_gateway.fleet.activity import ActivityTracker
from wakepost_gateway.fleet.commands import CommandLog
from wakepost_gateway.fleet.fleet import Fleet
from wakepost_gateway.fleet.payloads import State
from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.runtime.problems import Problems
from wakepost_gateway.store.journal import Batch
from wakepost_node.sensing.sampler import Sampler
from wakepost_node.storage import seq_offsets
from wakepost_node.storage.store import Store
from wakepost_tools.commands.sim import sim
from wakepost_tools.sim.device.flash import Flash
from wakepost_tools.sim.virtual.cloud import Cloud
from wakepost_tools.sim.virtual.disk import Disk
from wakepost_tools.sim.virtual.link import VirtualLink
from wakepost_tools.sim.virtual.network import Endpoint

SITE = """
    duration = "4h"
    [[groups]]
    name = "probe"
    devices = 2
    interval = "5m"
"""
POWER_CUT_IN_AN_OUTAGE = f"""{SITE}
    [[events]]
    kind = "outage"
    at = "1h"
    duration = "1h"
    [[events]]
    kind = "gateway-power-cut"
    at = "100m"
    duration = "1m"
"""


def event(kind, at="1h", **keys):
    return f'\n[[events]]\nkind = "{kind}"\nat = "{at}"\n' + "".join(
        f"{k} = {v!r}\n" for k, v in keys.items()
    )


@pytest.fixture
def with_bug(tmp_path, monkeypatch):
    """Returns the violations of a run in which `bug(real, self, ...)` takes the place of a method."""

    def run(scenario, owner, method, bug, **options):
        assert not run_scenario(tmp_path, scenario, **options).violations
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *arguments: bug(real, *arguments))
        violations = run_scenario(tmp_path, scenario, **options).violations
        return "\n".join(f"{each.check}: {each.text}" for each in violations)

    return run


def never_syncs(write, disk, batch):
    return write(disk, Batch(batch.number, batch.changes, False))


def test_a_disk_that_does_not_sync_loses_acknowledged_readings(with_bug):
    found = with_bug(POWER_CUT_IN_AN_OUTAGE, Disk, "write", never_syncs)
    assert re.search(r"delivery: telemetry \d+ was acknowledged, and never arrived", found)


def test_readings_that_had_reached_flash_are_not_excused_by_a_power_cut(with_bug):
    def drops_appends(append, flash, name, data):
        append(flash, name, b"")

    scenario = f'{SITE}sample = "30s"' + event("gateway-crash", duration="1h")
    found = with_bug(scenario + event("power-cut", at="110m", duration="1m"), Flash, "append", drops_appends)
    assert "was never acknowledged" in found


def test_readings_that_outlast_their_wake_in_rtc_memory_are_not_excused_by_a_power_cut(with_bug):
    scenario = SITE + event("gateway-crash", duration="1h") + event("power-cut", at="115m", duration="1m")
    assert "was never acknowledged" in with_bug(scenario, Sampler, "save_readings", lambda *_: None)


def test_a_replaced_board_that_counts_from_the_start_repeats_a_seq(with_bug):
    def has_no_offset(choose, board, store):
        store.flash_state.seq_offsets = [[0, 0]]
        board.note("offset", (0, 0))

    found = with_bug(SITE + event("replacement"), seq_offsets, "choose", has_no_offset)
    assert "seq: seq 1 was given to two messages" in found


def test_a_board_that_hides_what_damage_took_is_caught(with_bug, monkeypatch):
    def empty_the_backlog(flash, random):
        name = min(name for name in flash.files if name.startswith("telemetry."))
        flash.files[name] = b""
        return name

    monkeypatch.setattr(Flash, "damage", empty_the_backlog)
    scenario = SITE + event("gateway-crash", duration="2h") + event("flash-damage", at="170m")
    assert "counted: its backlogs lost" in with_bug(scenario, Store, "on_damage", lambda *_: None)


def test_a_board_with_one_copy_of_its_totals_lets_them_fall(with_bug, monkeypatch):
    def forgets(write, flash, name, data):
        if name != "notes.copy":
            write(flash, name, data)

    monkeypatch.setattr(Flash, "damage", lambda flash, random: flash.files.update(notes=b"junk") or "notes")
    scenario = SITE + 'sensors = ["pulse"]\nsignals.pulse.per_hour = 60' + event("flash-damage")
    assert "totals: " in with_bug(scenario, Flash, "write", forgets)


def test_a_link_that_repeats_an_alarm_under_a_new_identifier_breaks_exactly_once(with_bug):
    def repeats(write, endpoint, data):
        if endpoint._up and data[0] == 0x34 and (at := data.find(b"/alarm") + 6) > 6:
            length = data[1] + 2
            data += data[:at] + b"\x77" + data[at + 1 : length]
        write(endpoint, data)

    scenario = f"{SITE}thresholds.temperature.above = 30" + event("heat-wave", duration="1h", rise=30)
    assert re.search(r"once: alarm \d+ arrived twice", with_bug(scenario, Endpoint, "write", repeats))


def test_a_board_that_forgets_its_executed_commands_runs_a_redelivered_command_twice(with_bug, monkeypatch):
    def loses_the_first_pubrec(endpoint, data, write=Endpoint.write):
        endpoint.muted |= b"\x50\x02\x00" in data and endpoint._path.scheduler.now < 4000
        write(endpoint, data)

    def forgets(write, flash, name, data):
        if name != "session" or name not in flash.files:
            write(flash, name, data)

    monkeypatch.setattr(Endpoint, "write", loses_the_first_pubrec)
    assert "ran twice" in with_bug(SITE + event("command", command="read"), Flash, "write", forgets)


def test_a_hop_that_drops_the_expiry_lets_a_command_run_late(with_bug):
    def drops_expiry(publish, cloud, device, message):
        message.expires_at = NEVER
        publish(cloud, device, message)

    scenario = SITE.replace("5m", "30m") + event("command", command="reboot", expiry="5s")
    assert "after its expiry" in with_bug(scenario, Cloud, "_publish", drops_expiry)


def test_a_device_that_misreads_receive_maximum_is_caught_exceeding_it(with_bug):
    def misreads(on_data, link, data):
        on_data(link, data.replace(b"\x21\x00\x02", b"\x21\x00\x64"))

    found = with_bug(
        f'{SITE}sample = "1m"', VirtualLink, "_on_data", misreads, gateway="limits.receive_maximum = 2"
    )
    assert "protocol: 3 messages were in flight, over a Receive Maximum of 2" in found


def test_a_device_that_discards_its_will_stays_online_after_it_stops(with_bug):
    def no_will(write, link, data, timeout_ms):
        return write(link, bytes(data).replace(b"\xe0\x01\x04", b"\xe0\x01\x00"), timeout_ms)

    found = with_bug(SITE + event("failure", devices="probe-1"), VirtualLink, "write", no_will)
    assert "presence: the device has stopped, and the gateway has it online" in found


def test_a_cloud_that_silently_drops_retained_state_fails_the_state_check(with_bug):
    def drops_state(lose_session, cloud, retained):
        cloud.server.turn(cloud.server.core.broker.clear_retained, "acme/izmir/probe-1/state")

    found = with_bug(
        SITE + event("session-loss", retained=True).replace("True", "true"),
        Cloud,
        "lose_session",
        drops_state,
    )
    assert "state: the cloud's retained state is None" in found


def test_a_board_that_does_not_reserve_sequence_numbers_repeats_one_after_a_power_cut(with_bug):
    def forgets(write, flash, name, data):
        if not name.startswith("seq"):
            write(flash, name, data)

    assert "seq: seq 1 was used after" in with_bug(
        SITE + event("power-cut", duration="1m"), Flash, "write", forgets
    )


def test_a_reading_that_is_changed_on_its_way_is_not_intact(with_bug):
    def garbles(receive, cloud, message):
        receive(cloud, Message(message.topic, message.payload.replace(b'"humidity":', b'"humidity":1')))

    assert "intact: telemetry 1 arrived as" in with_bug(SITE, Cloud, "_receive", garbles)


@pytest.mark.parametrize(
    ("owner", "method", "result", "message"),
    [
        (Fleet, "names", {"probe-1"}, "the gateway's list of devices lacks or invents ['probe-2']"),
        (ActivityTracker, "_on_telemetry", None, "the gateway shows the reading {}"),
        (
            Fleet,
            "state",
            State(),
            "the gateway shows the alarms {}, and the device reported {'temperature': 'high'}",
        ),
        (CommandLog, "of", [], "command b'c0' was answered, and the gateway does not show that"),
    ],
)
def test_a_fleet_view_that_differs_from_what_the_devices_did_is_caught(
    with_bug, owner, method, result, message
):
    scenario = f"{SITE}thresholds.temperature.above = -30" + event("command", command="status")
    assert f"fleet: {message}" in with_bug(scenario, owner, method, lambda *arguments: result)


@pytest.mark.parametrize("setting", ["retain = false", 'expiry = "10m"'])
def test_alarms_are_not_compared_if_the_gateway_does_not_keep_the_state(tmp_path, setting):
    scenario = f"types.state.{setting}\n{SITE}thresholds.temperature.above = -30"
    assert not run_scenario(tmp_path, scenario).violations


def test_an_exception_in_the_gateway_is_a_violation_with_its_traceback(with_bug):
    def raises(write, disk, batch):
        return write(disk, batch) if batch.number < 50 else 1 / 0

    assert re.search(r"crash: Traceback.*ZeroDivisionError", with_bug(SITE, Disk, "write", raises), re.DOTALL)


def test_a_violation_exits_with_an_error_and_prints_the_seed_and_the_packets(tmp_path, monkeypatch):
    real = Disk.write
    monkeypatch.setattr(Disk, "write", lambda *arguments: never_syncs(real, *arguments))
    result = CliRunner().invoke(sim, [str(write_scenario(tmp_path, POWER_CUT_IN_AN_OUTAGE)), "--seed", "1"])

    assert result.exit_code == 1
    assert "with --seed 1 --faults none" in result.stderr
    seq = re.search(r"telemetry (\d+) was acknowledged", result.stderr)[1]
    assert re.search(rf'-> PUBLISH .*"seq":{seq},.*<- PUBACK.*gateway-power-cut', result.stderr, re.DOTALL)


@pytest.mark.parametrize(
    ("spool_size", "expected"),
    [("300 kB", "it holds more than half of the spool"), ("1 GB", "went up while one telemetry from probe-")],
)
def test_a_greedy_device_that_gets_more_than_its_share_is_found(tmp_path, monkeypatch, spool_size, expected):
    gateway = f'[bridge]\nurls = ["mqtts://cloud.invalid"]\nspool_size = "{spool_size}"'
    scenario = f"{SITE}\n[cloud]\nreceive_maximum = 5" + event("outage", duration="30m")
    scenario += event("greedy-device", duration="40m", rate=0.3, size="1 kB")
    assert not run_scenario(tmp_path, scenario, gateway).violations
    monkeypatch.setitem(spool.TURN_BYTES, "last", 10**9)  # With a turn that never ends, all share one queue.
    monkeypatch.setattr(spool, "MIN_TURNS_IN_SPOOL", 1)
    (violation,) = run_scenario(tmp_path, scenario, gateway).violations
    assert violation.check == "share" and expected in violation.text


def test_messages_that_card_damage_destroys_must_be_counted(with_bug):
    scenario = SITE + event("outage", duration="1h") + event("card-damage", at="100m", duration="1m")
    found = with_bug(scenario, Problems, "add", lambda *_: None)
    assert re.search(r"card: 1 damages cost \d+ messages, and the gateway reports 1 and 0", found)
