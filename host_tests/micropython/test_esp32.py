"""The real `main.py` and ESP32 code on real MicroPython, over stand-ins for the hardware."""

import json
import shutil
import socket
import struct
import threading
import time
from pathlib import Path

import pytest

from host_tests.support.board.esp32 import DEEP_SLEEP, FIRMWARE, RESET
from host_tests.support.board.workbench import CELLULAR, I2C, SENSIRION, Workbench, calls
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import free_port, gateway_server
from wakepost_tools.provision.certificates import Authority

EXAMPLES = Path(__file__).parents[2] / "firmware" / "examples"
SHED = [["shed", "secret", "aaaaaaaaaaaa", -80], ["shed", "secret", "bbbbbbbbbbbb", -50]]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    server = gateway_server(tmp_path_factory.mktemp("gateway"))
    server.config.write_text('clock = "trusted"\n' + server.config.read_text())
    yield server.start()
    server.kill()


@pytest.fixture
def bench(gateway, tmp_path_factory):
    with Paho(gateway.url) as listener:
        yield Workbench(tmp_path_factory.mktemp("board"), gateway, listener)


def test_a_board_reports_sleeps_and_rejoins_without_a_scan(bench):
    board = bench.board({"access_points": SHED, "ticks_ms": 2**30 - 2100}, battery={"pin": 35})
    assert board.boot() == "deep sleep"
    assert calls(board, "scan") and board.world["sleep_ms"] == pytest.approx(900_000, abs=20_000)
    assert board.boot() == "deep sleep"
    assert not calls(board, "scan") and calls(board, "connect") == [["shed", "bbbbbbbbbbbb"]]
    assert calls(board, "radio") == [[True], [False]]
    assert bench.values() == {"temperature": 25.0, "humidity": 87.23}
    assert (bench.received("state")[0]["battery"], bench.received("state")[0]["signal"]) == (3.8, -61)
    assert "error" not in board.output


def test_an_idle_status_while_joining_is_no_failure(bench):
    board = bench.board({"wlan_statuses": [1001, 1000, 1000, 1001, 202, 1001]})
    board.boot()
    assert bench.received("telemetry") and "error" not in board.output


def test_a_first_refusal_leaves_time_for_the_next_try_and_for_dhcp(bench):
    board = bench.board({"wlan_statuses": [202] * 100})  # for 4 s
    board.boot()
    assert "error" not in board.output and bench.received("telemetry")


def test_a_handshake_that_times_out_is_called_a_wrong_password_and_ends_the_wait(bench):
    board = bench.board({"wlan_statuses": [15] * 375})
    board.boot()
    assert "wrong password" in board.output and len(board.world["wlan_statuses"]) > 200


def test_a_wrong_password_while_the_router_reboots_is_retried_with_back_off(bench):
    board = bench.board({"access_points": [["shed", "not yet", "aaaaaaaaaaaa", -50]]})
    sleeps = []
    for _ in range(4):
        assert board.boot() == "deep sleep"
        assert "wrong password" in board.output and calls(board, "radio")[-1] == [False]
        sleeps.append(board.world["sleep_ms"])
    assert sleeps == pytest.approx([1000, 2000, 4000, 8000], rel=0.3, abs=500)
    board.world["access_points"] = SHED
    board.boot()
    assert bench.received("telemetry") and "wakepost: telemetry" not in board.output


def test_the_address_is_cached_and_looked_up_again_when_it_fails(bench, start_mosquitto):
    port = free_port()
    moved = [start_mosquitto(f"listener {port} 127.0.0.{last}") for last in (2, 3)]
    board = bench.board({"hosts": {"pi.local": "127.0.0.2"}}, host="pi.local", port=port, address="127.0.0.3")
    lookups = []
    for boot in range(4):
        if boot == 2:
            moved[0].kill()
            board.world["hosts"] = {}
        board.boot()
        lookups.append(len(calls(board, "resolve")))
        assert "error" not in board.output
    assert lookups == [1, 0, 1, 0]


def test_tls_is_verified_and_a_handshake_without_memory_keeps_the_reading(bench, start_mosquitto, tmp_path):
    authority = Authority(tmp_path)
    authority.cert.parent.mkdir(exist_ok=True)
    authority.create("acme")
    authority.issue(tmp_path / "server.pem", tmp_path / "server.key", ["pi.local"])
    port = free_port()
    secure = f"listener {port} 127.0.0.1\ncertfile {tmp_path}/server.pem\nkeyfile {tmp_path}/server.key"
    board = bench.board(tls=True, port=port, server_name="pi.local", ca="ca.pem")
    (bench.folder / "ca.pem").write_bytes(authority.cert.read_bytes())
    with Paho(start_mosquitto(secure).url) as listener:
        listener.subscribe(bench.prefix + "telemetry")
        assert board.boot(tls_out_of_memory=True) == "deep sleep"
        assert "ENOMEM" in board.output
        board.boot()
        assert "seq" in json.loads(listener.payloads()[0]) and "wakepost: telemetry" not in board.output


def test_ntp_sets_a_clock_that_says_2000(bench, start_mosquitto):
    def answer():
        request, sender = server.recvfrom(48)
        stamp = struct.pack(">II", (2_200_000_000 + 2_208_988_800) % 2**32, 0)  # in 2039
        server.sendto(b"\x24\x01" + bytes(22) + request[40:] + stamp + stamp, sender)

    broker = start_mosquitto()
    with socket.socket(type=socket.SOCK_DGRAM) as server, Paho(broker.url) as listener:
        server.bind(("127.0.0.1", 0))
        threading.Thread(target=answer, daemon=True).start()
        listener.subscribe(bench.prefix + "telemetry")
        bench.board(port=broker.port, ntp=f"127.0.0.1:{server.getsockname()[1]}").boot()
        assert json.loads(listener.payloads()[0])["time"] == pytest.approx(2_200_000_000, abs=20)


@pytest.mark.parametrize("left_in", ["off", "command", "data"])
def test_a_modem_is_brought_up_from_any_state_and_powered_down(bench, left_in):
    board = bench.board({"modem": {"mode": left_in, "pin": "1234"}}, cellular={**CELLULAR, "sim_pin": "1234"})
    assert board.boot() == "deep sleep"
    assert bench.received("state")[0]["signal"] == -77
    assert [command for (command,) in calls(board, "at")][-3:] == ["AT+CEREG?", "AT+CEREG=0", "AT+CPOWD=1"]
    assert board.world["modem"]["mode"] == "off"


def test_names_are_looked_up_over_ppp(bench):
    board = bench.board({"hosts": {"pi": "127.0.0.1"}}, cellular=CELLULAR, host="pi", ntp="nowhere")
    board.boot()
    assert "NTP: cannot find nowhere" in board.output
    assert "cannot find pi" not in board.output and bench.received("telemetry")


def test_a_wrong_pin_is_tried_only_once(bench):
    board = bench.board({"modem": {"pin": "1234"}}, cellular={**CELLULAR, "sim_pin": "0000"})
    for _ in range(3):
        board.boot()
    assert "the SIM needs its right PIN" in board.output
    assert board.world["modem"]["pin_tries"] == 2


def test_a_long_search_for_a_network_ends_in_sleep_and_not_in_the_watchdog(bench):
    board = bench.board({"modem": {"attach_ms": 10**9}}, cellular=CELLULAR)
    assert board.boot() == "deep sleep"
    assert "no network" in board.output and board.world["modem"]["mode"] == "off"


@pytest.mark.parametrize(
    ("raw", "expected"),
    [((415148, 519888, 30000), (25.08, 1006.53, 55.0)), ((350000, 400000, 25000), (-12.64, 1054.92, 27.83))],
)
def test_a_bme280_agrees_with_its_makers_driver(bench, raw, expected):
    trim = (27504, 26435, -1000, 36477, -10685, 3024, 2855, 140, -7, 15500, -14600, 6000, 0, 75)
    registers = {
        0xD0: "60",
        0x88: struct.pack("<HhhHhhhhhhhhBB", *trim).hex(),
        0xE1: struct.pack("<hBbBbb", 362, 0, 313 >> 4, 313 & 15 | (50 & 15) << 4, 50 >> 4, 30).hex(),
        0xF7: f"{raw[0]:05x}0{raw[1]:05x}0{raw[2]:04x}",
    }
    board = bench.board({"i2c": {0x76: {"registers": registers}}}, sensors=[{"driver": "bme280", **I2C}])
    board.boot()
    assert calls(board, "i2c") == [[0x76, "f201"], [0x76, "f425"]]
    values = bench.values()
    assert [values[key] for key in ("temperature", "pressure", "humidity")] == pytest.approx(
        expected, abs=0.031
    )


def test_every_other_driver_reads_and_those_that_fail_are_named(bench):
    world = {
        "i2c": {**SENSIRION, 0x45: {"read": "666600beef92"}, 0x70: {"registers": {2: "0123"}}},
        "dht22": [18.5, 61.2],
        "ds18b20": {"28aa": -3.25, "28bb": None, "28cc": "stuck low"},
        "long_wires": [13],
        "microvolts": {34: 1_250_000},
    }
    sensors = [
        {"driver": "sht3x", **I2C},
        {"driver": "sht4x", "name": "noisy", "address": 0x45, **I2C},
        {"driver": "bme280", "name": "absent", **I2C},
        {"driver": "dht22", "name": "loft", "pin": 5},
        {"driver": "ds18b20", "name": "soil", "pin": 15, "rom": "28aa"},
        {"driver": "ds18b20", "name": "unpowered", "pin": 15, "rom": "28bb"},
        {"driver": "ds18b20", "name": "shorted", "pin": 15, "rom": "28cc"},
        {"driver": "ds18b20", "name": "which", "pin": 15},
        {"driver": "adc", "name": "level", "unit": "m", "pin": 34, "scale": 2, "offset": -0.5, "decimals": 1},
        {"driver": "digital", "name": "door", "pin": 13, "pull": "up", "invert": True},
        {"driver": "distance", **I2C},
        {"driver": "misspelt"},
    ]
    bench.board(world, {"distance": (EXAMPLES / "distance.py").read_text()}, sensors=sensors).boot()
    assert bench.values() == {
        "temperature": 25.0,
        "humidity": 74.58,
        "loft_temperature": 18.5,
        "loft_humidity": 61.2,
        "soil": -3.25,
        "level": 2.0,
        "door": 0,
        "distance": 291,
    }
    [state] = bench.received("state")
    assert (state["sensors"]["level"], state["sensors"]["soil"]) == ("m", "°C")
    assert state["errors"] == {
        "noisy": "bad CRC; check the wiring",
        "absent": "OSError: [Errno 19] ENODEV",
        "unpowered": "it did not measure; check its power",
        "which": "set 'rom' to one of 28aa, 28bb, 28cc",
        "shorted": "its line is stuck low; check the wiring and the pull-up resistor",
        "misspelt": "there is no driver or file named misspelt",
    }


def test_the_example_command_drives_a_held_output(bench):
    files = {"water": (EXAMPLES / "water.py").read_text()}
    board = bench.board(files=files, commands=["water"], outputs={"valve": 25})
    bench.listener.publish(bench.prefix + "command", b'{"command":"water","seconds":30}', qos=2)
    board.boot()
    assert bench.received("reply") == [{"command": "water", "ok": True, "result": {"seconds": 30}}]
    assert calls(board, "pin") == [[25, 0], [25, 1], [25, 0]]
    assert [25] in calls(board, "hold") and board.world["holding"]
    assert "error" not in board.output


def test_each_queued_command_gets_the_whole_of_the_watchdogs_time(bench):
    slow = "async def run(board, request):\n  await board.sleep_ms(40_000)"
    board = bench.board(files={"slow": slow}, commands=["slow"])
    for _ in range(2):
        bench.listener.publish(bench.prefix + "command", b"slow", qos=2)
    assert [board.boot(), board.boot()] == ["deep sleep"] * 2
    assert [reply["ok"] for reply in bench.received("reply")] == [True, True]


def test_a_battery_that_cannot_be_read_is_reported_and_the_sensors_go_on(bench):
    board = bench.board(battery={"pin": 5})
    board.boot()
    assert board.world["sleep_ms"] > 800_000
    assert bench.received("telemetry") and bench.received("state")[0]["errors"] == {
        "battery pin": "invalid pin"
    }


def test_a_pin_that_cannot_wake_a_c3_is_reported_and_the_board_still_sleeps(bench):
    board = bench.board({"chip": "esp32c3"}, sensors=[{"driver": "pulse", "pin": 7}])
    assert board.boot() == "deep sleep"
    assert bench.received("state")[0]["errors"] == {"pin 7": "this pin cannot wake the chip"}


@pytest.mark.parametrize("chip", ["esp32", "esp32c3", "esp32c6"])
def test_pulses_wake_the_board_and_are_counted_with_the_radio_off(bench, chip):
    board = bench.board({"chip": chip}, sensors=[{"driver": "pulse", "name": "rain", "pin": 4}])
    board.boot()
    board.set_pin(4, 0)
    board.set_pin(4, 1, wakes=False)  # over before the board has booted
    board.boot()
    for level in (0, 1):  # a contact that sticks
        board.set_pin(4, level)
        board.boot()
        assert not calls(board, "radio")
    board.boot(edges=[0, 1, 0, 1])
    assert [count["rain"] for count in bench.received("count")] == [0, 4]


def test_a_contact_is_reported_at_once_beside_a_counter(bench):
    door = {"driver": "digital", "name": "door", "pin": 13, "pull": "up", "wake": True}
    board = bench.board(sensors=[{"driver": "pulse", "pin": 4}, door])
    board.boot()
    board.set_pin(13, 0)
    board.boot()
    assert [reading["door"] for reading in bench.received("telemetry")] == [1, 0]
    assert board.world["wake_on"] == {"2": [4, 0], "3": [13, 1]}


def test_bad_credentials_blink_the_led(bench, start_gateway):
    board = bench.board(port=start_gateway(anonymous=False).port, secret="wrong", led={"pin": 2})
    board.boot()
    assert calls(board, "pin") == [[2, 1], [2, 0]] * 5
    assert "check the device's name and secret" in board.output


def test_a_sensor_that_hangs_is_left_out_and_the_board_ends_up_asleep(bench):
    hang = "import time\nUNITS = {}\nasync def read(board, options):\n  while True: time.sleep_ms(100)"
    board = bench.board(files={"stuck": hang}, sensors=[{"driver": "stuck"}, {"driver": "sht4x", **I2C}])
    endings = [board.boot() for _ in range(8)]
    assert endings.count("watchdog") == 2 and endings[-3:] == ["deep sleep"] * 3
    assert bench.values()["temperature"] == 25.0
    assert "hung" in bench.received("state")[-1]["errors"]["stuck"]


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("wakepost.json", "{"),
        ("wakepost.json", '{"version":2}'),
        ("wp_wake.py", "def"),
        ("wakepost_node/drivers/sht4x.py", "import sys; sys.exit()"),
        ("update/bundle", ""),
        ("update/bundle", "WPB\x02" * 100),
        ("data", "a file where a folder should be"),
    ],
)
def test_a_broken_installation_still_ends_in_sleep(bench, path, content):
    board = bench.board()
    if path in board.code:
        board.change_code({path: content})
    else:
        (bench.folder / path).write_text(content)
    assert board.boot() == "deep sleep"
    assert "Traceback" in board.output and board.world["sleep_ms"] == 600_000


@pytest.mark.parametrize(("reset_cause", "at_ms"), [(DEEP_SLEEP, 1), (DEEP_SLEEP, 10), (RESET, 21)])
def test_ctrl_c_gives_the_repl_and_first_moves_the_readings_to_flash(bench, reset_cause, at_ms):
    board = bench.board(sample_s=60)
    for _ in range(3):
        board.boot()
    assert board.boot(interrupt_at_ms=at_ms, reset_cause=reset_cause) == "repl"
    assert "Traceback" not in board.output and board.world["watchdog_ms"] == 3_600_000
    board.power_on()
    board.boot()
    seqs = [reading["seq"] for reading in bench.received("telemetry")]
    assert [seq - seqs[0] for seq in seqs[:3]] == [0, 1, 2]


def test_the_clock_is_set_from_connack_in_the_boards_own_epoch(bench):
    bench.board().boot()
    assert bench.received("telemetry")[0]["time"] == pytest.approx(time.time(), abs=30)


@pytest.mark.parametrize(("missed", "kept"), [(1, 2), (34, 31)])
def test_the_manuals_sleeping_script_keeps_messages_through_an_outage(bench, start_mosquitto, missed, kept):
    manual = (EXAMPLES.parents[1] / "docs/reference/client.md").read_text(encoding="utf-8")
    script = manual.split("## Across deep sleep")[1].split("```")[1].removeprefix("python")
    broker = start_mosquitto()
    joined = "import fake_network; fake_network.online = True"
    board = bench.board()
    shutil.copytree(FIRMWARE, bench.folder / "lib/wakepost_node")
    (bench.folder / "main.py").write_text(joined + script.replace('"192.168.1.10"', f'"pi", {broker.port}'))
    with Paho(broker.url) as listener:
        listener.subscribe("shed/temperature")
        assert {board.boot() for _ in range(missed)} == {"deep sleep"}
        assert board.boot(hosts={"pi": "127.0.0.1"}) == "deep sleep"
        assert listener.payloads(kept) == [b"21.5"] * kept
