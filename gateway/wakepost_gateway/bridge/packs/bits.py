"""Writes integers in as few bits as their spread allows, with Exp-Golomb codes.

The code of order k for a number is the number plus 2 ** k in binary, after one zero for each digit beyond k + 1.
"""

from typing import Final

MAX_BITS: Final = 80  # No difference between two of a pack's numbers needs more.


def to_zigzag(number: int) -> int:
    """0, -1, 1, -2... become 0, 1, 2, 3..."""
    return 2 * number if number >= 0 else -2 * number - 1


def from_zigzag(number: int) -> int:
    return -(number >> 1) - 1 if number & 1 else number >> 1


class Series:
    """Numbers as their median, and each one's distance from it in the order of code that is shortest."""

    def __init__(self, numbers: list[int]) -> None:
        middle = _median(numbers)
        self.middle = to_zigzag(middle)
        self.distances = [to_zigzag(number - middle) for number in numbers]
        self.order = -1  # All the numbers are equal, so no distances are written.
        size = _code_bits(0, 0)
        if any(distance for distance in self.distances):
            typical = _median(self.distances).bit_length()
            for order in range(max(0, typical - 1), typical + 2):
                bits = _code_bits(order + 1, 0) + sum(_code_bits(each, order) for each in self.distances)
                if self.order < 0 or bits < size:
                    self.order, size = order, bits
        self.bits = _code_bits(self.middle, 0) + size


class BitWriter:
    def __init__(self) -> None:
        self._bytes: list[int] = []
        self._pending = 0  # The bits that do not yet fill a byte...
        self._pending_bits = 0  # ...and how many they are.

    def unsigned(self, number: int, order: int = 0) -> None:
        bits = _code_bits(number, order)
        self._pending = self._pending << bits | number + (1 << order)
        self._pending_bits += bits
        while self._pending_bits >= 8:
            self._pending_bits -= 8
            self._bytes.append(self._pending >> self._pending_bits & 255)
        self._pending &= (1 << self._pending_bits) - 1

    def series(self, series: Series) -> None:
        self.unsigned(series.middle)
        self.unsigned(series.order + 1)
        if series.order >= 0:
            for distance in series.distances:
                self.unsigned(distance, series.order)

    def to_bytes(self) -> bytes:
        """Zeros fill the last byte."""
        return bytes(
            [*self._bytes, self._pending << 8 - self._pending_bits] if self._pending_bits else self._bytes
        )


class BitReader:
    """Reads what a `BitWriter` wrote. It raises `ValueError` on anything else."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0  # The next byte.
        self._pending = 0  # The bits of the bytes before it that have not been read...
        self._pending_bits = 0  # ...and how many they are.

    def unsigned(self, order: int = 0) -> int:
        while not self._pending and self._pending_bits < MAX_BITS:
            self._fill()
        zeros = self._pending_bits - self._pending.bit_length()
        if zeros >= MAX_BITS or order > MAX_BITS:
            raise ValueError("a number is too large")
        bits = 2 * zeros + order + 1
        while self._pending_bits < bits:
            self._fill()
        self._pending_bits -= bits
        code = self._pending >> self._pending_bits
        self._pending &= (1 << self._pending_bits) - 1
        return code - (1 << order)

    def series(self, count: int) -> list[int]:
        middle, order = from_zigzag(self.unsigned()), self.unsigned() - 1
        if order < 0:
            return [middle] * count
        return [middle + from_zigzag(self.unsigned(order)) for _ in range(count)]

    def rest(self) -> bytes:
        """The bytes after the last one that has been read from."""
        return self._data[self._at :]

    def _fill(self) -> None:
        if self._at == len(self._data):
            raise ValueError("it is cut short")
        self._pending = self._pending << 8 | self._data[self._at]
        self._pending_bits += 8
        self._at += 1


def _code_bits(number: int, order: int) -> int:
    return 2 * (number + (1 << order)).bit_length() - order - 1


def _median(numbers: list[int]) -> int:
    """The lower one, of an even count."""
    return sorted(numbers)[(len(numbers) - 1) // 2]
