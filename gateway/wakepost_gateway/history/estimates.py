"""Dates the rows of a period in which the gateway's clock was never set, because a reboot came first.

Nobody measured how long the machine was then off. But a device that kept its power kept sampling, so a dated reading
with the next `seq`, or the one before, is one sampling interval away from the period's own.
"""

from collections.abc import Iterator
from itertools import islice
from statistics import median

from wakepost_gateway.history.archive import DAY_S, END_OF_TIME, Archive
from wakepost_gateway.history.blocks import decode_block
from wakepost_gateway.history.readings import MIN_UNIQUE_SEQ
from wakepost_gateway.history.records import DEVICE_CLOCK, ESTIMATED, GATEWAY_CLOCK

MAX_MEASUREMENTS = 9


def best_correction(archive: Archive, time_source: int, max_seconds: int) -> int:
    """The seconds to add to a period's rows. `max_seconds` is right if the machine was never off since."""
    measured = (
        seconds for name in archive.devices() for seconds in _measure(archive, name, time_source, max_seconds)
    )
    return min(max_seconds, round(median(list(islice(measured, MAX_MEASUREMENTS)) or [max_seconds])))


def _measure(archive: Archive, name: str, time_source: int, max_seconds: int) -> Iterator[float]:
    if (start := archive.device(name).estimated_from.get(time_source)) is None:
        return
    samples = (
        (seq, time, block.sample_s)
        for block in archive.blocks(name, "readings", start, END_OF_TIME)
        if time_source in block.time_sources and block.sample_s
        for time, source, seq, _ in decode_block(block).rows()
        if source == time_source and seq is not None and seq >= MIN_UNIQUE_SEQ
    )
    if (first := next(samples, None)) is None:
        return
    (first_seq, first_time, first_step_s), (last_seq, last_time, last_step_s) = (
        first,
        max(samples, default=first),
    )
    # By `seq`, when the readings on either side of the period were taken, on the period's own clock.
    neighbours = {first_seq - 1: first_time - first_step_s, last_seq + 1: last_time + last_step_s}
    earliest = min(neighbours.values()) + min(0, max_seconds) - DAY_S
    latest = max(neighbours.values()) + max(0, max_seconds) + DAY_S
    for _, columns in archive.columns(name, "readings", earliest, latest):
        for time, source, seq in zip(columns.times, columns.time_sources, columns.seqs, strict=True):
            if seq is not None and seq in neighbours and source in (DEVICE_CLOCK, GATEWAY_CLOCK, ESTIMATED):
                yield time - neighbours[seq]
