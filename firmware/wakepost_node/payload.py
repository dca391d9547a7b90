"""Compact JSON that is the same, byte for byte, on every host.

The output of `json.dumps` is not: key order, escapes and the digits of a float all differ between CPython and
MicroPython, and an ESP32 would print 21.3 as 21.299999.
"""

# as `decimals`: the fewest that read back as the same float, which is how a setting was written
AS_TYPED = -1


def number(value: float, decimals: int | None) -> str:
    """Formats a float. With no `decimals`, it gives single precision's six digits, and at least one decimal."""
    if not -1e15 < value < 1e15:
        raise ValueError("a value is not a finite number")
    if decimals == AS_TYPED:
        for places in range(1, 13):
            text = number(value, places)
            if float(text) == value:
                break
        return text
    # The whole part is split off first, so that scaling the fraction loses no precision.
    whole = int(abs(value))
    if decimals is None:
        decimals = max(6 - len(str(whole or "")), 1)
    scale: int = 10**decimals
    fraction = int((abs(value) - whole) * scale + 0.5)
    whole += fraction // scale
    sign = "-" if value < 0 and (whole or fraction) else ""
    if not decimals:
        return sign + str(whole)
    return "%s%d.%s" % (sign, whole, str(scale + fraction % scale)[1:].rstrip("0") or "0")


def encode(value: object, decimals: int | None = None) -> str:
    if isinstance(value, float):
        return number(value, decimals)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, str):
        # nothing to escape, as in nearly all text
        if len(repr(value)) == len(value) + 2 and '"' not in value:
            return '"%s"' % value
        return '"%s"' % "".join([_escape(character) for character in value])
    if isinstance(value, dict):
        return "{%s}" % members({str(key): encode(value[key], decimals) for key in value})
    if isinstance(value, (list, tuple)):
        return "[%s]" % ",".join([encode(item, decimals) for item in value])
    if value is None:
        return "null"
    raise ValueError("JSON cannot hold a " + type(value).__name__)


def members(values: dict[str, str]) -> str:
    """The text between the braces of a JSON object, given values that are JSON already."""
    return ",".join([encode(name) + ":" + values[name] for name in sorted(values)])


def _escape(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    code = ord(character)
    return "\\u%04x" % code if code < 0x20 or 0xD800 <= code <= 0xDFFF else character


def describe(error: BaseException) -> str:
    """An error as one short line, for a message or the serial port."""
    text = str(error)
    if type(error) is not ValueError:
        text = type(error).__name__ + (": " + text if text else "")
    return text[:120]
