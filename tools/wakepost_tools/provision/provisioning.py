"""What a device needs to log in. `wakepost device add` saves it as a file, which `wakepost flash` reads."""

import re
import secrets
from typing import Any

import msgspec
import tomlkit

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.schema import Config, Listener, check_site
from wakepost_gateway.config.types import BUILT_IN, Qos, TypeTable
from wakepost_gateway.config.urls import parse_url
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import digest, pre_shared_key
from wakepost_tools.provision.files import read_bytes

FORMAT = 1
DEVICE_SCHEMES = ("mqtts", "mqtt")


class DeviceType(Table):
    """The settings of one message type that a device needs."""

    qos: Qos
    retain: bool
    expiry_s: int


class Provisioning(Table, omit_defaults=True):
    """The contents of a provisioning file."""

    format: int
    site: str
    name: str
    url: str
    types: dict[str, DeviceType]
    user: str | None = None
    secret: str | None = None
    ca: str | None = None  # PEM.
    psk: str | None = None  # Another broker's pre-shared key, in hexadecimal.
    psk_identity: str | None = None

    def __post_init__(self) -> None:
        if self.format != FORMAT:
            raise ValueError(f"format {self.format} is from a later Wakepost. Upgrade to read it")
        check_site(self.site)
        _validate_name(self.name)
        if parse_url(self.url, DEVICE_SCHEMES).tls and not (self.ca or self.psk):
            raise ValueError("url needs ca, since a board trusts no authority of its own")

    def pre_shared_key(self) -> str | None:
        """The device's TLS key in hexadecimal, if it has one. A file with no `user` is for a Wakepost gateway."""
        if self.psk or self.user or not (self.secret and self.ca):
            return self.psk
        return psk_for_gateway(self.secret)

    def for_device(self, name: str, secret: str) -> "Provisioning":
        """The same gateway, for another device."""
        check_name(name)
        return msgspec.structs.replace(self, name=name, secret=secret)

    def to_toml(self) -> str:
        values = msgspec.to_builtins(self)
        if self.ca:
            values["ca"] = tomlkit.string(self.ca, multiline=True)
        heading = "# For `wakepost flash`. It holds a secret: delete it afterwards.\n"
        if key := self.pre_shared_key():
            heading += (
                f"# A program of your own can use the TLS pre-shared key {key}, with the name as identity.\n"
            )
        return heading + tomlkit.dumps(values)


def check_name(name: str, kind: str = "device", advice: str = "") -> None:
    """Raises `UserError` for a bad name. `kind` is "device", "group" or "user"."""
    try:
        _validate_name(name)
    except ValueError as error:
        raise UserError(f"The {kind}'s {error}. {advice}".rstrip()) from None


def _validate_name(name: str) -> None:
    """A name must be usable as a topic level, a client identifier and part of a file name."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name, re.ASCII):
        raise ValueError(
            f"name {name!r} must be 1 to 64 letters (a to z), digits, - _ . or @, as in greenhouse-1"
        )


def new_secret() -> str:
    return secrets.token_urlsafe(16)


def psk_for_gateway(secret: str) -> str:
    """The TLS key, in hexadecimal, that a Wakepost gateway accepts from the device with this secret."""
    return pre_shared_key(digest(secret.encode())).hex()


def device_types(table: TypeTable) -> dict[str, Any]:
    """The `types` of a device's settings."""
    rows = (table[row.name] for row in BUILT_IN)
    return {
        row.name: {"qos": row.qos, "retain": row.retain, "expiry_s": int(row.expiry or 0)} for row in rows
    }


def provisioning(types: TypeTable, name: str, url: str, **login: str | None) -> Provisioning:
    try:
        rows = msgspec.convert(device_types(types), dict[str, DeviceType])
        return Provisioning(format=FORMAT, site=types.site, name=name, url=url, types=rows, **login)
    except ValueError as error:
        raise UserError(f"The device's {error}.") from None


def provisioning_for(config: Config, name: str, secret: str, host: str | None = None) -> Provisioning:
    """Provisions a device for this gateway, reached at `host` or else at the first name in its certificate."""
    from wakepost_tools.provision.certificates import Authority, check_host, hosts_of, own_hosts

    listener = _device_listener(config)
    address, host, ca = listener.address, host and check_host(host), None
    if listener.cert:
        authority = Authority(listener.cert.parent)
        if not authority.cert.exists():
            raise UserError(
                f"Devices need the authority behind {listener.cert}. Save it as {authority.cert}."
            )
        hosts, ca = hosts_of(listener.cert), read_bytes(authority.cert).decode(errors="replace")
        if not hosts or (host and host not in hosts):
            raise UserError(
                f"{listener.cert} is not valid for {host or 'any name'}, so the device would refuse it. "
                f"Run `wakepost renew --host {host or 'NAME'}` first."
            )
    else:
        hosts = own_hosts() if address.host in ("0.0.0.0", "::") else [address.host]
    url = str(address._replace(host=host or hosts[0]))
    return provisioning(config.type_table(), name, url, secret=secret, ca=ca)


def _device_listener(config: Config) -> Listener:
    """The listener for devices. It prefers one that is not on loopback, and then one with TLS."""
    listeners = [listener for listener in config.listeners if not listener.address.websocket]
    if not listeners:
        raise UserError("Devices need an mqtts:// or mqtt:// listener, and the gateway has none.")
    return min(listeners, key=lambda listener: (listener.address.loopback, not listener.address.tls))
