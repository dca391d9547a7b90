"""Released firmware works with today's gateway, and today's firmware reads what released firmware stored."""

import json
import shutil
import ssl
import tomllib

import pytest

from host_tests.formats.released import BACKUP_PASSWORD, FIXTURES, SITE, extract, restored_site
from host_tests.support.board.esp32 import DEEP_SLEEP, Esp32
from host_tests.support.board.micropython import micropython
from host_tests.support.board.workbench import SENSIRION, change_settings, payloads_on, wait_for_queued
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import wakepost
from host_tests.support.programs.site import contents, run

SHED = f"{SITE}/shed"
RAIN_PIN, VALVE_PIN = "4", "26"
ESP32_EPOCH_S = 946_684_800
BACKLOG = [json.loads(line) for line in (FIXTURES / "board-offline.jsonl").read_text().splitlines()]


def board_in(folder):
    return Esp32(folder, hosts={"pi.local": "127.0.0.1"}, i2c=SENSIRION, levels={RAIN_PIN: 1})


def wake(board):
    assert board.boot() == "deep sleep" and "error" not in board.output, board.output


def released_board_of(site, folder):
    """The files that the released `flash` wrote, with a login and an authority of today's `site`."""
    run("renew", "--host", "pi.local")
    run("device", "add", "shed")
    extract("board-flashed", folder)
    secret = tomllib.loads((site.folder / "shed.provisioning.toml").read_text())["secret"]
    change_settings(folder, port=site.tls_port, secret=secret)
    (folder / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert(site.ca.read_text()))
    return folder


def test_the_listing_names_the_files_that_the_released_flash_wrote(tmp_path):
    listed = (FIXTURES / "board-files.txt").read_text().split()
    assert sorted(contents(extract("board-flashed", tmp_path))) == listed


def test_released_firmware_reports_and_runs_commands_with_a_gateway_from_todays_init(site, tmp_path):
    board = board_in(released_board_of(site, tmp_path / "board"))

    with site.start().admin() as admin:
        admin.subscribe(f"{SHED}/#", 2)
        wake(board)
        assert wakepost("configure", "shed", "temperature.above=20").returncode == 0
        assert wakepost("send", "shed", "water", "seconds=2").returncode == 0
        wake(board)
        wake(board)
        wait_for_queued(admin)
        assert [each["temperature"] for each in payloads_on(admin, f"{SHED}/telemetry")] == [25, 25, 25]
        assert [each["level"] for each in payloads_on(admin, f"{SHED}/alarm")] == ["high"]
        assert payloads_on(admin, f"{SHED}/reply") == [
            {"command": "water", "ok": True, "result": {"seconds": 2}}
        ]
    (device,) = json.loads(wakepost("status", "--json").stdout)["devices"]
    assert (device["name"], device["status"], device["alarms"]) == ("shed", "asleep", {"temperature": "high"})


@pytest.mark.parametrize("firmware", ["released", "today's", "today's, after a power cut"])
def test_a_board_delivers_all_that_it_stored_in_an_outage(firmware, workdir, tmp_path, request):
    folder = extract("board-offline", extract("board-flashed", tmp_path / "board"))
    rtc = json.loads((folder / "rtc.json").read_text())
    site = restored_site(workdir, ESP32_EPOCH_S + (rtc["clock_ms"] + rtc["sleep_ms"]) // 1000)
    if firmware != "released":
        run("flash", "--output", folder)
        assert not (folder / "lib").exists() and not (folder / "user").exists()
    change_settings(folder, port=site.tls_port)
    board, stored = board_in(folder), BACKLOG
    if "power cut" in firmware:
        stored = [record for record in BACKLOG if record["where"] == "flash"]
    else:
        board.world.update(rtc, reset_cause=DEEP_SLEEP)
    request.addfinalizer(site.start().kill)

    with site.login("operator", BACKUP_PASSWORD, expiry_s=60) as operator:
        wake(board)
        wait_for_queued(operator)
        last_seq = BACKLOG[-1]["payload"]["seq"]
        for kind in "telemetry", "alarm", "count":
            delivered = payloads_on(operator, f"{SHED}/{kind}")
            # Reading 8 was already at the gateway. So was alarm 9, which the board must not deliver twice.
            assert [each for each in delivered if 8 < each["seq"] <= last_seq] == [
                record["payload"] for record in stored if record["type"] == kind
            ]
        assert payloads_on(operator, f"{SHED}/telemetry")[-1]["seq"] > last_seq

        # Both commands have run already. The gateway sends them again, and the board only sends its replies.
        assert [each["result"] for each in payloads_on(operator, "answers")] == [
            {"seconds": 1},
            {"valve": True},
        ]
        assert "command" not in board.output

        # The alarm was high, so the new reading clears it. The fourth pulse was only in RTC memory.
        assert [each["level"] for each in payloads_on(operator, f"{SHED}/alarm")] == [
            "high",
            "ok",
            "high",
            "ok",
        ]
        assert payloads_on(operator, f"{SHED}/count")[-1]["rain"] == (3 if "power cut" in firmware else 4)
        operator.subscribe(f"{SHED}/state")
        operator.wait_until(lambda: payloads_on(operator, f"{SHED}/state"))
        state = payloads_on(operator, f"{SHED}/state")[0]
    assert (state["interval_s"], state["thresholds"]) == (600, {"temperature": {"above": 30}})
    assert (state["outputs"], board.world["levels"][VALVE_PIN]) == ({"valve": True}, 1)


def test_a_unix_folder_delivers_the_readings_in_its_rtc_file(start_gateway, tmp_path):
    gateway, folder = start_gateway(), extract("board-unix", tmp_path)
    change_settings(folder, port=gateway.port)
    with Paho(gateway.url) as consumer:
        consumer.subscribe(f"{SITE}/d1/telemetry")
        notes = micropython("-m", "wakepost_node.hw.unix", folder, 900_000).splitlines()
        readings = [json.loads(payload) for payload in consumer.payloads(4)]
    assert [json.loads(note)[0] for note in notes] == ["telemetry", "sleep"]
    assert [(each["seq"], each["level"]) for each in readings[:3]] == [(1, 1.25), (2, 1.25), (3, 1.25)]


def test_going_back_to_the_released_firmware_and_forward_again_loses_and_repeats_nothing(site, tmp_path):
    folder = released_board_of(site, tmp_path / "board")
    released, today = (shutil.copytree(folder, tmp_path / name) for name in ("released", "today"))
    run("flash", "--output", today)
    board, taken = board_in(folder), 0

    with site.start().admin() as admin:
        admin.subscribe(f"{SHED}/#", 2)
        for firmware in (today, released, today):
            shutil.copytree(firmware, folder, dirs_exist_ok=True)
            # Each firmware leaves a reading unsent for the next. RTC memory is kept, as in a reset by software.
            for access_points in ([], [], [["another network", "", "aa" * 6, -50]]):
                assert board.boot(access_points=access_points) == "deep sleep"
                taken += board.output.count("wakepost: telemetry")
        wake(board)
        wait_for_queued(admin)
        seqs = [each["seq"] for each in payloads_on(admin, f"{SHED}/telemetry")]
        assert len(set(seqs)) == len(seqs) == taken + board.output.count("wakepost: telemetry") >= 9
        assert [state["dropped"] for state in payloads_on(admin, f"{SHED}/state")] == [0, 0, 0]
