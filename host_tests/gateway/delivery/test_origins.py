"""Each kind of origin keeps the stored form that it has in format 1."""

import pytest

from wakepost_gateway.delivery.origins import (
    FromCommand,
    FromGroup,
    FromSpool,
    FromUplink,
    decode_origin,
    encode_origin,
)


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        ("", type(None)),
        ("command/7", FromCommand),
        ("$share/group/t/#", FromGroup),
        ("0.0", FromSpool),
        ("86400.5", FromSpool),
        ('["alarm",3,1.5,0,false,""]', FromUplink),
    ],
)
def test_a_stored_origin_decodes_to_its_kind_and_encodes_unchanged(stored, kind):
    origin = decode_origin(stored)
    assert type(origin) is kind
    assert encode_origin(origin) == stored
