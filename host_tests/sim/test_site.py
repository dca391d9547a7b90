"""What a simulated site does, and what the results say of it."""

import json
import re
from statistics import fmean

import pytest

from host_tests.support.programs.sim import run_scenario, trace_of, write_scenario
from wakepost_node import cycle
from wakepost_tools.sim.scenario.plan import example_names, load_plan
from wakepost_tools.sim.virtual.run import simulate
from wakepost_tools.sim.virtual.site import Site


def probes(duration="1d", devices=2, top=""):
    return f'duration = "{duration}"\n{top}\n[[groups]]\nname = "probe"\ndevices = {devices}\n'


def sent(tmp_path, scenario, kind):
    """The payloads of that type which the first device sends."""
    lines = trace_of(load_plan(str(write_scenario(tmp_path, scenario))), "probe-1")
    return [
        json.loads(line[line.index("{") :]) for line in lines if re.search(rf"probe-1 +-> .*/{kind} ", line)
    ]


def test_with_no_faults_every_reading_arrives_once_and_soon(tmp_path):
    results = run_scenario(tmp_path, probes())
    assert (results.readings, results.delivered, results.wakes) == (192, 192, 192)
    assert (results.pending, results.lost, results.duplicates, results.offline_notices) == (0, 0, 0, 0)
    assert 1 < results.latency_s["telemetry"].p50 < 4
    assert results.timestamp_error_s.max <= 2
    assert not results.violations and not results.device_errors


def test_a_two_day_outage_loses_nothing_and_shows_in_backlog_and_latency(tmp_path):
    results = run_scenario(
        tmp_path, probes("3d") + '[[events]]\nkind = "outage"\nat = "12h"\nduration = "2d"'
    )
    assert results.delivered == results.readings == 576
    assert results.uplink.largest_backlog == pytest.approx(384, abs=3)
    assert results.latency_s["telemetry"].max == pytest.approx(2 * 86_400, rel=0.02)


def test_an_outage_that_outlasts_the_run_ends_before_the_checks(tmp_path):
    results = run_scenario(tmp_path, probes("2h") + '[[events]]\nkind = "outage"\nat = "1h"\nduration = "1y"')
    assert results.delivered == results.readings == 16


def test_a_power_cut_between_wakes_loses_no_reading(tmp_path):
    scenario = probes("3h", 1) + 'interval = "1h"\nsample = "10m"\n'
    results = run_scenario(tmp_path, scenario + '[[events]]\nkind = "power-cut"\nat = "2h"\nduration = "1m"')
    assert (results.delivered, results.violations) == (results.readings, [])


def test_a_scenario_can_delay_an_alarm_past_a_short_heat_wave(tmp_path):
    def alarms(delay):
        rule = f'sample = "1m"\nthresholds.temperature = {{ above = 60, for = "{delay}", offset = 5 }}\n'
        heat = '[[events]]\nkind = "heat-wave"\nat = "1h"\nduration = "30m"\nrise = 80'
        return "alarm" in run_scenario(tmp_path, probes("3h", 1) + rule + heat).messages

    assert alarms("2m") and not alarms("1h")


def test_a_backlog_that_overflows_is_a_loss_with_its_cause_and_no_violation(tmp_path):
    scenario = probes("6h", 1) + 'interval = "10m"\nsample = "1m"\nbacklog = 100\n'
    results = run_scenario(
        tmp_path, scenario + '[[events]]\nkind = "gateway-crash"\nat = "30m"\nduration = "5h"'
    )
    assert results.lost > 100 and results.messages["telemetry"].lost_to == {"overflow": results.lost}
    assert not results.violations


@pytest.mark.parametrize(("setting", "cause"), [('expiry = "10m"', "expiry"), ("spool = false", "type")])
def test_a_type_that_does_not_promise_delivery_may_lose_messages(tmp_path, setting, cause):
    scenario = (
        probes("6h", top=f"types.telemetry.{setting}")
        + '[[events]]\nkind = "outage"\nat = "1h"\nduration = "3h"'
    )
    results = run_scenario(tmp_path, scenario)
    assert list(results.messages["telemetry"].lost_to) == [cause] and not results.violations


def test_the_users_gateway_file_decides_what_the_uplink_costs(tmp_path):
    scenario = probes("3h", 10) + 'interval = "1h"\nsample = "2m"'
    plain = run_scenario(tmp_path, scenario, "")
    packed = run_scenario(tmp_path, scenario, "types.telemetry.pack = true")
    assert packed.delivered == plain.delivered == plain.readings
    assert packed.uplink.mqtt_bytes < plain.uplink.mqtt_bytes / 2


def test_a_wakes_bytes_are_its_packets_and_the_stated_overheads(tmp_path):
    def bytes_a_wake(tls):
        scenario = probes(devices=1) + f'tls = {tls}\nlink = {{ profile = "wifi", loss_percent = 0 }}'
        return run_scenario(tmp_path, scenario).groups[0].bytes_a_month / (30 * 96)

    tcp = 128 + 160 + 3 * 80  # Opening, closing, and three segments with their acknowledgements.
    assert 200 < bytes_a_wake("false") - tcp < 300
    for tls, handshake in ("true", 154 + 109), ('"certificate"', 469 + 824):
        assert bytes_a_wake(tls) - bytes_a_wake("false") == pytest.approx(handshake + 320 + 3 * 29, rel=0.02)


def test_battery_life_follows_from_the_boards_currents_and_the_radio_time(tmp_path):
    scenario = (
        probes("2d", 1) + "battery = { capacity_mah = 1000, usable_percent = 50, self_discharge_percent = 0 }"
    )
    group = run_scenario(tmp_path, scenario).groups[0]
    mah_a_day = (
        84 * group.radio_s_a_day + 21.5 * (group.awake_s_a_day - group.radio_s_a_day)
    ) / 3600 + 0.0048 * 24
    assert group.radio_s_a_day == pytest.approx(96 * (0.4 + 1.5 + 0.1), rel=0.1)
    assert group.battery_life_days == pytest.approx(500 / mah_a_day, rel=0.03)


def test_a_battery_that_runs_out_stops_its_device_when_the_estimate_says(tmp_path):
    results = run_scenario(tmp_path, probes("2d", 1) + "battery = { capacity_mah = 5 }")
    assert (results.groups[0].stopped, results.offline_notices, results.violations) == (1, 1, [])
    assert results.readings == pytest.approx(96 * results.groups[0].battery_life_days, abs=2)


def test_commands_and_config_from_the_cloud_reach_sleeping_devices(tmp_path):
    events = """
        outputs = ["valve"]
        [[events]]
        kind = "command"
        at = "1h"
        command = "set"
        arguments = { output = "valve", value = true }
        [[events]]
        kind = "config"
        at = "2h"
        devices = "probe-2"
        config = { interval_s = 60 }
    """
    results = run_scenario(tmp_path, probes("4h") + events)
    assert (results.commands.sent, results.commands.run, results.commands.answered) == (2, 2, 2)
    assert results.latency_s["command"].max < 905
    assert 16 + 8 + 105 <= results.readings <= 16 + 9 + 120


def test_values_follow_the_day_and_a_heat_wave_raises_an_alarm_that_clears(tmp_path):
    scenario = probes("2d", 1) + "thresholds.temperature = { above = 35, hysteresis = 2 }\n"
    scenario += '[[events]]\nkind = "heat-wave"\nat = "30h"\nduration = "12h"\nrise = 20'
    first_day = sent(tmp_path, scenario, "telemetry")[:96]
    night, afternoon = first_day[8:16], first_day[56:64]
    assert fmean(each["temperature"] for each in afternoon) > fmean(each["temperature"] for each in night) + 5
    assert fmean(each["humidity"] for each in afternoon) < fmean(each["humidity"] for each in night)
    assert [alarm["level"] for alarm in sent(tmp_path, scenario, "alarm")] == ["high", "ok"]


def test_pulses_wake_the_board_and_are_counted(tmp_path):
    scenario = (
        probes(devices=1) + 'sensors = [{ driver = "pulse", name = "rain" }]\nsignals.rain.per_hour = 10'
    )
    totals = [count["rain"] for count in sent(tmp_path, scenario, "count")]
    assert totals == sorted(totals) and totals[-1] == pytest.approx(240, rel=0.2)


def test_the_users_own_sensor_and_command_files_run(tmp_path):
    (tmp_path / "wind.py").write_text(
        'UNITS = {"wind": "m/s"}\nasync def read(board, options):\n'
        '    return {"wind": options["gain"] * board.pins.read_uv(options["pin"]) / 1e6}'
    )
    (tmp_path / "hello.py").write_text('async def run(board, request):\n    return "hello " + request["to"]')
    scenario = (
        probes("1h", 1)
        + 'sensors = [{ driver = "wind.py", options = { gain = 100 } }]\ncommands = ["hello.py"]\n'
    )
    scenario += '[[events]]\nkind = "command"\nat = "20m"\ncommand = "hello"\narguments.to = "you"'
    assert all(80 < reading["wind"] < 240 for reading in sent(tmp_path, scenario, "telemetry"))
    assert sent(tmp_path, scenario, "reply") == [{"command": "hello", "ok": True, "result": "hello you"}]


def test_a_sensor_file_that_needs_a_chip_says_so_until_a_signal_replaces_it(tmp_path):
    (tmp_path / "gas.py").write_text(
        'UNITS = {"co2": "ppm"}\nasync def read(board, options):\n    board.pins.i2c(8, 9)'
    )
    scenario = probes("1h", 1) + 'sensors = ["gas.py"]\n'
    assert "give each of this sensor's fields a signal" in "".join(
        run_scenario(tmp_path, scenario).device_errors
    )
    assert {each["co2"] for each in sent(tmp_path, scenario + "signals.co2.mean = 640", "telemetry")} == {640}


@pytest.mark.parametrize("name", example_names())
def test_each_example_runs_clean(name):
    results = simulate(load_plan(name, duration=6 * 3600.0)).results
    assert results.delivered > 100 and not results.violations


def test_a_session_that_the_cloud_loses_excuses_a_repeat_even_if_no_connack_says_so():
    site = Site(load_plan(devices=1), cycle.wake)
    device_ledger = site.ledger.devices["sensor-1"]
    site.scheduler.run(5)
    device_ledger.made("alarm", 1000)
    device_ledger.offset_chosen(999, 0)
    device_ledger.arrived("alarm", b'{"seq":1000,"level":"ok"}')
    site.cloud.lose_session(retained=False)
    device_ledger.arrived("alarm", b'{"seq":1000,"level":"ok"}')
    assert (site.ledger.repeated["alarm"], site.ledger.violations) == (1, [])
