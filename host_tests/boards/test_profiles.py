"""The built-in board profiles, and the checks on a user's own."""

from pathlib import Path

import pytest
from esptool.targets import CHIP_DEFS

import wakepost_boards
from wakepost_boards import load_profile, profile_names
from wakepost_gateway.errors import UserError

ESP32 = (Path(wakepost_boards.__file__).parent / "esp32.toml").read_text()


@pytest.mark.parametrize("name", ["esp32", "esp32c3", "esp32c6", "esp32s3", "t-sim7000g"])
def test_a_profile_agrees_with_esptool_and_with_itself(name):
    profile = load_profile(name)
    assert name in profile_names()
    assert profile.image.offset == CHIP_DEFS[profile.chip].BOOTLOADER_FLASH_OFFSET
    assert f"/ESP32_GENERIC_{profile.chip[5:].upper()}".rstrip("_") + "-" in profile.image.url
    currents = profile.currents
    assert currents.sleep_ua / 1000 < currents.awake_ma < currents.radio_ma < currents.transmit_ma


def test_the_pins_that_a_board_uses_itself_are_not_offered_to_sensors():
    board = load_profile("T-SIM7000G")
    own = {board.modem.tx, board.modem.rx, board.modem.power_pin, board.battery.pin, board.led.pin}
    assert not own & set(board.pins.usable)


def test_a_misspelt_board_name_gets_a_suggestion():
    assert load_profile("ESP32-C3").chip == "esp32c3"
    with pytest.raises(UserError, match="Did you mean t-sim7000g"):
        load_profile("sim7000")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("offset = 0x1000", "offset = 0", "line 7: image.offset: must be 0x1000"),
        ("sda = 21", "sda = 6", "pins.sda: names GPIO 6, which is not among the usable pins"),
        ("sleep_ua = 5", "sleep_ua = -5", "currents.sleep_ua: must be more than 0"),
    ],
)
def test_a_users_own_profile_is_checked(tmp_path, old, new, message):
    (tmp_path / "mine.toml").write_text(ESP32.replace(old, new))
    with pytest.raises(UserError) as raised:
        load_profile("mine.toml", tmp_path)
    assert message in str(raised.value)
