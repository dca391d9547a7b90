"""Finding the board's serial port, and explaining why one cannot be opened."""

import errno
import os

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
