"""Parses and formats durations and sizes, such as "15m" and "64 MB", and formats counts."""

import re
from fractions import Fraction

MAX_DURATION_S = 2**32 - 1  # The longest interval that MQTT can encode: 136 years.
MAX_SIZE = 2**60

_MILLISECONDS = {
    spelling: milliseconds
    for milliseconds, spellings in [
        (1, "ms msec millisecond milliseconds"),
        (1000, "s sec secs second seconds"),
        (60_000, "m min mins minute minutes"),
        (3_600_000, "h hr hrs hour hours"),
        (86_400_000, "d day days"),
        (7 * 86_400_000, "w week weeks"),
        (365 * 86_400_000, "y year years"),
    ]
    for spelling in spellings.split()
}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in [("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024)]
}
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20}"


class Duration(float):
    """Seconds. In a file: "15m", "1h30m", "2 days", or a number of seconds."""


class Size(int):
    """Bytes. In a file: "64 MB" (powers of 1,000), "64 MiB" (of 1,024), or a number of bytes."""


def parse_duration(value: object) -> Duration:
    """Raises ValueError with a message for a person."""
    text = _as_text(value)
    if re.fullmatch(_NUMBER, text):
        text += "s"
    term = rf"({_NUMBER})\s*([a-z]+)\s*"
    terms = re.findall(term, text) if re.fullmatch(f"(?:{term})+", text) else []
    if not terms or any(unit not in _MILLISECONDS for _, unit in terms):
        raise ValueError(f'{value!r} is not a duration. Write it like "30s", "15m", "1h30m", "1.5h" or "7d"')
    seconds = sum(Fraction(number) * _MILLISECONDS[unit] for number, unit in terms) / 1000
    if seconds > MAX_DURATION_S:
        raise ValueError(f"{value!r} is too long. The longest duration is 136 years")
    return Duration(seconds)


def parse_size(value: object) -> Size:
    """Raises ValueError with a message for a person."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", _as_text(value))
    if not match or match[2] not in _BYTES:
        raise ValueError(f'{value!r} is not a size. Write it like "500 kB", "64 MB", "1.5 GB" or "2 GiB"')
    size = Fraction(match[1]) * _BYTES[match[2]]
    if _BYTES[match[2]] == 1 and (size.denominator != 1 or (isinstance(value, str) and "." in value)):
        raise ValueError(f'{value!r} is not a whole number of bytes. Give its unit, as in "1.5 MB"')
    if size > MAX_SIZE:
        raise ValueError(f"{value!r} is too large. The largest size is {format_size(MAX_SIZE)}")
    return Size(size)


def format_duration(seconds: float) -> str:
    """5400 becomes "1h30m". It is exact to the millisecond, so round first for a shorter text."""
    left_ms = round(abs(seconds) * 1000)
    text = ""
    for unit in "dhm":
        count, left_ms = divmod(left_ms, _MILLISECONDS[unit])
        text += f"{count}{unit}" if count else ""
    if left_ms or not text:
        text += f"{left_ms / 1000:g}s"
    return f"-{text}" if seconds < 0 else text


def format_size(size: float) -> str:
    """Rounds to three digits: 1536000 becomes "1.54 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if abs(size) < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB" if size < 999.5 else f"{size:.0f} TB"


def _as_text(value: object) -> str:
    """The value as lower-case text. Anything but a string or a number gives text that the parsers reject."""
    return f"{value:f}" if isinstance(value, float) else str(value).strip().lower()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
