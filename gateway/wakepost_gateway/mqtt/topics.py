"""Topic names and topic filters (section 4.7), and the filters of shared subscriptions (4.8.2)."""

import re
from typing import Final

from wakepost_gateway.mqtt.reasons import TOPIC_FILTER_INVALID, TOPIC_NAME_INVALID, ProtocolError

SHARE: Final = "$share/"
_NON_CHARACTERS: Final = "".join(
    [chr(plane * 0x10000 + end) for plane in range(17) for end in (0xFFFE, 0xFFFF)]
)
CONTROL_CHARACTERS: Final = f"\x00-\x1f\x7f-\x9f\ufdd0-\ufdef{_NON_CHARACTERS}"  # For a regular expression.
_DISALLOWED: Final = re.compile(f"[{CONTROL_CHARACTERS}]")


def has_control_character(text: str) -> bool:
    """Whether the text has a control character or a non-character, which section 1.5.4 advises against."""
    return not text.isprintable() and _DISALLOWED.search(text) is not None


def is_too_long(topic: str) -> bool:
    """Whether no packet can carry it (section 1.5.4)."""
    return len(topic.encode()) > 65_535


def has_wildcard(text: str) -> bool:
    return "+" in text or "#" in text


def check_topic(topic: str) -> None:
    if not topic or has_wildcard(topic):  # [MQTT-4.7.3-1], [MQTT-3.3.2-2]
        raise ProtocolError(TOPIC_NAME_INVALID, f"the topic {topic!r} is empty or holds + or #")


def check_filter(topic_filter: str) -> None:
    inner_filter = unshared(topic_filter)
    if inner_filter != topic_filter:
        name = topic_filter.split("/")[1]
        if not name or not inner_filter or has_wildcard(name):  # [MQTT-4.8.2-1], [MQTT-4.8.2-2]
            raise ProtocolError(TOPIC_FILTER_INVALID, f"{topic_filter!r} is not $share/NAME/FILTER")
    if not inner_filter:
        raise ProtocolError(TOPIC_FILTER_INVALID, "a topic filter cannot be empty")
    if "#" in inner_filter[:-1] or any(
        len(level) > 1 and has_wildcard(level) for level in inner_filter.split("/")
    ):
        detail = f"in {topic_filter!r}, + must be a whole level, and # the whole last level"
        raise ProtocolError(TOPIC_FILTER_INVALID, detail)  # [MQTT-4.7.1-1], [MQTT-4.7.1-2]


def unshared(topic_filter: str) -> str:
    """The filter without any `$share/NAME/` before it."""
    if topic_filter.startswith(SHARE):
        return topic_filter[len(SHARE) :].partition("/")[2]
    return topic_filter


def matches(topic_filter: str, topic: str) -> bool:
    """Whether a filter matches a topic. `topic` may also be a filter, and then all its topics must match."""
    if topic.startswith("$") and topic_filter[0] in "+#":  # [MQTT-4.7.2-1]
        return False
    filter_levels, topic_levels = topic_filter.split("/"), topic.split("/")
    for depth, level in enumerate(filter_levels):
        if level == "#":
            return True
        if (
            depth == len(topic_levels)
            or topic_levels[depth] == "#"
            or (level != "+" and level != topic_levels[depth])
        ):
            return False
    return len(filter_levels) == len(topic_levels)


def overlaps(first: str, second: str) -> bool:
    """Whether some topic matches both filters. An empty filter matches nothing."""
    if not first or not second:
        return False
    if first.startswith("$") != second.startswith("$"):  # [MQTT-4.7.2-1]
        return False
    shorter, longer = first.split("/"), second.split("/")
    if len(shorter) > len(longer):
        shorter, longer = longer, shorter
    for depth, level in enumerate(shorter):
        other = longer[depth]
        if level == "#" or other == "#":
            return True
        if level != other and level != "+" and other != "+":
            return False
    return len(shorter) == len(longer) or longer[len(shorter)] == "#"
