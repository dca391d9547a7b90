"""What survives deep sleep in RTC memory. Losing it costs time and bytes, and the readings in `tail`."""

import struct
from binascii import crc32

from wakepost_node.storage.files import seal, unseal

# What the device still has to tell or ask the broker.
ONLINE = 1
STATE = 2
COMMANDS = 4
CONFIG = 8
EVERYTHING = 15

TAIL_SIZE = 1700  # what is left of 2,048 bytes

_NUMBERS = (
    "awake sensor suspect hung failures rejected owed unsure battery_mv seq reserved_seq synced_seq agreed_s wake_ms "
    "sample_at report_at retry_at state_at safe_until synced_at ntp_at hung_until"
)
_LAYOUT = ">BBBHBBBBHIIIII8q" + "HBBIH" + "3I3I2I2B" + "BB"
_LAYOUT_CRC = crc32((_NUMBERS + _LAYOUT).encode())  # so that other firmware's memory reads as lost


class Memory:
    """Times, the names that end in `_at` or `_until`, are milliseconds by the board's clock."""

    awake: int  # set during a wake, so that the next one can tell that it never ended
    sensor: int  # which sensor is being read, from 1
    suspect: int  # which one was, when the last wake ended in a reset
    hung: int  # a bit for each sensor that is left alone until `hung_until`
    hung_until: int
    failures: int  # in a row
    rejected: int  # whether the broker refused our credentials
    owed: int
    unsure: int  # whether a CONNECT may have gone out whose CONNACK never came
    battery_mv: int  # as last reported
    seq: int  # the last one used
    reserved_seq: int  # the last one that flash knows may have been used
    synced_seq: int  # `seq` when the clock was last set, or started
    agreed_s: int  # the interval that the broker's will delay allows for
    wake_ms: int
    sample_at: int
    report_at: int
    retry_at: int  # if set, it takes the place of `report_at`
    state_at: int
    safe_until: int  # the will cannot fire before this
    synced_at: int
    ntp_at: int

    def __init__(self, sealed: bytes) -> None:
        data = unseal(sealed, _LAYOUT_CRC)
        self.lost = not data
        size = struct.calcsize(_LAYOUT)
        values = struct.unpack_from(_LAYOUT, data or bytes(size))
        self._names = _NUMBERS.split()
        for name, value in zip(self._names, values):
            setattr(self, name, value)
        lists = list(values[len(self._names) :])
        self.limits: list[int] = lists[:5]  # the client's, from the last CONNACK
        self.stored: list[int] = lists[5:8]  # by backlog: how many records wait in flash
        self.released: list[int] = lists[8:11]  # by backlog: the last `seq` acknowledged
        self.pulses: list[int] = lists[11:13]  # by watched pin: pulses not yet in a total
        self.levels: list[int] = lists[13:15]
        hint_end = size + lists[15]
        error_end = hint_end + lists[16]
        self.hint = data[size:hint_end]
        self.error = data[hint_end:error_end]
        self.tail = data[error_end:]  # the newest telemetry, as backlog records

    def sealed(self) -> bytes:
        values = [getattr(self, name) for name in self._names]
        values += self.limits + self.stored + self.released + self.pulses + self.levels
        values += (len(self.hint), len(self.error))
        return seal(struct.pack(_LAYOUT, *values) + self.hint + self.error + self.tail, _LAYOUT_CRC)

    def shift(self, step_ms: int) -> None:
        """Keeps every appointment when the clock is set."""
        for name in self._names[-8:]:
            if at := getattr(self, name):
                setattr(self, name, at + step_ms)
