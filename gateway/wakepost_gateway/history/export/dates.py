"""Reads dates as people type them, and refuses those that could mean two things."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from dateutil import parser, tz
from dateutil.relativedelta import relativedelta

from wakepost_gateway.config.units import parse_duration
from wakepost_gateway.errors import UserError

MAX_TEXT_LENGTH = 100
MIN_YEAR, MAX_YEAR = 1970, 2200
ADVICE = 'Write it like 2027-01-31, "2027-01-31 14:30", "31 Jan 2027", 2027-01, yesterday or "7d ago".'

_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}
_NAMED_MONTH = re.compile(
    r"(\d+(st|nd|rd|th)? )?[a-z]{3,}( \d\d?(st|nd|rd|th)?)?( \d+:[\d:]+)?"
)  # With no year.
_UNITS = ("year", "month", "day", "hour")


def parse_zone(name: str | None) -> tzinfo | None:
    """None stands for this machine's time zone, as it does in `datetime`."""
    if not name:
        return None
    if name.upper() in ("UTC", "Z", "GMT"):
        return UTC
    if offset := re.fullmatch(r"(?:UTC|GMT)?([+-])(1[0-4]|0?\d)(?::?([0-5]\d))?", name, re.ASCII):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0)))
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise UserError(f"{name!r} is not a time zone. Write it like Europe/Berlin, UTC or +03:00.") from None


def parse_range(first: str | None, last: str | None, zone: tzinfo | None, now: float) -> tuple[float, float]:
    """The Unix times from the start of `first` to just past `last`, so a last day or month is included whole."""
    start = 0.0 if first is None else _period(first, zone, now)[0]
    end = float("inf") if last is None else _period(last, zone, now)[1]
    if start >= end:
        raise UserError(f"The range is empty, since {first!r} is later than {last!r}.")
    return start, end


def _period(typed: str, zone: tzinfo | None, now: float) -> tuple[float, float]:
    """The start and the end of the year, month, day or moment that a text names."""
    text = " ".join(typed.split()).lower()
    try:
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError("it is too long")
        if (moment := _moment(text, now)) is not None:
            return moment, moment + 0.001
        start, end = _calendar_period(text, datetime.fromtimestamp(now, zone).replace(tzinfo=None))
        if not MIN_YEAR <= start.year <= MAX_YEAR:
            raise ValueError(f"its year, {start.year}, is not from {MIN_YEAR} to {MAX_YEAR}")
        if end is not None:
            return _unix(start, zone), _unix(end, zone)
        if start.tzinfo is None and _unix(start, zone) != _unix(start.replace(fold=1), zone):
            raise ValueError(
                "the clocks change then, so it happens twice or never. Add its offset, such as +01:00"
            )
        return _unix(start, zone), _unix(start, zone) + 0.001
    except (ValueError, ArithmeticError) as error:
        cause = (
            str(error).removesuffix(f": {text.upper()}").replace("Unknown string format", "it is not a date")
        )
        raise UserError(f"Cannot use the date {typed[:MAX_TEXT_LENGTH]!r}: {cause}. {ADVICE}") from None


def _moment(text: str, now: float) -> float | None:
    """For "now", a Unix time, or a length of time before now."""
    if text == "now":
        return now
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return float(text)
    if months := re.fullmatch(r"(?:-|last )?(\d{1,3}) ?(?:mo|months?)(?: ago)?", text):
        return (datetime.fromtimestamp(now, UTC) - relativedelta(months=int(months[1]))).timestamp()
    try:
        duration = re.sub(r"^(?:now ?- ?|-|last )| ago$", "", text)
        return now - parse_duration(duration) if duration[-1:].isalpha() else None
    except ValueError:
        return None


def _calendar_period(text: str, now: datetime) -> tuple[datetime, datetime | None]:
    """The end is None if the text gives a time of day."""
    word, _, rest = text.partition(" ")
    if word in _DAYS_AGO:
        text = f"{(now - timedelta(_DAYS_AGO[word])).date()} {rest}"
    elif re.fullmatch(r"\d{1,2}:\d\d(:\d\d)?( ?[ap]m)?|\d{1,2} ?[ap]m", text):
        text = f"{now.date()} {text}"
    elif not re.search(r"\d{4}", text) and not _NAMED_MONTH.fullmatch(text):
        raise ValueError("it needs a year of four digits" if re.search(r"\d", text) else "it is not a date")
    text = re.sub(
        r"(?:utc|gmt) ?(?=[+-])", "", text
    ).upper()  # dateutil would reverse the sign, as POSIX does.
    start = _parse(text, datetime(now.year, 1, 1))
    if numbers := re.match(r"(?:[A-Z]{3,},? )?(\d\d?)([-/. ]) ?(\d\d?)\2 ?\d{4}", text):
        day_first = _parse(text, datetime(now.year, 1, 1), day_first=True)
        if day_first != start and numbers[2] != ".":  # Wherever dots are written, the day comes first.
            raise ValueError(f"it could be {day_first:%d %B} or {start:%d %B}")
        start = day_first
    other = _parse(text, datetime(2000, 3, 2, 1), day_first=numbers is not None)
    given = [unit for unit in _UNITS if getattr(start, unit) == getattr(other, unit)]
    if "hour" in given and "day" in given:
        return start, None
    if given not in (["year"], ["month"], ["year", "month"], ["month", "day"], ["year", "month", "day"]):
        raise ValueError("it does not say which day")
    if "year" not in given and start > now:
        start -= relativedelta(years=1)
    lengths = {"year": relativedelta(years=1), "month": relativedelta(months=1), "day": relativedelta(days=1)}
    return start, start + lengths[given[-1]]


def _parse(text: str, default: datetime, day_first: bool = False) -> datetime:
    return parser.parse(text, default=default, dayfirst=day_first, tzinfos=_named_zone)


def _named_zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is None and name:
        raise ValueError(f"{name} may stand for several time zones. Give an offset, such as +01:00")
    return None if offset_s is None else tz.tzoffset(None, offset_s)


def _unix(moment: datetime, zone: tzinfo | None) -> float:
    return moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
