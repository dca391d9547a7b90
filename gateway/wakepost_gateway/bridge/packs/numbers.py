"""Finds the numbers in a payload, and turns each into an integer and a form, from which it can be written again.

A number's form is one byte that says how it was written. Bits 0 to 2 are its count of decimals, bits 3 to 6 the width
to which leading zeros pad it, and bit 7 marks a zero with a minus sign.
"""

import re
from typing import Final

# Up to 13 digits and 5 decimals, which fit in 63 bits. A start of `-?[0-9]` would be twice as slow to search for.
NUMBER: Final = re.compile(rb"([-0-9](?:(?<!-)|[0-9])[0-9]{0,12}(?:\.[0-9]{1,5}|))")
DECIMALS_MASK: Final = 7
MINUS_ZERO: Final = 128
POWERS_OF_TEN: Final[list[int]] = [10**power for power in range(DECIMALS_MASK + 1)]


def split_numbers(payload: bytes) -> tuple[tuple[bytes, ...], list[bytes]]:
    """The text before, between and after the numbers, and the numbers."""
    pieces: list[bytes] = NUMBER.split(payload)
    return tuple(pieces[::2]), pieces[1::2]


def template_of(texts: list[bytes]) -> bytes:
    """The format string that puts numbers between the texts."""
    return b"%b".join([text.replace(b"%", b"%%") if b"%" in text else text for text in texts])


def parse_number(text: bytes) -> tuple[int, int]:
    """A number's digits as an integer, and its form."""
    digits = width = decimals = 0
    is_negative = text[0] == ord("-")
    for at in range(int(is_negative), len(text)):
        if text[at] == ord("."):
            decimals = len(text) - at - 1
        else:
            digits = 10 * digits + text[at] - ord("0")
            width += not decimals
    is_padded = width > 1 and text[int(is_negative)] == ord("0")
    form = decimals + (8 * width if is_padded else 0) + (MINUS_ZERO if is_negative and not digits else 0)
    return -digits if is_negative else digits, form


def parse_numbers(texts: list[bytes]) -> tuple[list[int], list[int], int]:
    """Returns the values, their forms and their scale. The values are the numbers times 10 to that power."""
    values, forms = [], []
    for text in texts:
        digits, form = parse_number(text)
        values.append(digits)
        forms.append(form)
    scale = scale_of(forms)
    if scale:
        values = [rescale(values[row], forms[row], scale) for row in range(len(values))]
    return values, forms, scale


def scale_of(forms: list[int]) -> int:
    """The most decimals that any of them has."""
    scale = 0
    for form in forms:
        scale = max(scale, form & DECIMALS_MASK)
    return scale


def rescale(digits: int, form: int, scale: int) -> int:
    """A number times 10 to the power of `scale`, which is at least its count of decimals."""
    return digits * POWERS_OF_TEN[scale - (form & DECIMALS_MASK)]


def format_numbers(values: list[int], forms: list[int], scale: int) -> list[bytes]:
    """Reverses `parse_numbers`."""
    if scale_of(forms) > scale:
        raise ValueError("a number has more decimals than its column")
    return [_format_number(values[row], forms[row], scale) for row in range(len(values))]


def _format_number(value: int, form: int, scale: int) -> bytes:
    if not scale and not form:
        return b"%d" % value
    decimals, width = form & DECIMALS_MASK, form >> 3 & 15
    digits = b"%d" % (abs(value) // POWERS_OF_TEN[scale - decimals])
    if (zeros := max(width, 1) + decimals - len(digits)) > 0:
        digits = b"0" * zeros + digits
    if decimals:
        digits = b"%b.%b" % (digits[:-decimals], digits[-decimals:])
    return b"-" + digits if value < 0 or form & MINUS_ZERO else digits
