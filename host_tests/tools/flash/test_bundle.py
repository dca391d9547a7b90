"""The bundle: what it holds, how a board boots it, and how a released board is moved over to one."""

import json
import random
import shutil
from contextlib import closing

from host_tests.formats.released import extract
from host_tests.support.board.esp32 import Esp32
from host_tests.support.board.micropython import micropython
from host_tests.support.board.serial_board import SerialBoard
from host_tests.support.programs.site import contents, run, run_failing
from wakepost_tools.flash.board import installer
from wakepost_tools.flash.plan import bundle

SENSOR = 'UNITS = {"level": "m"}\nasync def read(board, options):\n    return {"level": 2}\n'


def flash_tank(site, source=SENSOR, *options):
    (site.folder / "tank.py").write_text(source)
    run("flash", "tank", "--wifi", "home", "--sensor", "tank.py", "--output", "board", *options)
    return site.folder / "board"


def optional_files(folder):
    files = bundle.unpack((folder / bundle.FILE).read_bytes())
    return {path.rpartition("/")[2] for path in files if "drivers/" in path or "user/" in path}


def events(folder):
    return [json.loads(line) for line in micropython("-m", "wakepost_node.hw.unix", folder).splitlines()]


def test_it_holds_only_the_drivers_in_use_and_keeps_the_users_files_when_flashed_again(site):
    board = flash_tank(site, "from wakepost_node.drivers import bme280\n" + SENSOR, "--sensor", "sht4x")
    assert optional_files(board) == {"tank.mpy", "bme280.mpy", "sht4x.mpy", "sensirion.mpy"}
    before = (board / bundle.FILE).read_bytes()
    (site.folder / "tank.py").unlink()
    run("flash", "--interval", "1h", "--output", board)
    assert (board / bundle.FILE).read_bytes() == before

    (board / bundle.FILE).write_bytes(before[:100])
    assert "no intact copy of tank.py" in run_failing("flash", "--output", board)
    run("flash", "--sensor", "dht22:pin=4", "--output", board)
    assert optional_files(board) == {"dht22.mpy"}
    assert bundle.build_id((board / bundle.FILE).read_bytes()) != bundle.build_id(before)


def test_unix_micropython_boots_the_bundle_and_a_driver_finds_the_users_libraries(site):
    board = flash_tank(site, SENSOR.replace("    return", "    import gauge\n    return"))
    (board / "lib").mkdir()
    (board / "lib/gauge.py").write_text("print('[\"gauge\"]')")
    assert events(board)[:2] == [["gauge"], ["telemetry", 1]]

    (board / bundle.FILE).write_bytes(b"?" * 50)
    error, sleep = events(board)
    assert "not a bundle" in error[1] and sleep == ["sleep", 600_000]


def test_a_board_with_a_damaged_bundle_ends_in_deep_sleep(site):
    file = flash_tank(site) / bundle.FILE
    whole, choose = file.read_bytes(), random.Random(1).randrange
    places = [choose(1200) for _ in range(6)] + [choose(len(whole)) for _ in range(10)]
    outputs = ""
    for at in places:
        for damaged in whole[:at], whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :]:
            file.write_bytes(damaged)
            board = Esp32(file.parents[1])
            assert board.boot() == "deep sleep"
            outputs += board.output
    assert "is damaged in the bundle" in outputs


def test_a_released_board_works_after_each_step_of_its_move_to_a_bundle(workdir, tmp_path, monkeypatch):
    def run_or_record(port, scripts, *progress):
        if scripts and scripts[0].startswith("move_and_remove"):
            steps.extend(eval(scripts[0], {"move_and_remove": lambda moves, removals: moves + removals[:1]}))
            shutil.copytree(folder, staged)
        return real_run(port, scripts, *progress)

    steps, staged, real_run = [], tmp_path / "staged", installer._run
    monkeypatch.setattr(installer, "_run", run_or_record)
    folder = extract("board-offline", extract("board-flashed", tmp_path / "board"))
    before = contents(folder)
    with closing(SerialBoard(folder, "awake")) as serial:
        run("flash", "--port", serial.port, "--sensor", "bme280", "--threshold", "temperature:above=30")
    after = contents(folder)
    assert all(after[path] == data for path, data in before.items() if path.startswith(("data/", "ca.")))
    assert json.loads(after["wakepost.json"])["secret"] == json.loads(before["wakepost.json"])["secret"]
    assert bundle.unpack(after[bundle.FILE])["user/water.mpy"] == before["user/water.mpy"]
    assert not (folder / "lib").exists() and not (folder / "user").exists()

    assert len(steps) == 5
    for number, step in enumerate(steps):
        if isinstance(step, str):
            (staged / step).unlink()
        else:
            (staged / step[1]).parent.mkdir(exist_ok=True)
            (staged / step[0]).replace(staged / step[1])
        board = Esp32(shutil.copytree(staged, tmp_path / str(number)))
        assert board.boot() == "deep sleep" and "Traceback" not in board.output
        assert all((board.folder / path).exists() for path in before if path.startswith("data/telemetry"))
