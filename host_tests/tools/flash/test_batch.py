"""`wakepost flash NAME... --erase`, with real esptool and mpremote."""

import json
from contextlib import closing

from host_tests.support.board.bootloader import micropython_image
from host_tests.support.board.serial_board import SerialBoard
from host_tests.support.programs.site import run_failing
from wakepost_tools.flash import flashing


def test_a_board_that_is_left_plugged_in_is_not_erased_again(site, monkeypatch):
    (site.folder / "image.bin").write_bytes(micropython_image("esp32"))
    with closing(SerialBoard(site.folder / "1")) as one, closing(SerialBoard(site.folder / "2")) as two:
        plugged_in, flash = iter([one, one, two]), flashing.flash

        def flash_the_next(request, options):
            options.port = flashing.Port(next(plugged_in).port)
            flash(request, options)

        monkeypatch.setattr(flashing, "flash", flash_the_next)
        options = ["--wifi", "home", "--erase", "--image", "image.bin"]
        shown = run_failing("flash", "a", "b", "c", *options, stdin="\n\n\ns\n")
    assert "This board is a, which has just been flashed" in shown
    assert one.erasures == two.erasures == 1
    names = [json.loads((board.folder / "wakepost.json").read_text())["name"] for board in (one, two)]
    assert names == ["a", "b"]
