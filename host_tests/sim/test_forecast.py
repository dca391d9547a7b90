"""The battery forecast: the phases of a wake, their calibration, and the advice."""

import json
from contextlib import closing

import pytest
from click.testing import CliRunner

from host_tests.support.programs.sim import run_scenario, write_scenario
from wakepost_boards import load_profile
from wakepost_node import cycle
from wakepost_node.storage.rtc_state import RtcState
from wakepost_tools.commands import sim
from wakepost_tools.commands import wakepost as command
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.site import Site

PROFILE = load_profile("esp32c3")


def scenario(*settings, duration="1d"):
    return "\n".join([f'duration = "{duration}"', "[[groups]]", 'name = "a"', "devices = 1", *settings])


def forecast(folder, *settings):
    return run_scenario(folder, scenario(*settings)).groups[0]


def printed(folder, settings, *flags):
    path = write_scenario(folder, scenario(*settings))
    result = CliRunner().invoke(command, [sim.sim.name, str(path), *flags])
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_phases_sleep_and_self_discharge_account_for_all_of_the_charge(tmp_path):
    group = forecast(tmp_path)
    shares = [phase.charge_share for phase in group.phases.values()]
    rest = group.charge_share["sleep"] + group.charge_share["self_discharge"]
    assert sum(shares) + rest == pytest.approx(1, abs=0.005)
    assert (group.phases["boot"].ms, group.phases["import"].ms) == pytest.approx(
        (PROFILE.boot_ms, PROFILE.import_ms), rel=0.03
    )


def test_a_wake_that_only_samples_loads_less_code(tmp_path):
    assert forecast(tmp_path, 'sample = "1m"').phases["import"].ms < 0.75 * PROFILE.import_ms


@pytest.mark.parametrize(
    ("settings", "join_s"),
    [
        ([], 1.9),
        (['lease = "1d"'], 0.4),
        (['lease = "1h"'], 0.4 + 1.5 / 2.5),
        (['link = "lte-m"'], 7),
        (['link = "lte-m"', "psm = false"], 12),
        (['link = "2g"'], 20),
        (['link = { profile = "wifi", join = "3s" }'], 3),
        (['link = { profile = "wifi", join = "1s" }', 'lease = "1d"'], 1),
        (['link = { profile = "lte-m", join = "30s" }', "psm = false"], 30),
    ],
)
def test_a_join_takes_the_steps_that_the_settings_leave(tmp_path, settings, join_s):
    assert forecast(tmp_path, *settings).phases["join"].ms / 1000 == pytest.approx(join_s, rel=0.05, abs=0.17)


def test_only_a_certificate_costs_public_key_arithmetic(tmp_path):
    link = 'link = { profile = "wifi", loss_percent = 0 }'
    key, certificate = (
        forecast(tmp_path, link, tls).phases["connect"].ms for tls in ("", 'tls = "certificate"')
    )
    assert certificate - key == pytest.approx(PROFILE.tls_ms - PROFILE.psk_ms, abs=15)


def test_the_firmwares_diagnostics_report_the_phases_that_the_forecast_counts(tmp_path):
    settings = "diagnostics = true", 'link = { profile = "wifi", loss_percent = 0 }', 'tls = "certificate"'
    plan = load_plan(str(write_scenario(tmp_path, scenario(*settings))))
    with closing(Site(plan, cycle.wake)) as site:
        site.scheduler.run(3 * 3600)
        reported = RtcState(site.links["a-1"].board.read_memory(), None).extra["phases"]
    counted = [phase.ms for name, phase in forecast(tmp_path, *settings).phases.items() if name != "idle"]
    assert reported == pytest.approx(counted, rel=0.05, abs=15)


@pytest.mark.parametrize(
    ("settings", "advised"),
    [
        ([], {'lease = "1d"', 'interval = "30m"'}),
        (['lease = "1d"', 'tls = "certificate"'], {"tls = true", 'interval = "30m"'}),
        (['link = "nb-iot"', "psm = false"], {"psm = true", 'interval = "30m"'}),
        (['mode = "connected"'], {'mode = "sleep"'}),
        (['interval = "1h"', 'sample = "2m"'], {'sample = "4m"'}),
        (['link = { profile = "wifi", join = "4s" }'], {'lease = "1d"', 'interval = "30m"'}),
        (['interval = "12h"'], set()),
        (['battery = "mains"'], set()),
    ],
)
def test_each_setting_that_adds_a_quarter_is_named(tmp_path, settings, advised):
    [group] = json.loads(printed(tmp_path, settings, "--json", "--duration", "3h"))["groups"]
    assert {advice["setting"] for advice in group["advice"]} == advised


def test_taking_the_advice_gains_what_it_says(tmp_path):
    [group] = json.loads(printed(tmp_path, [], "--json"))["groups"]
    for advice in group["advice"]:
        gain = forecast(tmp_path, advice["setting"]).battery_life_days / group["battery_life_days"] - 1
        assert gain == pytest.approx(advice["gain"], abs=0.08)
    summary = printed(tmp_path, [])
    assert 'a: with lease = "1d", the battery would last' in summary and "Where the charge goes" in summary
