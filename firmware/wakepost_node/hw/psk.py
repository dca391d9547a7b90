"""TLS with a pre-shared key (PSK), which takes no public-key arithmetic. A routine wake loads only this."""

import tls

const = int  # see `wakepost_node.const`

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any


def psk_context(identity: str | bytes, key: bytes) -> "Any":
    """A TLS context that accepts only a server with the same pre-shared key. It needs MicroPython 1.29."""
    context: Any = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
    context.psk_identity = identity
    context.psk_key = key
    context.set_ciphers(["TLS-PSK-WITH-AES-128-GCM-SHA256"])
    return context
