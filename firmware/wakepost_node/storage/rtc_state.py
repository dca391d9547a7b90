"""The state that survives deep sleep in RTC memory. Losing it costs time, traffic and the readings in `tail`."""

import json
import struct

from wakepost_node import const
from wakepost_node.storage.files import add_checksum, strip_checksum

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Bits of `pending`: what the device has yet to publish, or subscribe to.
PENDING_ONLINE = 1
PENDING_STATE = 2
PENDING_COMMANDS = 4
PENDING_CONFIG = 8
PENDING_ALL = 15

# The stored order: the numbers and lists as `save` packs them, and then `link_hint`, `last_error` and `tail`.
# If `extra` is not empty, it follows as JSON between two zero bytes. No record in `tail` ends in one.
_NUMBERS = ">BBBHBBBBHIIIII8q"
_LISTS = ">HBBIH3I3I2I2BBB"
_LISTS_AT = const(95)  # the size of `_NUMBERS`
_HINT_AT = const(141)  # the size of both
# The CRC's starting value. Change it with the layout, so that another layout's memory reads as lost.
_LAYOUT_ID = const(0xBD28DB47)
_MAX_DATA_BYTES = const(2043)  # what the checksum leaves of RTC memory


class RtcState:
    """Any part may read a field. Only the module named above it, and the methods here, may change it.

    Names that end in `_at` or `_until` are times, in milliseconds by the board's clock.
    """

    # storage.rtc_state
    awake: int  # set during a wake, so that the next one can tell if it ended in a reset
    pending: int
    # Small values that only some devices need, each under a key of its own. Unlike a new field, a new key leaves
    # the memory readable by other versions of the firmware.
    extra: "dict[str, Any]"

    # storage.store
    seq: int  # the last one used
    reserved_seq: int  # the highest that may be used before flash records a new reservation
    last_error: bytes

    # storage.backlog
    in_flash: list[int]  # for each backlog, how many records wait in flash
    released: list[int]  # for each backlog, the last `seq` that was acknowledged or dropped
    tail: bytes  # the newest telemetry, as backlog records

    # sensing.schedule
    sample_at: int
    report_at: int

    # sensing.sensors
    reading_sensor: int  # the one being read, counted from 1, or 0
    suspect_sensor: int  # the one that was being read when the last wake ended in a reset
    hung_sensors: int  # a bit for each sensor that is skipped until `hung_until`
    hung_until: int

    # sensing.inputs
    pulses: list[int]  # for each watched pin, the pulses not yet added to a total
    levels: list[int]  # for each watched pin, its level when last polled

    # reporting.backoff
    failures: int  # in a row
    rejected: int  # whether the broker refused the device's credentials
    retry_at: int  # if set, the next connection is at this time and not at `report_at`

    # reporting.clock
    synced_at: int  # when the clock was last set
    synced_seq: int  # `seq` at that time, or at power-on

    # reporting.ntp
    ntp_at: int  # NTP is not queried before this

    # reporting.online
    link_hint: bytes  # see `board.Link.hint`
    wake_ms: int  # how long the radio was on, the last time

    # reporting.report
    connack_missed: int  # whether a CONNECT may have been sent whose CONNACK never came
    will_interval_s: int  # the report interval that the broker's will delay allows for
    online_until: int  # the broker cannot publish the will before this
    state_at: int  # when the daily `state` message is due
    limits: list[int]  # `Client.limits`, from the last CONNACK

    # reporting.announcements
    battery_mv: int  # as in the last `state` message

    def __init__(self, stored: bytes, write_memory: "Callable[[bytes], None]") -> None:
        self._write = write_memory
        data = strip_checksum(stored, _LAYOUT_ID)
        self.lost = not data  # empty after a power cut, damaged, or of another layout
        stored = data or bytes(_HINT_AT)
        (
            self.awake, self.reading_sensor, self.suspect_sensor, self.hung_sensors, self.failures, self.rejected,
            self.pending, self.connack_missed, self.battery_mv, self.seq, self.reserved_seq, self.synced_seq,
            self.will_interval_s, self.wake_ms, self.sample_at, self.report_at, self.retry_at, self.state_at,
            self.online_until, self.synced_at, self.ntp_at, self.hung_until,
        ) = struct.unpack_from(_NUMBERS, stored)  # fmt: skip
        rest: list[int] = list(struct.unpack_from(_LISTS, stored, _LISTS_AT))
        self.limits, self.in_flash, self.released = rest[:5], rest[5:8], rest[8:11]
        self.pulses, self.levels = rest[11:13], rest[13:15]
        hint_end = _HINT_AT + rest[15]
        error_end = hint_end + rest[16]
        self.link_hint = data[_HINT_AT:hint_end]
        self.last_error = data[hint_end:error_end]
        tail_end, self.extra = len(data), {}
        if data[error_end:][-1:] == b"\0":
            tail_end = data.rfind(b"\0", 0, tail_end - 1)
            self.extra = json.loads(data[tail_end + 1 : -1].decode())
        self.tail = data[error_end:tail_end]

    def save(self) -> None:
        data: bytes = struct.pack(
            _NUMBERS,
            self.awake, self.reading_sensor, self.suspect_sensor, self.hung_sensors, self.failures, self.rejected,
            self.pending, self.connack_missed, self.battery_mv, self.seq, self.reserved_seq, self.synced_seq,
            self.will_interval_s, self.wake_ms, self.sample_at, self.report_at, self.retry_at, self.state_at,
            self.online_until, self.synced_at, self.ntp_at, self.hung_until,
        )  # fmt: skip
        data += struct.pack(
            _LISTS, *self.limits, *self.in_flash, *self.released, *self.pulses, *self.levels,
            len(self.link_hint), len(self.last_error),
        )  # fmt: skip
        data += self.link_hint + self.last_error + self.tail
        if self.extra:
            extra = json.dumps(self.extra, separators=(",", ":")).encode()
            if len(data) + len(extra) + 2 <= _MAX_DATA_BYTES:
                data += b"\0" + extra + b"\0"
        self._write(add_checksum(data, _LAYOUT_ID))

    def begin_wake(self) -> None:
        self.awake = True
        self.save()

    def end_wake(self) -> None:
        self.awake = self.reading_sensor = 0
        self.save()

    def mark_pending(self, bits: int) -> None:
        self.pending |= bits

    def clear_pending(self, bits: int) -> None:
        self.pending &= ~bits

    def distrust_session(self) -> None:
        """After a reset the device cannot know what it last sent, or whether the broker still has its session."""
        self.pending = PENDING_ALL
        self.connack_missed = True
        self.extra.pop("idle", None)  # see `reporting.session`

    def forget_clock(self) -> None:
        """The clock has restarted, so its next correction must not apply to readings from before the power cut."""
        self.synced_seq = self.seq

    def forget_link_hint(self) -> None:
        self.link_hint = b""

    def forget_broker_limits(self) -> None:
        self.limits = [0] * 5

    def shift_times(self, step_ms: int) -> None:
        """When the clock is stepped, moves every time that is set by the same amount."""
        for name in (
            "sample_at", "report_at", "retry_at", "state_at", "online_until", "synced_at", "ntp_at", "hung_until"
        ):  # fmt: skip
            if at := getattr(self, name):
                setattr(self, name, at + step_ms)
        for timer in self.extra.get("timers", {}).values():  # each is a list that starts with a time
            timer[0] += step_ms
