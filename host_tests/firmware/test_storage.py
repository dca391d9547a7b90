"""What a board keeps through power cuts, damage and replacement, and what it counts as lost."""

import contextlib
import itertools
import json

import pytest

from host_tests.support.board.node import Node, offline_for, started
from host_tests.support.gateway.rig import Rig
from wakepost_node.storage.files import add_checksum
from wakepost_tools.sim.device.power import PowerLost

HOUR = 3600
METER = [{"driver": "thermometer"}, {"driver": "pulse", "pin": 4, "name": "water"}]
WIDE = [{"driver": "thermometer", "name": "t" * 80}]  # 40 readings fill a file.


def missing(node):
    return set(node.logged("telemetry")) - {each["seq"] for each in node.received("telemetry")}


def rig_with(time):
    rig = Rig()
    rig.machine.clock_trusted = time == "gateway"
    return {"rig": rig, "interval_s": 60} | ({"ntp": "pool"} if time == "ntp" else {})


def published_seqs(node):
    return [each["seq"] for each in node.published("telemetry")]


def segments(node):
    return [name for name in node.flash.files if name.startswith("telemetry.")]


def flip_a_byte(node, name):
    content = node.flash.files[name]
    node.flash.files[name] = content[:20] + bytes([content[20] ^ 1]) + content[21:]


@pytest.mark.parametrize("sample_s", [900, 60])
def test_a_power_cut_after_an_outage_loses_no_reading(sample_s):
    node = started(sample_s=sample_s)
    offline_for(node, 20 * sample_s + 1)
    node.power_cut()
    node.run(200)
    node.wake(16)
    assert len(node.logged("telemetry")) > 20
    assert min(missing(node), default=1000) > 256 and node.received("state")[-1]["dropped"] == 0


@pytest.mark.parametrize("sample_s", [1, 10, 45, 59])
def test_fast_sampling_gathers_in_rtc_memory_for_under_a_minute(sample_s):
    node = started(sample_s=sample_s, interval_s=2 * HOUR)
    for _ in range(70):
        node.wake()
        in_flash = json.loads(node.flash.files.get("waiting.telemetry", b"     [0]")[5:])[0]
        assert (len(node.logged("telemetry")) - 1 - in_flash) * sample_s < 60


def test_a_backlog_in_flash_goes_in_one_round_trip_and_then_wakes_write_nothing():
    node = started()
    offline_for(node, 10 * 900)
    assert segments(node)
    connections = len(node.link.connections)
    node.run(HOUR)
    assert node.link.connections[connections].round_trips == 1 and not missing(node)
    writes = node.flash.writes
    node.wake(5)
    assert node.flash.writes == writes


@pytest.mark.parametrize("time", ["gateway", "ntp", "none"])
def test_seq_never_repeats_after_an_erase_a_restore_or_a_damaged_counter(time):
    node = started(**rig_with(time))
    backup = dict(node.flash.files)
    for files in ({}, {}, backup, backup, backup | {"seq.a": b"junk", "seq.b": b"junk"}):
        node.wake(4)
        node.flash.files = dict(files)
        node.power_cut()
    node.wake(4)
    seqs = published_seqs(node)
    assert len(set(seqs)) == len(seqs) > 20 and max(seqs) < 10**12
    assert time == "none" or seqs == sorted(seqs)


@pytest.mark.parametrize("time", ["gateway", "none"])
@pytest.mark.parametrize("cuts", [5, 35])
def test_seq_rises_through_power_cuts_and_a_resent_reading_keeps_its_own(time, cuts):
    node = started(**rig_with(time))
    for temperature in range(cuts):
        node.temperature = temperature + 0.5
        node.link.to_device = lambda packet: None if hasattr(packet, "packet_id") else packet
        node.wake(2)
        node.power_cut()
    node.link.heal()
    node.run(300)
    seqs = list(dict.fromkeys(published_seqs(node)))
    assert len(seqs) == len(node.logged("telemetry")) < len(published_seqs(node))
    assert seqs == sorted(seqs)
    assert len(json.loads(node.flash.files["notes"][5:])["offsets"]) <= 32


@pytest.mark.parametrize("power_cut", [False, True])
@pytest.mark.parametrize("damage", [flip_a_byte, "empty", "delete"])
def test_totals_config_and_outputs_survive_damage_to_each_copy_in_turn(damage, power_cut):
    node = started(sensors=METER, outputs={"valve": 26})
    node.send_to_device("config", {"interval_s": 600})
    node.send_to_device("command", {"command": "set", "output": "valve", "value": True})
    node.pins.changes = 2000
    node.wake(2)
    for name in ("notes", "notes.copy", "notes"):
        if damage == "delete":
            del node.flash.files[name]
        elif damage == "empty":
            node.flash.files[name] = b""
        else:
            damage(node, name)
        if power_cut:
            node.power_cut()
        node.run(HOUR if power_cut else 25 * HOUR)
    node.pins.changes = 2
    node.wake()
    state = node.received("state")[-1]
    assert node.received("count")[-1]["water"] == 1001
    assert (state["interval_s"], state["outputs"], state["damaged"]) == (600, {"valve": True}, 2)


def test_losing_both_copies_is_an_error_in_state_until_a_reboot():
    node = started(sensors=METER)
    node.flash.files.update({"notes": b"junk", "notes.copy": b"junk"})
    node.wake()
    assert "totals" in node.received("state")[-1]["errors"]["notes"]
    node.send_to_device("command", b"reboot")
    node.wake(2)
    assert "errors" not in node.received("state")[-1]


@pytest.mark.parametrize("power_cut", [False, True])
@pytest.mark.parametrize("damage", ["flip", "empty", "delete"])
@pytest.mark.parametrize("which", [0, -1])
def test_state_counts_exactly_what_a_damaged_backlog_lost(which, damage, power_cut):
    node = started(sample_s=60)
    offline_for(node, 300 * 60)
    name = segments(node)[which]
    if damage == "flip":
        flip_a_byte(node, name)
    elif damage == "empty":
        node.flash.files[name] = b""
    else:
        del node.flash.files[name]
    if power_cut:
        node.power_cut()
    connections = len(node.link.connections)
    while len(node.link.connections) == connections:
        node.wake()
    assert node.received("state")[-1]["dropped"] == len(missing(node)) > 0
    assert not segments(node)


@pytest.mark.parametrize("waiting", ["waiting.telemetry", "waiting.telemetry.copy"])
def test_a_loss_is_counted_even_if_a_count_of_what_waits_is_damaged_too(waiting):
    node = started(sample_s=60)
    offline_for(node, 300 * 60)
    del node.flash.files[segments(node)[0]]
    node.flash.files[waiting] = b"junk"
    node.power_cut()
    node.run(HOUR)
    assert node.received("state")[-1]["dropped"] == len([seq for seq in missing(node) if seq < 300]) > 0


@pytest.mark.parametrize("interruption", ["power_cut", "reset"])
def test_an_interrupted_drain_loses_nothing_and_counts_no_loss(interruption):
    for step in itertools.count():
        node = started(sample_s=60, interval_s=2 * HOUR)
        node.wake(119)
        node.cut_power_after(step)
        with contextlib.suppress(PowerLost):
            node.wake()
            break
        getattr(node, interruption)()
        node.run(130)
        assert min(missing(node), default=121) > 120 and node.received("state")[-1]["dropped"] == 0, step


def test_a_loss_is_counted_wherever_a_power_cut_interrupts_the_drain():
    for step in itertools.count():
        node = started(sample_s=60, interval_s=2 * HOUR, sensors=WIDE)
        node.wake(119)
        node.flash.files[segments(node)[-2]] = b""
        node.cut_power_after(step)
        with contextlib.suppress(PowerLost):
            node.wake()
            break
        node.power_cut()
        node.run(130)
        assert node.received("state")[-1]["dropped"] >= len([seq for seq in missing(node) if seq <= 120]) > 0


def test_draining_a_full_flash_drops_nothing():
    node = started(sample_s=60, interval_s=2 * HOUR, sensors=WIDE)
    node.wake(119)
    node.flash.capacity = sum(map(len, node.flash.files.values()))
    node.wake()
    assert not missing(node) and not segments(node)


def test_repeated_power_cuts_in_an_outage_count_no_loss():
    node = started(sample_s=60)
    node.link.down = True
    node.run(HOUR)
    for _ in range(3):
        node.power_cut()
        node.wake()
    node.link.heal()
    node.run(2 * HOUR)
    assert min(missing(node), default=60) >= 60 and node.received("state")[-1]["dropped"] == 0


def test_stray_files_are_ignored_and_left_alone():
    node = started()
    offline_for(node, HOUR)
    strays = dict.fromkeys(["telemetry.5.bak", "telemetry.", "telemetry.007", "alarm.x", "count.²"], b"junk")
    node.flash.files.update(strays)
    node.power_cut()
    node.run(200)
    assert not missing(node) and strays.items() <= node.flash.files.items()


def test_a_damaged_session_runs_no_command_again():
    node = started()
    for _ in range(2):
        node.send_to_device("command", b"status", b"one")
        node.wake()
        flip_a_byte(node, "session")
    assert node.logged("command") == [b"one"] and node.received("state")[-1]["damaged"] == 1


def test_a_routine_wake_does_not_read_the_session(monkeypatch):
    node = started()
    node.send_to_device("command", b"status", b"one")
    node.wake()
    names, read = set(), node.flash.read
    monkeypatch.setattr(node.flash, "read", lambda name, *part: names.add(name) or read(name, *part))
    node.wake(3)
    assert names == {"notes"} and not missing(node)


def test_keys_from_a_later_firmware_are_kept():
    node = started(outputs={"valve": 26})
    for name in ("notes", "session"):
        document = json.loads(node.flash.files[name][5:]) | {"later": [1]}
        node.flash.files[name] = add_checksum(json.dumps(document).encode())
    node.send_to_device("command", {"command": "set", "output": "valve", "value": True})
    node.wake()
    notes, session = (json.loads(node.flash.files[name][5:]) for name in ("notes", "session"))
    assert notes["outputs"] and session["obeyed"] and notes["later"] == session["later"] == [1]


@pytest.mark.parametrize(("cutoff_v", "shown"), [(3.2, None), (2.8, 2.8)])
def test_state_has_a_battery_cutoff_that_is_not_the_default(cutoff_v, shown):
    node = started(battery={"pin": 35, "cutoff_v": cutoff_v})
    assert node.received("state")[-1].get("cutoff_v") == shown


def test_a_kept_connection_ends_when_the_battery_is_flat():
    node = Node(mode="connected", battery={"pin": 35})
    node.run(1000)
    node.pins.battery_v = 2.9
    node.run(1000)
    readings = len(node.received("telemetry"))
    node.run(72 * HOUR)
    assert (len(node.link.joins), len(node.received("telemetry"))) == (1, readings)
    assert node.received("status")[-1] == {"online": False} and not missing(node)
    node.pins.battery_v = 3.9
    node.run(HOUR + 10)
    assert node.received("status")[-1] == {"online": True}


@pytest.mark.parametrize("time", ["gateway", "ntp"])
def test_a_kept_connection_sets_the_clock_daily(time):
    node = Node(**rig_with(time) | {"mode": "connected", "interval_s": 7 * HOUR, "keep_alive_s": HOUR})
    node.run(10)
    node.set_time_ms(node.time_ms() + 30_000)
    node.run(24 * HOUR)
    assert node.time_ms() / 1000 == pytest.approx(node.rig.machine.unix, abs=1)
    assert (len(node.link.joins), len(node.link.connections)) == (1, 2)
    assert {"online": False} not in node.received("status")
