"""The broker that a live fleet reports to, and how each device logs in to it."""

import ssl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from wakepost_gateway.config.reader import read_toml
from wakepost_gateway.config.urls import Address, parse_url
from wakepost_gateway.errors import UserError
from wakepost_gateway.net.outgoing.credentials import tls_context
from wakepost_tools.provision.provisioning import DEVICE_SCHEMES, Provisioning


@dataclass
class Target:
    url: str
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    user: str | None = None
    password: str | None = None
    logins: Path | None = None  # A folder of the files that `wakepost device add` saves.
    max_logins: int | None = None  # How many of them to use.

    @cached_property
    def address(self) -> Address:
        try:
            address = parse_url(self.url, DEVICE_SCHEMES)
        except ValueError as error:
            raise UserError(f"The {error}. A device speaks no WebSocket.") from None
        if not address.tls and (self.ca or self.cert or self.key):
            raise UserError(f"{address} has no TLS, so it takes no --ca, --cert or --key. Use mqtts://.")
        return address

    @cached_property
    def tls(self) -> ssl.SSLContext | None:
        if not self.address.tls:
            return None
        return tls_context(self.authority, self.cert, self.key)

    @cached_property
    def authority(self) -> Path | None:
        """The file from `--ca`, or else a temporary one with the logins' authority, since MicroPython needs a file."""
        if self.ca or not (self.provisioned and (pem := self.provisioned[0].ca)):
            return self.ca
        self._folder = TemporaryDirectory(prefix="wakepost-")  # It is deleted with this object.
        (path := Path(self._folder.name, "ca.pem")).write_text(pem, encoding="utf-8")
        return path

    @cached_property
    def provisioned(self) -> list[Provisioning]:
        if self.logins is None:
            return []
        if not (paths := sorted(self.logins.glob("*.provisioning.toml"))):
            raise UserError(
                f"{self.logins} holds no .provisioning.toml files. `wakepost device add` makes one for each device."
            )
        return [read_toml(path, Provisioning) for path in paths]

    def settings(self, name: str, login: Provisioning | None, may_use_psk: bool) -> dict[str, Any]:
        """The connection settings and login for the `wakepost.json` of one device."""
        user, secret = (login.user, login.secret) if login else (self.user, self.password)
        files = {"ca": self.authority, "certificate": self.cert, "key": self.key or self.cert}
        values = {key: str(path.absolute()) for key, path in files.items() if path}
        values |= {key: text for key, text in (("user", user), ("secret", secret)) if text}
        _, host, port, _ = self.address
        # The NTP host is never contacted: the simulated link gives the time if the broker does not.
        return values | {
            "name": name,
            "host": host,
            "port": port,
            "tls": self.address.tls,
            "psk": login.pre_shared_key() if login and may_use_psk else None,
            "psk_identity": login and login.psk_identity,
            "ntp": "ntp.invalid",
        }
