"""The URLs of listeners and brokers."""

from collections.abc import Collection
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

MQTT_SCHEMES = ("mqtt", "mqtts", "ws", "wss")
_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443, "http": 80, "https": 443}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    @property
    def tls(self) -> bool:
        return self.scheme in ("mqtts", "wss", "https")

    @property
    def websocket(self) -> bool:
        return self.scheme in ("ws", "wss")

    @property
    def loopback(self) -> bool:
        return is_loopback(self.host)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_url(url: str, schemes: Collection[str] = MQTT_SCHEMES) -> Address:
    """Raises `ValueError`, with the cause."""
    parts = urlsplit(url.strip())
    if parts.username is not None:
        raise ValueError("url must not hold a user name or a password")
    if parts.scheme not in schemes or not parts.hostname:
        raise ValueError(f"url {url!r} must be SCHEME://HOST:PORT, with one of: {', '.join(schemes)}")
    try:
        port = _PORTS[parts.scheme] if parts.port is None else parts.port
    except ValueError:
        raise ValueError(f"url {url!r} must have a port from 0 to 65535") from None
    return Address(
        parts.scheme, parts.hostname, port, parts.path + (f"?{parts.query}" if parts.query else "")
    )
