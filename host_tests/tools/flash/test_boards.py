"""Flashing with real esptool and mpremote, against boards that are blank, awake, asleep or someone else's."""

import json
import shutil
from contextlib import closing
from unittest.mock import Mock

import pytest

from host_tests.support.board.bootloader import micropython_image
from host_tests.support.board.serial_board import SerialBoard
from host_tests.support.programs.processes import eventually
from host_tests.support.programs.site import WIFI_PASSWORD, contents, run, run_failing
from wakepost_tools.flash import flashing
from wakepost_tools.flash.board import programs


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.delattr(flashing.image, "urlopen")


@pytest.fixture
def sleeping_board(site):
    """A board that is in service as "shed", and asleep."""
    run("flash", "shed", "--wifi", "home", "--sensor", "sht4x", "--output", "board")
    (site.folder / "board/data").mkdir()
    (site.folder / "board/data/backlog").write_text("readings")
    with closing(SerialBoard(site.folder / "board", "asleep")) as board:
        yield board


def test_a_new_board_is_erased_only_after_its_file_system_fails_to_mount(site):
    (site.folder / "image.bin").write_bytes(image := micropython_image("esp32c3"))
    with closing(SerialBoard(site.folder / "board", chip="esp32c3")) as board:
        board.junk_in_flash = True
        options = ["--sensor", "sht4x", "--port", board.port, "--image", "image.bin"]
        shown = run("flash", "shed", "--wifi", "home", *options)
    assert "sda 8, scl 9" in shown
    assert board.flash.startswith(image) and board.erasures == 1


def test_the_wrong_chip_is_refused_before_anything_is_written(site):
    with closing(SerialBoard(site.folder / "board")) as board:
        message = run_failing("flash", "shed", "--wifi", "home", "--board", "esp32c3", "--port", board.port)
    assert "The board's chip is esp32, but Generic ESP32-C3 has esp32c3" in message
    assert set(board.flash) == {0xFF}


def test_an_interrupted_run_can_be_repeated_and_another_program_is_kept(site, monkeypatch):
    monkeypatch.setattr(programs, "Popen", popen := Mock(wraps=programs.Popen))
    with closing(SerialBoard(site.folder / "board", "awake")) as board:
        (board.folder / "main.py").write_text("print('mine')")
        command = ["flash", "shed", "--wifi", "home", "--port", board.port]
        board.unplug_after = 80_000
        assert "Run the same command again" in run_failing(*command)
        assert (board.folder / "main.py").read_text() == "print('mine')"
        board.bytes_received = 0
        run(*command)
    assert board.bytes_received < 60_000
    files = contents(board.folder)
    shutil.copytree(board.folder, "copy", ignore=shutil.ignore_patterns("bundle", "incoming"))
    run("flash", "--output", "copy")
    assert files == contents(site.folder / "copy")
    assert files["main.py.before"] == b"print('mine')"
    assert run("device", "list") == "shed\n"
    arguments = str(popen.call_args_list)
    assert "mpremote" in arguments
    assert WIFI_PASSWORD not in arguments and json.loads(files["wakepost.json"])["secret"] not in arguments


def test_a_sleeping_board_is_reset_at_once_unless_the_user_asks_to_wait(sleeping_board, monkeypatch):
    monkeypatch.setattr(flashing, "AWAKE_S", 0.1)
    before = contents(sleeping_board.folder)
    (sleeping_board.folder / "lib/wakepost_node/gone").mkdir(parents=True)
    (sleeping_board.folder / "lib/wakepost_node/gone/older.mpy").write_text("from an older firmware")
    assert "Leave out --wait" in run_failing("flash", "--port", sleeping_board.port, "--wait", "0.1s")
    assert sleeping_board.hard_resets == 0
    run("flash", "--port", sleeping_board.port)
    assert (sleeping_board.hard_resets, sleeping_board.erasures) == (1, 0)
    assert contents(sleeping_board.folder) == before
    assert not (sleeping_board.folder / "lib/wakepost_node/gone").exists()


def test_a_sensor_keeps_its_name_and_is_restarted_unless_it_is_erased(sleeping_board, site):
    sleeping_board.wake()
    assert "add --erase" in run_failing("flash", "barn", "--port", sleeping_board.port)
    eventually(lambda: sleeping_board.restarts == 1)
    sleeping_board.wake()
    (site.folder / "image.bin").write_bytes(micropython_image("esp32"))
    run("flash", "barn", "--wifi", "home", "--erase", "--image", "image.bin", "--port", sleeping_board.port)
    assert json.loads((sleeping_board.folder / "wakepost.json").read_text())["name"] == "barn"
    assert not (sleeping_board.folder / "data").exists()


@pytest.mark.parametrize("mounts", [True, False])
def test_an_older_micropython_is_replaced_and_the_files_are_kept(sleeping_board, site, monkeypatch, mounts):
    (site.folder / "image.bin").write_bytes(image := micropython_image("esp32"))
    monkeypatch.setattr(flashing.image, "fetch_image", lambda profile: site.folder / "image.bin")
    before = contents(sleeping_board.folder)
    sleeping_board.version, sleeping_board.junk_in_flash = (1, 27, 0), not mounts
    sleeping_board.wake()
    shown = (run if mounts else run_failing)("flash", "--port", sleeping_board.port)
    assert ("Verified" if mounts else "cannot mount the board's files") in shown
    assert sleeping_board.flash[0x1000:].startswith(image) and contents(sleeping_board.folder) == before


@pytest.mark.parametrize(("chip", "needs_a_tap"), [("esp32c3", False), ("esp32", True)])
def test_a_board_leaves_a_bootloader_that_was_entered_by_hand(site, monkeypatch, chip, needs_a_tap):
    """esptool cannot reset a C6 by its watchdog. Nor can it a classic ESP32, which stands in for one."""
    (site.folder / "image.bin").write_bytes(micropython_image(chip))
    with closing(SerialBoard(site.folder / "board", "bootloader", chip)) as board:
        board.boot_was_held, taps = True, []
        monkeypatch.setattr(flashing, "AWAKE_S", 0.2)
        monkeypatch.setattr(flashing, "BOOT_S", 0.2)
        monkeypatch.setattr(flashing, "FIRST_BOOT_S", 0.2 if needs_a_tap else 20)
        monkeypatch.setattr(
            flashing.click, "echo", lambda text: "RESET" in text and taps.append(board.tap_reset())
        )
        run("flash", "shed", "--wifi", "home", "--port", board.port, "--image", "image.bin")
    assert len(taps) == needs_a_tap and (board.folder / "main.py").exists()


@pytest.mark.parametrize("erase", [[], ["--erase", "--image", "image.bin"]])
def test_boards_are_flashed_one_after_another_and_none_gets_two_names(site, monkeypatch, erase):
    (site.folder / "image.bin").write_bytes(micropython_image("esp32"))
    with (
        closing(SerialBoard(site.folder / "1", "awake")) as one,
        closing(SerialBoard(site.folder / "2", "awake")) as two,
    ):
        plugged_in, flash = iter([one, one, two]), flashing.flash  # The user forgets to change boards, once.

        def flash_the_next(request, options):
            (board := next(plugged_in)).wake()
            options.port = flashing.Port(board.port)
            flash(request, options)
            eventually(lambda: board.restarts)

        monkeypatch.setattr(flashing, "flash", flash_the_next)
        shown = run_failing(
            "flash", "a", "b", "c", "--wifi", "home", "--group", "new", *erase, stdin="\n\n\ns\n"
        )
    assert one.erasures == two.erasures == bool(erase)
    assert "This board is a" in shown and "These are left: c" in shown
    settings = [json.loads((board.folder / "wakepost.json").read_text()) for board in (one, two)]
    assert [each["name"] for each in settings] == ["a", "b"]
    assert settings[0]["secret"] != settings[1]["secret"]
    assert json.loads(run("group", "list", "--json")) == [{"name": "new", "devices": ["a", "b"]}]


def test_only_s_or_the_end_of_input_skips_a_board(site, monkeypatch):
    flashed = []
    monkeypatch.setattr(flashing, "flash", lambda request, options: flashed.append(request.name))
    shown = run_failing("flash", "a", "b", "c", "--wifi", "home", stdin="y\n\r\nS\n")
    assert flashed == ["a"] and "These are left: b c" in shown


def test_several_provisioning_files_share_one_password_from_standard_input(site):
    run("device", "add", "a", "b")
    files = sorted(site.folder.glob("*.provisioning.toml"))
    run(
        "flash", *files, "--wifi", "home", "--wifi-password-file", "-", "--output", "out", stdin="one for all"
    )
    for name in "ab":
        settings = json.loads((site.folder / "out" / name / "wakepost.json").read_text())
        assert (settings["name"], settings["wifi"]["password"]) == (name, "one for all")


def test_flashing_several_boards_again_keeps_what_the_options_leave_out(site):
    run("flash", "a", "b", "--wifi", "home", "--interval", "1h", "--output", "out")
    for options in ["--wifi", "home"], ["--sample", "1m"]:
        run("flash", "a", "b", *options, "--output", "out")
        for name in "ab":
            settings = json.loads((site.folder / "out" / name / "wakepost.json").read_text())
            assert (settings["interval_s"], settings["wifi"]["ssid"]) == (3600, "home")
