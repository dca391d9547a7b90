"""Real esptool and real mpremote, against boards in each state in which they turn up."""

import json
import shutil
from contextlib import closing
from unittest.mock import Mock

import pytest

from host_tests.support.board.bootloader import micropython_image
from host_tests.support.board.serial_board import SerialBoard
from host_tests.support.programs.processes import eventually
from host_tests.support.programs.site import WIFI_PASSWORD, contents, refusal, run
from wakepost_tools.flash import flashing
from wakepost_tools.flash.board import programs


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A loaded machine may be slow to answer. And nothing here has any reason to download."""
    monkeypatch.setattr(flashing, "AWAKE_S", 20)
    monkeypatch.setattr(flashing, "BOOT_S", 20)
    monkeypatch.delattr(flashing.image, "urlopen")


@pytest.fixture
def sensor(site):
    """A board that is in service as "shed", and asleep."""
    run("flash", "shed", "--wifi", "home", "--sensor", "sht4x", "--output", "board")
    (site.folder / "board/data").mkdir()
    (site.folder / "board/data/backlog").write_text("readings")
    with closing(SerialBoard(site.folder / "board", "asleep")) as board:
        yield board


def test_a_new_board_with_anothers_files_in_its_flash_is_erased_only_when_that_proves_needed(site):
    (site.folder / "image.bin").write_bytes(image := micropython_image("esp32c3"))
    with closing(SerialBoard(site.folder / "board", chip="esp32c3")) as board:
        board.junk_in_flash = True
        shown = run(
            "flash",
            "shed",
            "--wifi",
            "home",
            "--sensor",
            "sht4x",
            "--port",
            board.port,
            "--image",
            "image.bin",
        )
    assert "sda 8, scl 9" in shown
    assert board.flash.startswith(image) and board.erasures == 1


def test_the_wrong_chip_is_refused_before_anything_is_written(site):
    with closing(SerialBoard(site.folder / "board")) as board:
        told = refusal("flash", "shed", "--wifi", "home", "--board", "esp32c3", "--port", board.port)
    assert "The board's chip is esp32, but Generic ESP32-C3 has esp32c3" in told
    assert set(board.flash) == {0xFF}


def test_an_interrupted_run_can_be_repeated_and_another_program_is_kept(site, monkeypatch):
    monkeypatch.setattr(programs, "Popen", started := Mock(wraps=programs.Popen))
    with closing(SerialBoard(site.folder / "board", "awake")) as board:
        (board.folder / "main.py").write_text("print('mine')")
        command = ["flash", "shed", "--wifi", "home", "--port", board.port]
        board.unplug_after = 60_000
        assert "Run the same command again" in refusal(*command)
        assert (board.folder / "main.py").read_text() == "print('mine')"
        board.bytes_received = 0
        run(*command)
    assert board.bytes_received < 60_000
    files = contents(board.folder)
    shutil.copytree(board.folder, "copy", ignore=shutil.ignore_patterns("lib", "incoming"))
    run("flash", "--output", "copy")
    assert files == contents(site.folder / "copy")
    assert files["main.py.before"] == b"print('mine')"
    assert run("device", "list") == "shed\n"
    arguments = str(started.call_args_list)
    assert "mpremote" in arguments
    assert WIFI_PASSWORD not in arguments and json.loads(files["wakepost.json"])["secret"] not in arguments


def test_a_sleeper_is_not_reset_unless_the_user_says_so(sensor, monkeypatch):
    monkeypatch.setattr(flashing, "AWAKE_S", 0.1)
    before = contents(sensor.folder)
    (sensor.folder / "lib/wakepost_node/gone").mkdir()
    (sensor.folder / "lib/wakepost_node/gone/older.mpy").write_text("from an older firmware")
    assert "Use --wait or --reset" in refusal("flash", "--port", sensor.port, "--wait", "0.1s")
    assert sensor.hard_resets == 0
    run("flash", "--port", sensor.port, "--reset")
    assert (sensor.hard_resets, sensor.erasures) == (1, 0)
    assert contents(sensor.folder) == before and not (sensor.folder / "lib/wakepost_node/gone").exists()


def test_a_sensor_keeps_its_name_and_goes_back_to_work_unless_it_is_erased(sensor, site):
    sensor.wake()
    assert "add --erase" in refusal("flash", "barn", "--port", sensor.port)
    eventually(lambda: sensor.restarts == 1)
    sensor.wake()
    (site.folder / "image.bin").write_bytes(micropython_image("esp32"))
    run("flash", "barn", "--wifi", "home", "--erase", "--image", "image.bin", "--port", sensor.port)
    assert json.loads((sensor.folder / "wakepost.json").read_text())["name"] == "barn"
    assert not (sensor.folder / "data").exists()
