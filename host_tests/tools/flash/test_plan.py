"""What goes on a board, seen through `--output` and `--dry-run`."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from host_tests.support.programs.site import WIFI_PASSWORD, contents, run, run_failing
from host_tests.support.programs.terminal import run_at_terminal

DEVICE_FILE = """\
board = "esp32c3"
interval = "10 min"
sample = "1m"
commands = ["water.py"]

[wifi]
ssid = "Bahçe"
password = "from the file"

[[sensors]]
driver = "sht4x"

[[sensors]]
file = "soil.py"
pin = 3
options = { dry = 2.9 }

[thresholds]
moisture = { below = 20, hysteresis = 2 }

[outputs]
pump = 5
"""


@pytest.fixture
def kit(workdir):
    """A folder with a device file, and the user's own driver and command that it names."""
    (folder := workdir / "kit").mkdir()
    (folder / "device.toml").write_text(DEVICE_FILE)
    (folder / "soil.py").write_text('import machine\nUNITS = {"moisture": "%"}\n', encoding="utf-8-sig")
    (folder / "water.py").write_text("async def run(board, request): pass\n")
    return folder


def flash_to_folder(options, folder="board"):
    """Flashes to a folder, checks that no secret was printed, and returns the settings written."""
    output = run("flash", "--output", folder, *shlex.split(options))
    settings = json.loads(Path(folder, "wakepost.json").read_text())
    assert WIFI_PASSWORD not in output and settings.get("secret", "none at all") not in output
    return settings


def test_one_device_file_serves_many_devices(site, kit):
    first, second = (
        flash_to_folder("bed-1 -d kit/device.toml", "a"),
        flash_to_folder("bed-2 -d kit/device.toml", "b"),
    )
    assert run("device", "list") == "bed-1\nbed-2\n" and first["secret"] != second["secret"]
    assert (first["interval_s"], first["sample_s"], first["wifi"]["ssid"]) == (600, 60, "Bahçe")
    assert first["sensors"] == [
        {"driver": "sht4x", "sda": 8, "scl": 9},
        {"driver": "soil", "pin": 3, "dry": 2.9},
    ]
    assert (first["thresholds"], first["commands"]) == (
        {"moisture": {"below": 20, "hysteresis": 2}},
        ["water"],
    )
    assert set(contents(site.folder / "a")) == {
        "main.py",
        "update/bundle",
        "ca.der",
        "wakepost.json",
        "update/wakepost_trial.mpy",
    }


def test_an_update_changes_what_it_names_and_keeps_the_rest(site, kit):
    before = flash_to_folder("bed -d kit/device.toml")
    site.config.write_text(site.config.read_text() + "[types.telemetry]\nqos = 0\n")
    after = flash_to_folder("--interval 1h")
    assert after["types"].pop("telemetry")["qos"] == 0 and before["types"].pop("telemetry")["qos"] == 1
    assert after == before | {"interval_s": 3600}


def test_a_setting_removed_from_the_device_file_is_removed_from_the_board(site, kit):
    before = flash_to_folder("bed -d kit/device.toml")
    (kit / "device.toml").write_text('[[sensors]]\ndriver = "bme280"\n')
    after = flash_to_folder("-d kit/device.toml")
    assert (after["secret"], after["wifi"]) == (before["secret"], before["wifi"])
    assert (after["sensors"], after["thresholds"]) == ([{"driver": "bme280", "sda": 8, "scl": 9}], {})
    assert "outputs" not in after


def test_a_laptop_needs_only_the_provisioning_file(site, monkeypatch, tmp_path):
    run("device", "add", "shed", "-o", tmp_path / "shed.toml")
    monkeypatch.chdir(tmp_path)
    settings = flash_to_folder("--provisioning shed.toml --wifi home --sensor ds18b20:pin=4,name=soil")
    with site.start().login("shed", settings["secret"]) as shed:
        assert (shed.reason, settings["host"], settings["port"]) == (0, "localhost", site.tls_port)
    run("init", "-c", "trial/wakepost.toml")
    assert flash_to_folder("") == flash_to_folder("-c trial/wakepost.toml") == settings
    assert "belongs to the site acme/izmir" in run_failing(
        "flash", "shed", "-c", "trial/wakepost.toml", "--output", "board"
    )
    assert "Run `wakepost device add barn`" in run_failing("flash", "barn", "--wifi", "home", "--dry-run")


def test_a_name_is_reused_only_with_replace_and_a_revoked_secret_is_never_reused(site):
    first = flash_to_folder("shed --wifi home", "a")
    assert "already a device called shed" in run_failing("flash", "shed", "--wifi", "home", "--output", "b")
    assert flash_to_folder("shed", "a") == first
    second = flash_to_folder("shed --wifi home --replace", "b")
    run("device", "remove", "shed")
    assert len({first["secret"], second["secret"], flash_to_folder("shed", "b")["secret"]}) == 3
    assert "This board is shed" in run_failing("flash", "barn", "--output", "b")


def test_a_cellular_board_can_point_straight_at_another_broker(site, monkeypatch):
    monkeypatch.setenv("WAKEPOST_BROKER_PASSWORD", "theirs")
    broker = f"--broker mqtts://broker.example --site farm --broker-user fleet --broker-ca {site.ca}"
    settings = flash_to_folder(f"field --board t-sim7000g --apn iot.example {broker}")
    assert (settings["host"], settings["user"], settings["secret"]) == ("broker.example", "fleet", "theirs")
    assert (
        settings["cellular"].items() >= {"apn": "iot.example", "modem": "sim7000", "tx": 27, "rx": 26}.items()
    )
    assert (settings["battery"]["pin"], settings["led"]) == (35, {"pin": 12, "level": 0}) and settings["ntp"]
    assert "field" not in run("device", "list")
    monkeypatch.delenv("WAKEPOST_BROKER_PASSWORD")
    assert "secret" not in flash_to_folder("--broker mqtt://broker.example --site farm")
    assert "ca.der" not in contents(site.folder / "board")


def test_at_a_terminal_it_asks_for_what_is_missing(site, monkeypatch):
    monkeypatch.delenv("WAKEPOST_WIFI_PASSWORD")
    answers = {
        "Name": "shed",
        "Wi-Fi": "home",
        "Password": "typed secret",
        "Sensors": "dht22:pin=4",
        "Time": "5m",
    }
    assert "typed secret" not in run_at_terminal(["flash", "--output", "board"], answers)
    settings = flash_to_folder("")
    assert (settings["name"], settings["wifi"]["password"], settings["interval_s"]) == (
        "shed",
        "typed secret",
        300,
    )
    assert settings["sensors"] == [{"driver": "dht22", "pin": 4}]


def test_a_dry_run_changes_nothing(site, kit):
    before = contents(site.folder.parent)
    assert "acme/izmir/bed reports every 10m" in run("flash", "bed", "-d", "kit/device.toml", "--dry-run")
    assert contents(site.folder.parent) == before


def test_a_device_file_can_be_checked_with_no_gateway_and_no_name(kit):
    assert "alarm on moisture, below 20" in run("flash", "-d", "kit/device.toml", "--dry-run")


def test_a_board_that_is_pointed_at_loopback_gets_a_warning(site):
    command = ["flash", "shed", "--wifi", "home", "--dry-run"]
    assert "a board cannot reach localhost" in run(*command)
    run("renew", "--host", "pi.local")
    assert "Warning" not in run(*command)


@pytest.mark.parametrize("board", ["esp32", "esp32c3", "esp32c6", "esp32s3"])
def test_the_manuals_sensors_suit_every_generic_board(workdir, board):
    manual = "".join(page.read_text() for page in Path(__file__).parents[3].glob("docs/**/*.md"))
    examples = re.findall(r"`(\w+:(?:pin|sda)=[\w=,]+)`", manual)
    assert examples
    for example in examples:
        run("flash", "--dry-run", "--board", board, "--sensor", example)


def test_a_folder_with_other_files_is_left_alone(site):
    assert "holds other files" in run_failing("flash", "shed", "--wifi", "home", "--output", "certs")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--sensor sht40", "Did you mean sht4x?"),
        ("--sensor dht22:pin=4,name=bahçe", "sensors[1].name: must be up to 32 letters"),
        ("--device kit/empty.toml", "sets nothing"),
        ("--sensor ds18b20", "ds18b20 needs pin"),
        ("--sensor sht4x:pin=4", "does not apply to sht4x, which takes sda, scl, address"),
        ("--sensor dht22:pin=6", "dht22 cannot have GPIO 6"),
        ("--sensor dht22:pin=35", "dht22 cannot have GPIO 35"),
        ("--sensor adc:pin=4", "the analog inputs are 32, 33"),
        ("--sensor sht4x --sensor digital:pin=21", "GPIO 21 is given to both sda and digital"),
        ("--sensor sht4x --sensor bme280", "two values would be called temperature"),
        ("--board esp32c3 --sensor pulse:pin=1 --sensor digital:pin=2,wake=true", "only one input"),
        ("--sensor sht4x --threshold temprature:above=30", "no such field; there are humidity, temperature"),
        ("--sensor sht4x --threshold temperature:for=10m", "for needs 'above' or 'below'"),
        ("--sensor sht4x --threshold temperature:above=30,for=soon", "is not a duration"),
        ("--sensor sht4x --threshold temperature:scale=0", "scale: cannot be 0"),
        ("--sensor sht4x --threshold temperature:above=30,5", "Write it like"),
        ("--sensor sht4x --threshold temperature>30", "Write it like"),
        ("--sensor ds18b20:4", "Write it like"),
        ("--sensor sht4x,bme280", "repeat the option"),
        ("-c typo.toml", "typo.toml. Change to the gateway's folder"),
        ("--sensor kit/water.py", "lacks UNITS"),
        ("--command kit/broken.py", "is not valid MicroPython"),
        ("--interval 1m --sample 5m", "sample is longer than interval"),
        ("--interval 500ms", "must be whole seconds"),
        ("--apn iot.example", "Keep one"),
        ("--broker mqtts://broker.example --site farm", "needs ca"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_board_is_touched(site, kit, options, message):
    (kit / "empty.toml").touch()
    (kit / "broken.py").write_text("def (")
    assert message in run_failing("flash", "shed", "--wifi", "home", "--dry-run", *options.split())


def test_the_gateway_needs_none_of_the_flashing_tools(site):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['esptool', 'mpremote', 'mpy_cross', 'serial']));"
        "from wakepost_tools.__main__ import main; main()"
    )

    def run_without_tools(command):
        return subprocess.run(
            [sys.executable, "-c", script, *command.split()], capture_output=True, text=True
        )

    assert (
        run_without_tools("gateway --check").returncode
        == run_without_tools("device add shed").returncode
        == 0
    )
    assert "wakepost[flash]" in run_without_tools("flash").stderr


def test_a_new_limit_replaces_a_fields_alarm_and_keeps_its_calibration(site):
    def flashed(*options):
        run("flash", *options, "--output", "board")
        return json.loads((site.folder / "board/wakepost.json").read_text())["thresholds"]["temperature"]

    rule = 'thresholds.temperature = { above = 30, for = "10m", change = 0.5, scale = 1.02 }'
    (site.folder / "device.toml").write_text(f'{rule}\n[[sensors]]\ndriver = "sht4x"')
    kept = {"change": 0.5, "scale": 1.02, "offset": -0.4}
    options = ["shed", "--wifi", "home", "--device", "device.toml", "--threshold", "temperature:offset=-0.4"]
    assert flashed(*options) == kept | {"above": 30, "for": 600}
    assert flashed("--threshold", "temperature:for=90") == kept | {"above": 30, "for": 90}
    assert flashed("--threshold", "temperature:below=2") == kept | {"below": 2}
