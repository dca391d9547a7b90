"""The layout of a .mpy file, as MicroPython's `py/persistentcode.c` and `py/bc.h` define it.

An update carries each kind of field in a stream of its own, and each name once, which compresses a seventh better
than the files do. `wakepost update` walks a file to split it, and the board walks it again to put it together.
The walk need not be right for the bytes to survive, as long as both sides make the same one.
"""

from wakepost_node import const

# The streams. The first three hold the names that a file lists: each distinct one, and the two bytes of its number.
NAMES = const(0)
NAME_HIGH = const(1)
NAME_LOW = const(2)
TEXT = const(3)  # constants, and whole files of other kinds
_SIZES = const(4)
_SIGNATURES = const(5)
_PARAMETERS = const(6)
_OPCODES = const(7)
_OPERANDS = const(8)  # this and the next two: an index into the file's names, a number, and a jump
_GLOBALS = const(11)  # the index of a name that is global or imported
STREAM_COUNT = const(12)

NEW_NAME = const(255)  # in `NAME_HIGH`: the next of `NAMES`, which takes the next number

_STRING = const(5)  # this and the next two are kinds of constant
_BYTES = const(6)
_TUPLE = const(10)


class MpyWalker:
    """Visits every field of a file in turn. A subclass moves them between the file and the streams."""

    at = 0  # how many of the file's bytes have been moved

    def move(self, stream: int, size: int) -> bytes:
        """Moves the file's next `size` bytes, which belong to `stream`, and returns them."""
        raise NotImplementedError

    def move_name(self) -> None:
        raise NotImplementedError

    def walk(self) -> None:
        self.move(_SIZES, 4)
        names, constants = self.move_number(_SIZES), self.move_number(_SIZES)
        for _ in range(names):
            self.move_name()
        while constants:
            constants -= 1
            kind = self.move(TEXT, 1)[0]
            if kind == _TUPLE:
                constants += self.move_number(TEXT)
            elif kind >= _STRING:
                self.move(TEXT, self.move_number(TEXT) + (kind <= _BYTES))  # those two end in a zero
        functions = 1
        while functions:
            functions += self._walk_function() - 1

    def move_spelling(self, stream: int) -> None:
        """An odd number stands for a built-in name. An even one is twice the length of the text that follows."""
        number = self.move_number(stream)
        if not number & 1:
            self.move(stream, number // 2 + 1)

    def move_number(self, stream: int) -> int:
        value = 0
        while (byte := self.move(stream, 1)[0]) > 127:
            value = (value | byte & 127) << 7
        return value | byte

    def _walk_function(self) -> int:
        """Returns how many functions are nested directly in it. They follow it."""
        header = self.move_number(_SIZES)
        end = self.at + (header >> 3)
        self.move_number(_SIGNATURES)
        # Each byte has six bits of the size of the parameters and line numbers, and one of the count of cells.
        size, byte, shift = 0, 128, 0
        while byte > 127:
            byte = self.move(_SIGNATURES, 1)[0]
            size += ((byte >> 1 & 63) << 6 * shift) + ((byte & 1) << shift)
            shift += 1
        self.move(_PARAMETERS, size)
        while self.at < end:
            opcode = self.move(_OPCODES, 1)[0]
            if opcode in (0x11, 0x12, 0x16, 0x1B, 0x1C):
                self.move_number(_GLOBALS)
            elif operand := 0x3A4 >> 2 * (opcode >> 4) & 3:  # two bits for each group of 16 opcodes
                self.move_number(_OPERANDS + operand - 1)
            if not opcode & 0x9E:  # these have one more byte
                self.move(_SIZES, 1)
        return header & 4 and self.move_number(_SIZES)
