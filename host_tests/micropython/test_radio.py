"""Joining and leaving Wi-Fi and cellular networks, with the real ESP32 code on real MicroPython."""

import pytest

from host_tests.support.board.esp32 import Esp32
from host_tests.support.board.relay import RecordingRelay
from host_tests.support.board.workbench import CELLULAR, SENSIRION, WIFI, Workbench, calls
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import free_port
from host_tests.support.programs.site import run

KEY = "5e" * 32
QUICK = {**WIFI, "wpa2_key": KEY, "lease_s": 6000}
WPA2_AND_WPA3 = 7
TWO_SECONDS, SIX_MINUTES = "00000001", "01000001"


@pytest.fixture
def bench(start_mosquitto, tmp_path_factory):
    """Mosquitto does not set the board's clock, which runs ahead here since sleep takes no real time."""
    broker = start_mosquitto()
    with Paho(broker.url) as listener:
        yield Workbench(tmp_path_factory.mktemp("board"), broker, listener)


def shed(bssid="aaaaaaaaaaaa", **details):
    return ["shed", "secret", bssid, -50, {"key": KEY, **details}]


def join(board):
    """Runs one wake, which must report. Returns the slow steps that its join took."""
    assert board.boot() == "deep sleep" and "error" not in board.output, board.output
    return ["scan"] * len(calls(board, "scan")) + [step for steps in calls(board, "steps") for step in steps]


def settled(bench, *access_points, wifi=QUICK, **values):
    """A board that has joined once."""
    board = bench.board({"access_points": list(access_points)}, wifi=wifi, **values)
    join(board)
    return board


FULL_JOIN = ["scan", "derive key", "dhcp", "search"]


def test_a_routine_join_skips_every_slow_step_until_half_the_lease_has_gone(bench):
    board = bench.board({"access_points": [shed()]}, wifi=QUICK)
    assert [join(board) for _ in range(6)] == [FULL_JOIN, [], [], [], ["dhcp"], []]


def test_an_address_is_not_reused_unless_a_lease_is_stated(bench):
    assert join(settled(bench, shed(), wifi={**WIFI, "wpa2_key": KEY})) == ["dhcp"]


def test_an_address_is_not_reused_after_the_clock_has_stepped_back(bench):
    board = bench.board({"access_points": [shed()]}, wifi=QUICK)
    board.world["clock_ms"] = 86_400_000
    join(board)
    board.world["clock_ms"] = 0
    board.boot()  # It only moves its schedule.
    assert join(board) == ["dhcp"]


def test_a_new_channel_is_found_and_remembered(bench):
    board = settled(bench, shed())
    board.world["access_points"] = [shed(channel=11)]
    assert [join(board), join(board)] == [["search"], []]


def test_a_new_access_point_is_found_in_the_same_wake(bench):
    board = settled(bench, shed())
    board.world["access_points"] = [shed("bbbbbbbbbbbb")]
    assert [join(board), join(board)] == [FULL_JOIN, []]


def test_a_reused_address_that_no_longer_works_is_replaced_in_the_same_wake(bench):
    board = settled(bench, shed())
    board.world["subnet"] = "10.0.0."
    assert [join(board), join(board)] == [FULL_JOIN, []]
    assert len(bench.received("telemetry")) == 3


def test_a_refused_key_falls_back_to_the_passphrase_in_the_same_wake_and_is_then_left_out(bench):
    board = settled(bench, shed())
    board.world["access_points"] = [shed(key="another")]
    assert [join(board), join(board)] == [FULL_JOIN, ["derive key"]]


def test_the_key_is_never_offered_where_wpa3_would_be_used(bench):
    board = bench.board({"access_points": [shed(security=WPA2_AND_WPA3)]}, wifi=QUICK)
    assert [join(board), join(board)] == [FULL_JOIN, ["derive key"]]


def test_a_hidden_network_gets_the_quick_join_too(bench):
    assert join(settled(bench, shed(hidden=True))) == []


def test_a_static_address_needs_no_dhcp(bench):
    static = ["192.168.1.5", "255.255.255.0", "192.168.1.1", "192.168.1.1"]
    board = bench.board({"access_points": [shed()]}, wifi={**WIFI, "wpa2_key": KEY, "static": static})
    assert [join(board), join(board)] == [["scan", "derive key", "search"], []]


@pytest.mark.parametrize("ssid", ["shed", "barn"])
def test_a_fallback_network_is_joined_in_the_same_wake_and_then_tried_first(bench, ssid):
    board = settled(bench, shed(), wifi={**QUICK, "fallbacks": [{"ssid": ssid, "password": "new secret"}]})
    board.world["access_points"] = [[ssid, "new secret", "aaaaaaaaaaaa", -60]]
    join(board)
    assert join(board) == ["derive key", "dhcp"] and calls(board, "connect") == [[ssid, "aaaaaaaaaaaa"]]


@pytest.mark.parametrize("network", [{}, {"cellular": CELLULAR}])
def test_the_processor_sleeps_through_most_of_a_join(bench, network):
    board = bench.board({"wlan_statuses": [1001] * 100}, **network)
    board.boot()
    assert board.world["spun_ms"] < board.world["awake_ms"] / 4


def test_a_refused_connection_has_the_name_looked_up_again_in_the_same_wake(bench, start_mosquitto):
    port = free_port()
    moved = [start_mosquitto(f"listener {port} 127.0.0.{last}") for last in (2, 3)]
    board = bench.board({"hosts": {"pi": "127.0.0.2"}}, host="pi", port=port)
    join(board)
    moved[0].kill()
    board.world["hosts"] = {"pi": "127.0.0.3"}
    join(board)
    assert calls(board, "resolve") == [["pi"]]


def test_disconnect_leaves_before_the_radio_stops(bench):
    with RecordingRelay(bench.broker.port) as relay, relay.relaying() as traffic:
        join(bench.board(port=relay.port))
    assert traffic[0].up.endswith(b"\xe0\x01\x04")


def test_diagnostics_time_each_phase_of_the_last_report(bench):
    board = settled(bench, shed(), diagnostics=True)
    awake_ms = board.world["awake_ms"]
    join(board), join(board)
    first, full, quick = bench.received("diagnostics")
    assert "phases_ms" not in first
    assert sum(full["phases_ms"].values()) == pytest.approx(awake_ms, abs=200)
    assert full["phases_ms"]["boot"] >= 2000 > quick["phases_ms"]["boot"]  # the wait for Ctrl-C
    assert full["phases_ms"]["join"] >= 5000 > 1000 > quick["phases_ms"]["join"]
    assert quick["phases_ms"]["import"] > 0 and quick["phases_ms"]["sample"] >= 10


def test_a_wake_pin_reads_true_on_a_c6_after_sleep(bench):
    door = {"driver": "digital", "name": "door", "pin": 4, "pull": "up", "wake": True}
    board = bench.board({"chip": "esp32c6"}, sensors=[door])
    join(board), join(board)
    assert [reading["door"] for reading in bench.received("telemetry")] == [1, 1]


def test_an_input_with_an_external_resistor_is_read(bench):
    join(bench.board({"levels": {"34": 1}}, sensors=[{"driver": "digital", "pin": 34, "pull": "external"}]))
    assert bench.values() == {"input": 1}


def cellular_board(bench, model="sim7000", options=(), values=(), **modem):
    cellular = {**CELLULAR, "modem": model, "sim_pin": "1234", **dict(options)}
    return bench.board({"modem": {"model": model, "pin": "1234", **modem}}, cellular=cellular, **dict(values))


@pytest.mark.parametrize("model", ["sim7000", "bg96"])
def test_a_modem_keeps_its_registration_where_the_network_grants_psm(bench, model):
    board = cellular_board(bench, model, active_time=TWO_SECONDS)
    for _ in range(3):
        join(board)
    assert (board.world["modem"]["woke_in"], board.world["modem"]["attaches"]) == ("psm", 1)
    assert board.world["awake_ms"] < 7500


@pytest.mark.parametrize(
    ("model", "options", "modem"),
    [
        ("sim7000", {}, {}),
        ("bg96", {}, {"active_time": SIX_MINUTES}),
        ("sim7000", {"psm": False}, {"active_time": TWO_SECONDS, "psm_requested": True}),
    ],
)
def test_without_psm_or_with_a_long_active_time_the_modem_is_powered_down(bench, model, options, modem):
    board = cellular_board(bench, model, options, **modem)
    join(board), join(board)
    assert (board.world["modem"]["woke_in"], board.world["modem"]["attaches"]) == ("off", 2)


def test_a_modem_that_lost_its_network_in_psm_attaches_again_in_the_same_wake(bench):
    board = cellular_board(bench, active_time=TWO_SECONDS, loses_network_in_psm=True)
    join(board), join(board)
    assert (board.world["modem"]["attaches"], board.world["modem"]["early_presses"]) == (2, 0)


def test_a_modem_that_has_not_yet_gone_to_sleep_is_used_as_it_is(bench):
    board = cellular_board(bench, "bg96", values={"interval_s": 20}, active_time="00011110")
    join(board), join(board)
    assert (board.world["modem"]["woke_in"], board.world["modem"]["attaches"]) == ("command", 1)


def test_a_modem_still_attached_after_a_reset_takes_the_new_apn(bench):
    board = cellular_board(bench, "bg96", mode="command")
    join(board)
    assert [command for (command,) in calls(board, "at")].count('AT+CGDCONT=1,"IP","iot"') == 2


def test_a_call_that_outlasts_ppp_is_ended(bench):
    board = cellular_board(bench, ignores_ppp_end=True)
    join(board)
    assert ["ATH"] in calls(board, "at") and board.world["modem"]["mode"] == "off"


def test_a_sim7000_is_given_its_nine_seconds_to_power_down(bench):
    board = cellular_board(bench, values={"interval_s": 1})
    join(board), join(board)
    assert board.world["modem"]["early_presses"] == 0


def test_a_modem_that_ignored_its_key_is_pressed_again_in_the_same_wake(bench):
    board = cellular_board(bench, ready_at_ms=8000)
    join(board)
    assert board.world["modem"]["early_presses"] == 1


def flashed_board(bench, network, *options, **world):
    """A board that runs the compiled files that `flash` writes."""
    broker = f'[broker]\nurl = "{bench.broker.url}"\nsite = "acme/izmir"\nntp = ""\n'
    (device_file := bench.folder.with_suffix(".toml")).write_text(broker + network)
    run(
        "flash", bench.folder.name, "-d", device_file, "--sensor", "sht4x", "--output", bench.folder, *options
    )
    return Esp32(bench.folder, i2c=SENSIRION, **world)


def test_a_flashed_board_joins_quickly_with_the_key_that_flash_derived(bench):
    # The test vector of IEEE 802.11i.
    key = "f42c6fc52df0ebef9ebb4b90b38a5f902e83fe1b135a70e23aed762e9710a12e"
    access_point = ["IEEE", "password", "aaaaaaaaaaaa", -50, {"key": key}]
    network = '[wifi]\nssid = "IEEE"\npassword = "password"'
    board = flashed_board(bench, network, "--wifi-lease", "1d", access_points=[access_point])
    assert [join(board), join(board)] == [FULL_JOIN, []]


def test_a_flashed_t_sim7000g_keeps_its_registration_and_leaves_its_modem_off_under_3_5_volts(bench):
    network = '[cellular]\napn = "iot"'
    board = flashed_board(bench, network, "--board", "t-sim7000g", modem={"active_time": TWO_SECONDS})
    join(board), join(board)
    assert (board.world["modem"]["woke_in"], board.world["modem"]["attaches"]) == ("psm", 1)
    board.boot(microvolts={35: 1_700_000})
    assert "the battery is flat" in board.output and not calls(board, "at")
