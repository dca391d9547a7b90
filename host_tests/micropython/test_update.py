"""Updates over the air: the real builder, gateway core, `main.py` and compiled firmware, on a stand-in ESP32."""

import json
import shutil
from copy import deepcopy
from itertools import pairwise
from pathlib import Path
from random import Random

import pytest

from host_tests.support.board.esp32 import PARTS, RESET
from host_tests.support.board.micropython import micropython
from host_tests.support.board.updating import NAME, NO_OPTIONS, Updating, write_driver
from host_tests.support.board.workbench import change_settings
from host_tests.support.gateway.rig import accounts_of
from host_tests.support.programs.site import WIFI_PASSWORD, contents, run
from wakepost_gateway.errors import UserError
from wakepost_tools.flash import flashing
from wakepost_tools.flash.plan import bundle, update
from wakepost_tools.flash.plan.compiler import compile_firmware
from wakepost_tools.flash.plan.package import Description

CONFIRMED = ("confirmed", "")


@pytest.fixture
def site(workdir):
    with Updating() as made:
        yield made


def flash_another_release(site, monkeypatch):
    """Every file of its firmware differs from this release's. MicroPython ignores what follows the bytecode."""
    files = {path: code + b"." for path, code in compile_firmware().items()}
    with monkeypatch.context() as patch:
        patch.setattr(flashing, "compile_firmware", lambda: files)
        site.flash()


def settings(site):
    return json.loads((site.folder / "wakepost.json").read_text())


def assert_no_seq_is_skipped(site):
    seqs = sorted(each["seq"] for kind in ("telemetry", "count") for each in site.received(kind))
    assert all(later == earlier + 1 for earlier, later in pairwise(seqs))


def test_a_board_that_runs_micropythons_spiram_build_can_be_updated(site):
    site.flash()
    board = Description.parse(site.updates.description(NAME))
    board.platform["machine"] = "Generic ESP32 module with SPIRAM with ESP32"
    builder = update.UpdateBuilder(NO_OPTIONS | {"interval": "1h"})
    assert builder.build(board.encode(), [NAME]).summary == "interval_s"


def test_a_changed_driver_costs_under_3_kb_and_one_wake_and_changes_nothing_else(site):
    site.flash("--sensor", "sht4x", "--interval", "5m")
    before, old_build = settings(site), site.received("state")[-1]["build"]
    site.offer(built := site.build(sensors=[write_driver(2)]))
    site.bytes = 0
    site.wake()
    assert site.bytes < 3000
    assert site.updates.queued(NAME)[0].phase == "trial"
    site.wake()
    assert site.updates.last(NAME).phase == "confirmed"
    assert site.latest() == {"moisture": 2, "temperature": 25.0, "humidity": 87.23}
    assert site.received("state")[-1]["build"] == built.build != old_build
    assert (built.summary, settings(site)) == ("soil.py", before)
    assert site.build(sensors=["soil.py"]) is None
    site.bytes = 0
    site.wake()
    assert site.bytes < 400
    assert_no_seq_is_skipped(site)


def test_a_whole_firmware_is_under_40_kb_resumes_and_equals_what_flash_writes(site, monkeypatch):
    flash_another_release(site, monkeypatch)
    site.offer(built := site.build())
    assert 20_000 < len(built.package) < 36_500
    site.bytes, site.breaks_at = 0, 20_000
    site.wake()
    site.bytes, site.breaks_at = 0, 2**40
    site.rig.crash()
    site.board.power_on()
    assert site.finish() == CONFIRMED
    assert site.bytes < len(built.package) - 10_000
    updated = (site.folder / bundle.FILE).read_bytes()
    run("flash", "--output", "board")
    assert (site.folder / bundle.FILE).read_bytes() == updated


@pytest.mark.parametrize(
    ("driver", "cause"),
    [
        ({"top": "import absent"}, "soil does not load: ImportError: no module named 'absent'"),
        ({"body": "1 / 0"}, "soil fails: ZeroDivisionError: divide by zero"),
        ({"body": "raise SystemExit('bye')"}, "SystemExit: bye"),
        ({"body": "while True: await board.sleep_ms(1000)"}, "it hung or was reset 3 times"),
    ],
)
def test_a_broken_driver_is_rolled_back_with_the_cause(site, driver, cause):
    site.flash()
    build = site.received("state")[-1]["build"]
    assert site.update(sensors=[write_driver(2, **driver)]) == ("rolled back", cause)
    state = site.received("state")[-1]
    assert (state["build"], state["errors"]) == (build, {"update": f"rolled back: {cause}"})
    assert site.latest() == {"moisture": 1}
    assert site.update(sensors=[write_driver(3)]) == CONFIRMED
    assert "errors" not in site.received("state")[-1]


def test_firmware_that_does_not_import_is_rolled_back(site, monkeypatch):
    site.flash()
    monkeypatch.setattr(
        update, "compile_firmware", lambda: dict.fromkeys(compile_firmware(), b"not bytecode")
    )
    monkeypatch.setattr(update, "bytecode_version", lambda files: 6)
    assert site.update() == ("rolled back", "ValueError: incompatible .mpy file")
    assert_no_seq_is_skipped(site)


def test_a_gateway_that_is_off_does_not_condemn_an_update_or_cost_a_reading(site):
    site.flash()
    site.offer(site.build(sensors=[write_driver(2)]))
    site.wake()
    site.is_on = False
    for _ in range(6):
        site.wake()
    assert (site.folder / bundle.FILE).exists()
    site.is_on = True
    assert site.finish() == CONFIRMED
    assert [each["moisture"] for each in site.received("telemetry")].count(2) == 4
    assert_no_seq_is_skipped(site)


def test_a_wrong_address_is_rolled_back_and_a_right_one_kept(site):
    site.flash(hosts={"pi.example": "127.0.0.1"})
    assert site.update(host="typo.example") == (
        "rolled back",
        "it did not reach the gateway: OSError: cannot find typo.example",
    )
    assert site.update(host="pi.example") == CONFIRMED
    assert settings(site)["host"] == "pi.example"


def test_a_new_password_is_staged_beside_the_old_and_reaches_nobody_else(site, monkeypatch):
    site.flash()
    system = site.rig.subscriber("$SYS/update", qos=0)
    for password in ("mistyped 1", "mistyped 2", "mistyped 3", "mistyped 4", "battery staple"):
        monkeypatch.setenv("WAKEPOST_WIFI_PASSWORD", password)
        assert site.update(wifi="home") == CONFIRMED
    site.set_router("battery staple")
    count = len(site.received("telemetry"))
    site.wake()
    assert len(site.received("telemetry")) == count + 1
    assert site.update(wifi_lease="1h") == CONFIRMED
    assert (settings(site)["wifi"]["password"], settings(site)["wifi"]["lease_s"]) == ("battery staple", 3600)
    seen = repr(
        [
            [each.message.payload for each in site.listener.inbox],
            site.rig.events,
            site.updates.description(NAME),
        ]
    )
    assert not system.inbox
    assert not any(secret in seen for secret in ("staple", WIFI_PASSWORD, settings(site)["secret"]))
    run("flash", "--output", "board")


@pytest.mark.parametrize("ssid", ["home", "barn"])
def test_state_says_that_a_board_is_still_on_its_old_network_or_password(site, monkeypatch, ssid):
    site.flash()
    monkeypatch.setenv("WAKEPOST_WIFI_PASSWORD", "battery staple")
    errors = {"Wi-Fi": f"still on its old network or password, and not the new one for {ssid}"}
    for options in ({"wifi": ssid}, {"wifi_lease": "1h"}):
        assert site.update(**options) == CONFIRMED
        assert site.received("state")[-1]["errors"] == errors
    site.board.world["access_points"] = [[ssid, "battery staple", "0a0b0c0d0e0f", -60]]
    site.wake()
    assert "errors" not in site.received("state")[-1]


def test_a_fallback_that_the_user_chose_is_no_error(site):
    fallback = '[[wifi.fallbacks]]\nssid = "barn"\npassword = "battery staple"\n'
    Path("device.toml").write_text('[wifi]\nssid = "home"\n' + fallback)
    site.flash("--device", "device.toml")
    site.board.world["access_points"] = [["barn", "battery staple", "0a0b0c0d0e0f", -60]]
    assert site.update(wifi_lease="1h") == CONFIRMED
    assert "errors" not in site.received("state")[-1]


def test_no_client_can_offer_or_fetch_an_update(site):
    site.flash()
    site.offer(site.build(sensors=[write_driver(2)]))
    site.rig.accounts.users |= accounts_of(admin=(["#", "$SYS/#"], ["#", "$SYS/#"])).users
    site.rig.set_accounts(site.rig.accounts)
    for client in (site.rig.log_in("admin"), site.rig.connect("anonymous")):
        assert client.publish("$SYS/update", b"T", qos=1).reason == 0x87
        client.publish("$SYS/update", b'{"revision":1}', qos=0)
        assert not client.inbox
    assert site.updates.queued(NAME)[0].phase == "waiting"


def test_a_gateway_restored_from_a_backup_cannot_replay_an_old_update(site):
    site.flash()
    site.offer(site.build(sensors=[write_driver(2)]))
    site.rig.wait(1)
    backup = dict(site.rig.database.scan(""))
    assert site.finish() == site.update(sensors=[write_driver(3)]) == CONFIRMED
    site.rig.replace_database(backup)
    site.rig.crash()
    assert site.finish() == ("failed", "the board has had a later update")
    assert site.build(sensors=["soil.py"]) is None


def test_updates_queue_up_and_the_last_can_be_reverted(site):
    site.flash()
    site.offer(site.build(interval="5m", sensors=["digital:pin=4,name=door"]))
    serial = site.offer(site.build(sensors=[write_driver(2)], thresholds=["moisture:offset=0.5"]))
    assert site.finish() == CONFIRMED
    assert site.latest() == {"moisture": 2.5, "door": 0}
    site.updates.revert(NAME, serial)
    assert site.finish() == CONFIRMED
    assert (site.latest(), settings(site)["interval_s"]) == ({"moisture": 1, "door": 0}, 300)
    with pytest.raises(UserError, match="only the last"):
        site.updates.revert(NAME, serial)


def test_the_gateway_knows_an_updated_board_as_the_board_would_describe_itself(site):
    site.flash("--sensor", "adc:pin=34,scale=0.0001234567")
    assert site.update(sensors=["sht4x"], wifi="home", thresholds=["voltage:above=1.5"]) == CONFIRMED
    expected = site.updates.description(NAME)
    site.updates.forget(NAME)
    site.board.power_on()
    for _ in range(3):
        site.wake()
    assert site.updates.description(NAME) == expected


def test_a_connected_device_takes_an_update_too(site):
    site.flash()
    site.offer(site.build(mode="connected", interval="1m"))
    assert site.finish() == CONFIRMED
    assert site.update(mode="sleep", sensors=[write_driver(2)]) == CONFIRMED
    assert site.latest() == {"moisture": 2}


def test_an_update_waits_on_a_low_battery(site):
    Path("device.toml").write_text("[battery]\npin = 35\ndivider = 2\n")
    site.flash("--device", "device.toml")
    site.offer(site.build(sensors=[write_driver(2)]))
    site.wake(microvolts={"35": 1_650_000})
    assert site.updates.queued(NAME)[0].phase == "low battery"
    assert site.finish() == CONFIRMED


def test_an_update_is_checked_before_it_is_sent_and_again_on_the_board(site):
    site.flash()
    with pytest.raises(UserError, match="not valid MicroPython"):
        site.build(sensors=[write_driver("(")])
    with pytest.raises(UserError, match="cannot have GPIO 6"):
        site.build(sensors=["ds18b20:pin=6"])
    site.offer(site.build(sensors=[write_driver(2, top=f"NOISE = {Random(0).randbytes(4000)!r}")]))
    site.bytes, site.breaks_at = 0, 3000
    site.wake()
    site.breaks_at = 2**40
    assert (site.folder / "update/download").stat().st_size
    (site.folder / "update/download").write_bytes(b"damage")
    assert site.finish() == ("failed", "the download is damaged")


def test_usb_flash_replaces_an_update_that_is_on_trial(site):
    site.flash()
    site.offer(site.build(sensors=[write_driver(2)], interval="1m"))
    site.wake()
    run("flash", "--output", "board")
    left = {path for path in contents(site.folder) if path.startswith("update/")}
    assert left == {bundle.FILE, "update/wakepost_trial.mpy"}
    site.wake()
    assert site.received("telemetry")[-1]["moisture"] == 1


def run_on_unix(site):
    """From here on the folder boots on the unix port, with a heap of `site.heap_kb`."""

    def boot():
        arguments = ["-X", f"heapsize={site.heap_kb}K", "-m", "wakepost_node.hw.unix", "board"]
        site.board.output = micropython(*arguments, site.board.world["sleep_ms"])
        site.board.world["sleep_ms"] = json.loads(site.board.output.splitlines()[-1])[1]

    site.board.boot, site.heap_kb = boot, 1024


def test_a_folder_on_unix_takes_an_update_and_rolls_one_back(site):
    site.flash()
    run_on_unix(site)
    assert site.update(sensors=[write_driver(2)], interval="1m") == CONFIRMED
    assert site.update(sensors=[write_driver(3, top="1 / 0")])[0] == "rolled back"
    assert (site.latest(), settings(site)["interval_s"]) == ({"moisture": 2}, 60)
    change_settings(site.folder, interval_s=120)
    site.wake()
    assert site.received("state")[-1]["interval_s"] == 120


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        ("wpo_status", "the board ran out of memory again and again"),
        ("wpo_offer", "the board ran out of memory again and again"),
        ("wpo_install", "MemoryError"),
        ("wpo_bundle", "MemoryError"),
    ],
)
def test_an_update_that_cannot_get_memory_ends_with_that_cause(site, module, cause):
    site.flash()
    site.offer(site.build(sensors=[write_driver(2)]))
    code = bundle.unpack((site.folder / bundle.FILE).read_bytes())
    (site.folder / bundle.FILE).write_bytes(bundle.pack(code | {f"{module}.py": b"raise MemoryError"}))
    assert site.finish() == ("failed", cause)
    count = len(site.received("telemetry"))
    for _ in range(3):
        site.wake()
    assert "MemoryError" not in site.board.output
    assert len(site.received("telemetry")) > count and site.latest() == {"moisture": 1}


def test_a_board_that_is_short_of_heap_still_loads_code_after_it_has_moved_its_bundle_aside(site):
    site.flash()
    main = site.folder / "main.py"
    assert "gc.mem_free()" in main.read_text()
    main.write_text(main.read_text().replace("gc.mem_free()", "0"))
    site.offer(site.build(sensors=[write_driver(2)]))
    site.wake()
    assert "Error" not in site.board.output and site.board.world["sleep_ms"] <= 1000
    assert site.finish() == CONFIRMED


def flash_on_littlefs(site, kilobytes=512):
    (chip := Path("chip").absolute()).write_bytes(b"\xff" * 1024 * kilobytes)
    site.flash("--sensor", "pulse:pin=4,name=water", littlefs=str(chip))
    return chip


@pytest.mark.parametrize(
    ("count", "max_reads"), [(15, 1000), pytest.param(150, 1300, marks=pytest.mark.soak)]
)
def test_updates_do_not_make_a_routine_wake_read_ever_more(site, count, max_reads):
    """The reads rise and fall with littlefs's log of a folder's changes, which it compacts now and then."""
    flash_on_littlefs(site)
    for number in range(count):
        broken = number % 5 == 3
        driver = [write_driver(number + 2, top="1 / 0" * broken)] if number % 5 > 2 else []
        phase, _ = site.update(sensors=driver, interval=f"{number + 20}m")
        assert phase == ("rolled back" if broken else "confirmed")
        site.is_on = number % 7 != 6
        site.wake()
        site.is_on = True
        site.wake()
        if number % 7 == 6:
            site.wake()
        assert site.board.world["reads"] < max_reads, number


def test_a_board_that_is_stopped_over_usb_shows_its_updated_settings_in_wakepost_json(site):
    chip = flash_on_littlefs(site)
    assert site.update(interval="1m") == CONFIRMED
    assert site.wake(interrupt_at_ms=9, reset_cause=RESET) == "repl"
    script = (
        "import vfs, sys; sys.modules['world'] = type('', (), {'state': {}}); import fake_flash; "
        f"print(vfs.VfsLfs2(fake_flash.Chip({str(chip)!r})).open('wakepost.json', 'r').read())"
    )
    assert json.loads(micropython("-c", script, path=PARTS))["interval_s"] == 60


def test_full_flash_fails_an_update_and_the_board_goes_on(site, monkeypatch):
    monkeypatch.setattr(update, "_BUNDLES_IN_FLASH", 1)
    flash_on_littlefs(site, 140)
    assert site.update(sensors=[write_driver(2)]) == ("failed", "the board's flash has no room for it")
    site.wake()
    assert site.latest() == {"moisture": 1}


@pytest.mark.parametrize("broken", [False, True], ids=["update", "rollback"])
@pytest.mark.parametrize(
    "writes",
    [slice(7, None, 131), *[pytest.param(slice(part, None, 4), marks=pytest.mark.soak) for part in range(4)]],
)
def test_a_power_cut_at_any_flash_write_leaves_a_board_that_reports(site, broken, writes):
    chip = flash_on_littlefs(site)
    site.wake(edges=[0, 1, 0, 1])
    site.wake()
    total = site.received("count")[-1]["water"]
    site.offer(site.build(sensors=[write_driver(2, top="1 / 0" * broken)], interval="1m"))
    site.rig.wait(1)
    world, records = deepcopy(site.board.world) | {"writes": 0}, dict(site.rig.database.scan(""))
    shutil.copy(chip, "before")

    def start(cut_at_write):
        shutil.copy("before", chip)
        site.board.world = deepcopy(world) | {"cut_at_write": cut_at_write}
        site.rig.replace_database(records)
        site.rig.crash()
        site.listener = site.rig.subscriber("#", qos=0)

    start(None)
    outcome = site.finish()
    assert outcome[0] == ("rolled back" if broken else "confirmed")
    for write in range(1, site.board.world["writes"] + 1)[writes]:
        start(write)
        while site.wake() != "power cut":
            if not site.updates.queued(NAME):  # littlefs made fewer writes this time.
                site.board.world["cut_at_write"] = None
                break
        site.board.power_on()
        count = len(site.received("telemetry"))
        assert site.finish() == outcome, write
        while len(site.received("telemetry")) == count:
            assert site.wake() == "deep sleep"
        assert site.latest() == {"moisture": 1 if broken else 2}, write
        assert site.received("state")[-1]["interval_s"] == (900 if broken else 60), write
        assert all(each["water"] == total for each in site.received("count")), write
        readings = {json.dumps(each) for each in site.received("telemetry")}
        assert len({json.loads(each)["seq"] for each in readings}) == len(readings), write
