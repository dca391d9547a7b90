"""Reads the certificates and the password with which a client logs in to a broker."""

import os
import ssl
from pathlib import Path

from wakepost_gateway.config.bridge import LinkSettings
from wakepost_gateway.config.reader import read_text
from wakepost_gateway.config.urls import Address
from wakepost_gateway.errors import UserError
from wakepost_gateway.net.tls.load_errors import explain_load_errors


def tls_context(
    ca: Path | None = None, cert: Path | None = None, key: Path | None = None, alpn: str | None = None
) -> ssl.SSLContext:
    """A context that verifies the server: against `ca` if given, and otherwise the system's authorities."""
    with explain_load_errors(f"the authority {ca}"):
        context = ssl.create_default_context(cafile=ca)
    if cert is not None:
        with explain_load_errors(f"the certificate {cert} with the key {key or 'in it'}"):
            context.load_cert_chain(cert, key, password=b"")
    if alpn is not None:
        context.set_alpn_protocols([alpn])
    return context


def credentials(settings: LinkSettings, address: Address) -> tuple[ssl.SSLContext | None, bytes | None]:
    """The TLS context and the password. They are read for each connection, so that a renewal needs no restart."""
    tls = password = None
    if address.tls:
        default_alpn = (
            settings.limits.alpn_on_443 if (address.scheme, address.port) == ("mqtts", 443) else None
        )
        tls = tls_context(settings.ca, settings.cert, settings.key, settings.alpn or default_alpn)
    if settings.password_file is not None:
        password = read_text(settings.password_file).strip("\r\n")
        if not password or "\n" in password:
            raise UserError(f"{settings.password_file} must hold the password on one line, and nothing else.")
    elif settings.password_env is not None and not (password := os.environ.get(settings.password_env)):
        raise UserError(f"The variable {settings.password_env}, which is to hold the password, is not set.")
    if password is not None and len(password.encode()) > 65_535:
        raise UserError("The password is longer than the 65,535 bytes that MQTT can carry.")
    return tls, None if password is None else password.encode()


def check_credentials(settings: LinkSettings) -> None:
    """Raises `UserError` if a file or a variable that the settings name is missing or bad."""
    for address in settings.addresses:
        credentials(settings, address)
