"""Raises and clears alarms, by thresholds with hysteresis and a delay.

As floats, 32.1 - 1 is above 31.1 in one precision and not in another. So values are compared as they are written.
"""

from binascii import crc32

from wakepost_node import const
from wakepost_node.payload import AS_TYPED, encode

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.storage.store import Store

_JITTER_MS = const(500)  # samples are not evenly spaced to the millisecond


def check_thresholds(store: "Store", values: dict[str, str], now_ms: int) -> bool:
    """Adds an `alarm` message for each field whose level has changed. Returns whether there was one."""
    levels = store.flash_state.alarms
    changed = False
    for field in sorted(values):
        rule = store.flash_state.config["thresholds"].get(field, {})
        previous = levels.get(field, "ok")
        level = _level(rule, from_text(values[field]), previous) if rule else "ok"
        if rule.get("for") and _must_wait(store, field, level, rule["for"], now_ms) and level != previous:
            level = "ok"
        if level == previous:
            continue
        alarm = {"field": encode(field), "level": encode(level), "value": values[field]}
        if level != "ok":
            alarm["limit"] = encode(rule["above" if level == "high" else "below"], AS_TYPED)
        # Store the message before the level, so that a power cut may repeat an alarm but cannot lose one.
        store.add(store.alarms, alarm)
        if level == "ok":
            del levels[field]
        else:
            levels[field] = level
        store.state_changed()
        changed = True
    return changed


def from_text(text: str) -> int:
    """A JSON number with no exponent, as a whole count of its twelfth decimal place."""
    whole, _, fraction = text.partition(".")
    return int(whole + (fraction + "0" * 12)[:12])


def from_setting(value: int | float) -> int:
    return from_text(encode(value, AS_TYPED))


def short_name(field: str) -> str:
    """A key for RTC memory, which has no room for twelve long names."""
    return "%x" % crc32(field.encode())


def _level(rule: "dict[str, Any]", value: int, previous: str) -> str:
    """An alarm stays raised until the value is back inside its threshold by the hysteresis."""
    # How far the value is past each limit.
    over = value - from_setting(rule["above"]) if "above" in rule else None
    under = from_setting(rule["below"]) - value if "below" in rule else None
    if over is not None and over > 0:
        return "high"
    if under is not None and under > 0:
        return "low"
    past = over if previous == "high" else under
    return previous if past is not None and past > -from_setting(rule.get("hysteresis", 0)) else "ok"


def _must_wait(store: "Store", field: str, level: str, delay_s: int, now_ms: int) -> bool:
    """Whether the samples have been at this level for less than the delay."""
    timers, key = store.rtc.extra.setdefault("timers", {}), short_name(field)
    since_ms, timed_level = timers.get(key, (now_ms, level))
    if timed_level != level or since_ms > now_ms:
        since_ms = now_ms
    timers[key] = [since_ms, level]
    return bool(now_ms - since_ms + _JITTER_MS < delay_s * 1000)
