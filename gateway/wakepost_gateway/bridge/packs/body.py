"""The MessagePack array that a pack in format 1 compresses."""

from typing import Annotated, Final

from msgspec import Meta, Struct

from wakepost_gateway.config.bridge import MAX_PACK_MESSAGES

MAX_DECIMALS: Final = 5
Index = Annotated[int, Meta(ge=0, lt=MAX_PACK_MESSAGES)]


class Column(Struct, array_like=True):
    base: Annotated[int, Meta(ge=0, le=2)]
    scale: Annotated[int, Meta(ge=0, le=MAX_DECIMALS)]  # The values are the numbers times 10 to this power.
    forms: bytes
    planes: Annotated[list[bytes], Meta(max_length=8)]  # The lowest byte of each difference, then the next...


class Shape(Struct, array_like=True):
    texts: list[bytes]  # The text before, between and after the numbers.
    columns: list[Column]


class Body(Struct, array_like=True):
    id: Annotated[bytes, Meta(min_length=8, max_length=8)]
    time: int | None
    topics: Annotated[list[str], Meta(min_length=1, max_length=MAX_PACK_MESSAGES)]
    topic_steps: Annotated[list[Index], Meta(min_length=1, max_length=MAX_PACK_MESSAGES)]
    flags: list[Annotated[int, Meta(ge=0, le=5)]]
    properties: list[bytes]
    expiries: list[Annotated[int, Meta(ge=0, lt=2**32)] | None]
    shape_numbers: list[Index]
    shapes: list[Shape]
