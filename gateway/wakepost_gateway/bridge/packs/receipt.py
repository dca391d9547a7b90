"""What `unpack` tells a gateway, as JSON on `<site>/receipts`."""

from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

MAX_RECEIPT_RANGES = 100
MAX_RECEIPT_BYTES = 10_000

PackId = Annotated[str, Meta(pattern="^[0-9a-fA-F]{16}$")]


class Receipt(Struct, omit_defaults=True):
    # The packs that have been unpacked, as ranges of consecutive ids: the first, and how many there are.
    done: Annotated[list[tuple[PackId, int]], Meta(max_length=MAX_RECEIPT_RANGES)] = field(
        default_factory=list
    )
    resend: bool = False  # Asks for every other pack that the gateway keeps.
    # The id of the site's latest dictionary, or None if there is none. Unset if the sender reads only format 1.
    dictionary: int | UnsetType | None = UNSET
