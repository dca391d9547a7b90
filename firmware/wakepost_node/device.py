"""Builds the parts of the firmware that every wake uses."""

from wakepost_node import const
from wakepost_node.reporting.backoff import Backoff
from wakepost_node.sensing.sampler import Sampler
from wakepost_node.sensing.schedule import Schedule
from wakepost_node.storage.store import Store

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board


class Device:
    """The parts, for the length of one wake. Only `cycle` and `recovery`, which coordinate them, see them all."""

    def __init__(self, board: "Board") -> None:
        self.board = board
        self.store = store = Store(board)
        self.schedule = schedule = Schedule(store.rtc, store.flash_state)
        self.sampler = Sampler(board, store, schedule)
        self.backoff = Backoff(board, store, schedule)
