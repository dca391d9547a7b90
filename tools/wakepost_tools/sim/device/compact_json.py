"""`json.dumps` and `json.loads` as the firmware's storage calls them, for the compiled simulator.

The results are the same. The standard functions spend most of such a call in Python, on setting up.
"""

import json
from json import encoder
from typing import Any

import msgspec

_ENCODE = encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)


def dumps(document: object, separators: tuple[str, str]) -> str:
    assert separators == (",", ":")
    return "".join(_ENCODE(document, 0))


def loads(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # It is stricter, for example about half of a surrogate pair.
        return json.loads(text)
