"""The limit on the total size of all sessions' wills, which are held in memory."""

from typing import Final

from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Will
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.runtime.memory import MemoryBudget

MAX_WILL_BYTES: Final = 64_000_000
SMALL_WILL_BYTES: Final = 1000  # A will up to this size is always accepted. A device's will is far smaller.
WILL_OVERHEAD_BYTES: Final = 250  # Roughly what a will costs in memory, beyond its own size.


class WillQuota:
    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory

    def check_room(self, will: Will) -> None:
        memory, size = self._memory, will.message.size
        if size > SMALL_WILL_BYTES and (
            memory.wills + size > MAX_WILL_BYTES or memory.stored + size > memory.payload_limit
        ):
            detail = f"there is memory only for wills of up to {SMALL_WILL_BYTES} bytes"
            raise ProtocolError(reasons.QUOTA_EXCEEDED, detail)

    def replace(self, old: Will | None, new: Will | None) -> None:
        """Accounts for a change to one session's will."""
        self._memory.wills += _size(new) - _size(old)


def _size(will: Will | None) -> int:
    return 0 if will is None else will.message.size + WILL_OVERHEAD_BYTES
