"""`json.dumps` and `json.loads` as the firmware's storage calls them, for the compiled simulator.

The results are the same. The standard functions spend most of such a call in Python, on setting up.
"""

import json
from typing import Any, Final

from msgspec import DecodeError
from msgspec.json import Decoder, Encoder

_ENCODE: Final = Encoder().encode
_DECODE: Final = Decoder().decode


def dumps(document: object, separators: tuple[str, str]) -> str:
    assert separators == (",", ":")
    try:
        text = _ENCODE(document).decode()
        # Of all that the firmware stores, msgspec spells only these differently: other characters, and tiny floats.
        if text.isascii() and "\x7f" not in text and "e-" not in text and "0.0000" not in text:
            return text
    except UnicodeError:  # Half of a surrogate pair.
        pass
    return json.dumps(document, separators=separators)


def loads(text: str) -> Any:
    try:
        return _DECODE(text)
    except DecodeError:  # It is stricter, for example about half of a surrogate pair.
        return json.loads(text)
