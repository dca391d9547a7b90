"""The `[web]` table, which turns on the dashboard and the HTTP API."""

import re
from pathlib import Path

from msgspec import field

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.urls import Address, parse_url


class WebSettings(Table):
    url: str = "http://127.0.0.1:8080"
    cert: Path | None = None
    key: Path | None = None
    hosts: list[str] = field(default_factory=list)  # The names under which a reverse proxy serves it.

    def __post_init__(self) -> None:
        address = self.address
        if address.path not in ("", "/"):
            raise ValueError(f"url {self.url} must end after the port")
        if not address.tls and not address.loopback:
            raise ValueError(
                f"url {self.url} would send passwords over the network in the clear. "
                "Use https:// with cert and key, or 127.0.0.1"
            )
        if address.tls and not (self.cert and self.key):
            raise ValueError(f"url {self.url} needs cert and key. `wakepost init` makes both")
        if not address.tls and (self.cert or self.key):
            raise ValueError(f"url {self.url} has no TLS, so takes no certificates. Use https://")
        for host in self.hosts:
            if not re.fullmatch(r"[\w.-]+", host):
                raise ValueError(f'hosts must hold bare names such as "pi.example.com", and not {host!r}')

    @property
    def address(self) -> Address:
        return parse_url(self.url, ("http", "https"))
