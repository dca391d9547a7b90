"""Keeps the published `seq` from repeating for a device's name. A routine wake does not load this.

A board numbers its messages with a counter, which an erased or new board starts again and a restored one repeats.
After a power cut, the board cannot tell whether any of that has happened. So it publishes the counter plus an
offset, and chooses a new offset after each power cut and each `flash`. It does so at its next CONNACK, when it
has the time if anyone can give it.

`FlashState.seq_offsets` holds `[after, offset]` pairs, oldest first. An offset applies to the messages that the
counter numbered above `after`, and is None until it is chosen. Waiting messages keep the offset that they may
already have been sent with, so a consumer still recognises a duplicate.
"""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.board import Board
    from wakepost_node.storage.store import Store

_YEAR_2026_MS = 1767225600000
_COUNTER_RANGE = 1 << 32
_MAX_OFFSETS = const(32)  # more than the messages of one backlog that may be in flight


def renew(store: "Store") -> None:
    """Makes the messages from now on wait for a new offset. The caller saves the flash state."""
    offsets = store.flash_state.seq_offsets
    if offsets[-1][1] is not None:
        offsets.append([store.rtc.seq, None])


def choose(board: "Board", store: "Store") -> None:
    """Chooses the offset that is missing, and saves it before any message is sent with it."""
    offsets = store.flash_state.seq_offsets
    after = offsets[-1][0]
    # Firmware 0.1.0 publishes the counter alone, so stay above every value that it can have.
    used = max(after + (offsets[-2][1] if len(offsets) > 1 else 0), _COUNTER_RANGE)
    # A board makes far fewer than 1,000 messages a second, so no earlier board has counted up to the present time.
    # The random part separates two boards that are told the same second.
    start = board.time_ms() - _YEAR_2026_MS + board.random(1000)
    if start <= used:  # the clock is no help, so take a step that a copy of this board would not take
        start = used + board.random(_COUNTER_RANGE)
    oldest = min([min(backlog.segments() or [after]) for backlog in store.backlogs])
    kept = [offsets[index - 1] for index in range(1, len(offsets)) if offsets[index][0] >= oldest]
    if len(kept) >= _MAX_OFFSETS:  # the oldest messages still wait, so the newest have not been sent
        after = kept.pop()[0]
    board.note("offset", (after, start - after))
    store.flash_state.seq_offsets = kept + [[after, start - after]]
    store.flash_state.save()
