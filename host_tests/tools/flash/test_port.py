"""Finding the board's serial port, and explaining why one cannot be opened."""

import errno
import os
from types import SimpleNamespace

import pytest
import serial
from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from wakepost_gateway.errors import UserError
from wakepost_tools.flash.board import port
from wakepost_tools.flash.board.port import BoardState, Port


@pytest.fixture
def plug(monkeypatch):
    plugged = []
    monkeypatch.setattr(list_ports, "comports", lambda: plugged)
    monkeypatch.setattr(port, "SETTLE_S", 0.1)

    def plug(device, vendor):
        plugged.append(ListPortInfo(device, skip_link_detection=True))
        plugged[-1].vid = vendor

    return plug


@pytest.fixture
def terminal():
    ours, theirs = os.openpty()
    yield os.ttyname(theirs)
    os.close(ours)
    os.close(theirs)


def test_the_one_board_is_found_among_other_ports(plug):
    plug("COM1", None)
    with pytest.raises(UserError, match="No board is plugged in"):
        _ = Port(None).name
    plug("COM7", 0x303A)
    assert Port(None).name == "COM7"


def test_two_boards_are_listed_for_the_user_to_choose(plug):
    plug("COM7", 0x303A)
    plug("COM8", 0x10C4)
    with pytest.raises(UserError, match=r"(?s)More than one board.*--port COM7.*--port COM8"):
        Port(None).probe(1)


def test_a_port_that_is_absent_while_the_board_sleeps_is_awaited(tmp_path):
    absent = Port(str(tmp_path / "ttyACM0"))
    assert absent.probe(0.1) is BoardState.SILENT
    with pytest.raises(UserError, match="There is no port"):
        _ = absent.name


def test_a_busy_port_is_named(plug, terminal):
    with (
        serial.Serial(terminal, exclusive=True),
        pytest.raises(UserError, match="is in use"),
    ):
        Port(terminal).probe(0.01)


def test_missing_permission_is_explained(plug, terminal, monkeypatch):
    def refuse(*_):  # Root, as in CI, may open anything.
        raise PermissionError(errno.EACCES, "Permission denied")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="usermod -aG dialout"):
        patch.setattr(os, "open", refuse)
        Port(terminal).probe(0.01)


class Cp210xOnWindows(serial.SerialBase):
    """Opening it sets RTS before DTR. The board is reset whenever RTS is set and DTR is not."""

    dtr_line = rts_line = was_reset = False

    def open(self):
        self.is_open = True
        self._update_rts_state()
        self._update_dtr_state()

    def close(self):
        self.dtr = False
        self.rts = False

    def _update_dtr_state(self):
        self.dtr_line = self.dtr
        self.was_reset |= self.rts_line and not self.dtr_line

    def _update_rts_state(self):
        self.rts_line = self.rts
        self.was_reset |= self.rts_line and not self.dtr_line

    def write(self, data):
        return len(data)

    def read(self, size):
        return b">>> "


def test_opening_a_cp210x_port_on_windows_does_not_reset_the_board(plug, monkeypatch):
    plug("COM8", 0x10C4)
    line = Cp210xOnWindows()
    monkeypatch.setattr(port, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(serial, "serial_for_url", lambda *_, do_not_open, **options: line)
    assert Port("com8").probe(20) is BoardState.PROMPT and not line.was_reset
