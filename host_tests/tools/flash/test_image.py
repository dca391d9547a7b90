"""Downloading and checking the MicroPython image."""

import hashlib

import pytest
from esptool.bin_image import LoadFirmwareImage

from host_tests.support.board.bootloader import micropython_image, program_image
from wakepost_boards import load_profile
from wakepost_gateway.errors import UserError
from wakepost_tools.flash.board.image import cached_image, check_image, fetch_image

IMAGE = micropython_image("esp32")


@pytest.fixture
def profile(workdir, image_url):
    profile = load_profile("esp32")
    profile.image.url, profile.image.sha256 = image_url, hashlib.sha256(IMAGE).hexdigest()
    return profile


def test_the_image_is_downloaded_once_and_again_if_the_copy_goes_bad(profile, tmp_path):
    (tmp_path / "image.bin").write_bytes(IMAGE)
    fetch_image(profile).write_bytes(IMAGE[:-1])
    assert fetch_image(profile).read_bytes() == IMAGE
    (tmp_path / "image.bin").unlink()
    assert fetch_image(profile).read_bytes() == IMAGE


def test_a_failed_or_wrong_download_is_not_kept(profile, tmp_path):
    with pytest.raises(UserError, match=r"Cannot download .*--image FILE"):
        fetch_image(profile)
    (tmp_path / "image.bin").write_bytes(IMAGE + b"\0")
    with pytest.raises(UserError, match="does not have the SHA-256"):
        fetch_image(profile)
    assert not cached_image(profile).exists()


@pytest.mark.parametrize("length", range(0, 32, 4))
def test_esptool_finds_the_digest_where_the_test_images_have_it(length):
    parsed = LoadFirmwareImage("esp32c3", program_image("esp32c3", b"x" * (100 + length)))
    assert parsed.stored_digest == parsed.calc_digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (micropython_image("esp32c3"), "is for esp32c3, but the board has esp32"),
        (IMAGE[:-5000], "damaged or cut short"),
        (IMAGE[:-5000] + b"?" + IMAGE[-4999:], "damaged or cut short"),
        (program_image("esp32", bytes(100_000)), "is not a whole image"),
        (b"<html>Not found</html>" * 9, "is not a whole image"),
    ],
    ids=["another chip", "cut short", "one byte", "application alone", "web page"],
)
def test_the_users_own_image_is_checked_by_its_header_and_digest(tmp_path, content, message):
    (path := tmp_path / "image.bin").write_bytes(IMAGE)
    check_image(path, load_profile("esp32"))
    path.write_bytes(content)
    with pytest.raises(UserError, match=message):
        check_image(path, load_profile("esp32"))
