"""The limit on the total size of all sessions' wills, which are held in memory."""

from typing import Final

from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Will
from wakepost_gateway.mqtt.reasons import ProtocolError

MAX_WILL_BYTES: Final = 64_000_000
SMALL_WILL_BYTES: Final = 1000  # A will up to this size is always accepted. A device's will is far smaller.


class WillQuota:
    def __init__(self) -> None:
        self._used_bytes = 0

    def check_room(self, will: Will) -> None:
        size = will.message.size
        if size > SMALL_WILL_BYTES and self._used_bytes + size > MAX_WILL_BYTES:
            detail = f"there is room only for wills of up to {SMALL_WILL_BYTES} bytes"
            raise ProtocolError(reasons.QUOTA_EXCEEDED, detail)

    def replace(self, old: Will | None, new: Will | None) -> None:
        """Accounts for a change to one session's will."""
        self._used_bytes += _size(new) - _size(old)


def _size(will: Will | None) -> int:
    return 0 if will is None else will.message.size
