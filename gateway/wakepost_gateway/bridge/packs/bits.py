"""Writes integers in as few bits as their spread allows, with Exp-Golomb codes. Bits are strings of "0" and "1"."""

from statistics import median_low

MAX_BITS = 80  # No difference between two of a pack's numbers needs more.


def unsigned(number: int, order: int = 0) -> str:
    """The number plus 2 ** `order` in binary, after one zero for each digit beyond the first `order` + 1."""
    digits = f"{number + (1 << order):b}"
    return "0" * (len(digits) - order - 1) + digits


def series(numbers: list[int]) -> str:
    """The median, and then each number's distance from it, in the order of code that is shortest."""
    middle = median_low(numbers)
    distances = [_zigzag(number - middle) for number in numbers]
    if not any(distances):
        return unsigned(_zigzag(middle)) + unsigned(0)
    typical = median_low(distances).bit_length()
    codes = [
        unsigned(order + 1) + "".join([unsigned(distance, order) for distance in distances])
        for order in range(max(0, typical - 1), typical + 2)
    ]
    return unsigned(_zigzag(middle)) + min(codes, key=len)


def to_bytes(bits: str) -> bytes:
    padding = -len(bits) % 8
    return (int(bits, 2) << padding).to_bytes((len(bits) + padding) // 8)


class BitReader:
    """Reads what the functions above wrote. It raises `ValueError` on anything else."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._bits = f"{int.from_bytes(data):0{8 * len(data)}b}"
        self._at = 0

    def unsigned(self) -> int:
        return self._codes(1, 0)[0]

    def series(self, count: int) -> list[int]:
        middle, order = self._codes(2, 0)
        middle = middle >> 1 ^ -(middle & 1)
        if not order:
            return [middle] * count
        return [middle + (each >> 1 ^ -(each & 1)) for each in self._codes(count, order - 1)]

    def rest(self) -> bytes:
        """The bytes after the last one that has been read from."""
        return self._data[(self._at + 7) // 8 :]

    def _codes(self, count: int, order: int) -> list[int]:
        if order > MAX_BITS:
            raise ValueError("a number is too large")
        bits, at, offset, numbers = self._bits, self._at, 1 << order, []
        for _ in range(count):
            first_one = bits.index("1", at, at + MAX_BITS)
            at = 2 * first_one - at + order + 1
            numbers.append(int(bits[first_one:at], 2) - offset)
        if at > len(bits):
            raise ValueError("it is cut short")
        self._at = at
        return numbers


def _zigzag(number: int) -> int:
    """0, -1, 1, -2... become 0, 1, 2, 3..."""
    return 2 * number if number >= 0 else -2 * number - 1
