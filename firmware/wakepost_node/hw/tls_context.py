"""Makes TLS contexts that verify the server."""

import tls

from wakepost_node import const
from wakepost_node.hw.psk import psk_context

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.settings import Settings


def from_arguments(ssl: "Any", params: "dict[str, Any]", verify: bool) -> "Any":
    """Takes the arguments of `simple.MQTTClient`."""
    if "psk_key" in params:
        if "psk_identity" not in params or isinstance(params["psk_key"], str):
            raise ValueError("give ssl_params={'psk_identity': name, 'psk_key': bytes.fromhex(key)}")
        return psk_context(params["psk_identity"], params["psk_key"])
    if not hasattr(ssl, "verify_mode"):  # True, or the `ssl` module
        ssl = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
        if "cadata" in params:
            ssl.load_verify_locations(params["cadata"])
        elif verify:
            raise ValueError("give the broker's CA as ssl_params={'cadata': ...}, or pass verify=False")
        if "cert" in params:
            ssl.load_cert_chain(params["cert"], params["key"])
    if not verify:
        ssl.verify_mode = tls.CERT_NONE
    elif ssl.verify_mode != tls.CERT_REQUIRED:
        raise ValueError("set the context's verify_mode to CERT_REQUIRED, or pass verify=False")
    return ssl


def from_certificate_files(settings: "Settings", root: str) -> "Any":
    """For a device that has no pre-shared key, or cannot use it."""
    if not settings.ca:
        raise OSError("a pre-shared key needs MicroPython 1.29")
    params = {}
    for name, path in (("cadata", settings.ca), ("cert", settings.certificate), ("key", settings.key)):
        if path:
            with open(root + path, "rb") as file:
                params[name] = file.read()
    return from_arguments(True, params, True)
