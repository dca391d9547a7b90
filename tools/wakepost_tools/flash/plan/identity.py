"""A device's identity: its name, its credentials and its broker. Flashing again keeps these settings."""

from typing import Any

import msgspec
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from wakepost_gateway.config.schema import Config
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.config.urls import parse_url
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import digest
from wakepost_tools.flash.plan.device_file import Broker
from wakepost_tools.flash.plan.package import CREDENTIAL_KEYS
from wakepost_tools.flash.plan.request import Request
from wakepost_tools.provision.accounts import check_device, read_accounts
from wakepost_tools.provision.files import read_bytes
from wakepost_tools.provision.provisioning import (
    Provisioning,
    new_secret,
    provisioning,
    provisioning_for,
    psk_for_gateway,
)

_ADDRESS_KEYS = ("host", "port", "tls")
_LOGIN_KEYS = ("user", "secret", "psk", "psk_identity")
IDENTITY_KEYS = ("site", "name", "types", "ntp", "cautious", *_ADDRESS_KEYS, *_LOGIN_KEYS)
CREDENTIAL_FILES = [f"{key}.{form}" for key in CREDENTIAL_KEYS for form in ("der", "pem")]
MAX_CERTIFICATES = 4  # The board parses them all at each wake, which takes memory that TLS needs.


class Identity(msgspec.Struct):
    values: dict[str, Any]  # Its part of the board's settings.
    files: dict[str, bytes] = msgspec.field(default_factory=dict)  # Certificates and keys.
    register_at: Config | None = None  # The gateway on this machine that must get an account for it.


def identity_for(request: Request, previous: dict[str, Any]) -> Identity:
    """`previous` is the settings on the board, or empty."""
    identity = _find_identity(request, previous)
    values, choice = identity.values, request.device.tls
    is_for_gateway = not values.keys() & {"cautious", "user"}  # Only another broker's devices have these.
    if choice and not values.get("tls", True):
        raise UserError(f"tls is {choice}, but the device's broker has no TLS. Use mqtts://.")
    # `psk` is false on a board for which the user chose certificates, and that choice lasts until it is changed.
    if choice == "certificate" or (not choice and is_for_gateway and previous.get("psk") is False):
        if not values.get("ca"):
            raise UserError("tls is certificate, which needs ca, the broker's root certificate.")
        values["psk"] = False
    elif is_for_gateway and values.get("tls", True) and values.get("secret") and not values.get("psk"):
        values["psk"] = psk_for_gateway(values["secret"])
    elif choice and not values.get("psk"):
        raise UserError("tls is psk, so give the broker's key as psk in the device file's [broker].")
    return identity


def _find_identity(request: Request, previous: dict[str, Any]) -> Identity:
    """Takes it from a provisioning file, another broker, the local gateway or the board, in that order."""
    if not (name := request.name or previous.get("name")):
        raise UserError("This board has no identity yet. Give it a name, or a file with --provisioning.")
    if previous and name != previous["name"]:
        raise UserError(
            f"This board is {previous['name']}, and may hold its readings. Leave out the name to update it, "
            f"or add --erase to wipe it and make it {name}."
        )
    if request.provisioning:
        return from_provisioning(request.provisioning)
    if request.device.broker:
        return _from_broker(name, request.device.broker)
    if gateway := request.gateway:
        accounts = read_accounts(gateway)
        account = accounts.devices.get(name)
        registered = account is not None and account.secret_sha256 == digest(
            previous.get("secret", "").encode()
        )
        if registered or request.name:
            if previous.get("site", gateway.site) != gateway.site and not (registered or request.replace):
                raise UserError(
                    f"This board belongs to the site {previous['site']}, and the gateway here has {gateway.site}. "
                    "Leave out the name to update it, or add --replace to move it here."
                )
            secret = previous["secret"] if registered and not request.replace else new_secret()
            check_device(accounts, name, secret, request.replace)
            host = request.host or (previous["host"] if registered and previous["tls"] else None)
            identity = from_provisioning(provisioning_for(gateway, name, secret, host))
            identity.register_at = gateway
            return identity
    if request.host:
        raise UserError(
            "--host applies only on the device's gateway. There, use `wakepost device add --host`."
        )
    if not previous:
        raise UserError(
            "There is no wakepost.toml here, so no gateway to register with. Run `wakepost device add "
            f"{name}` on the gateway, and give its file with --provisioning. Or name a broker with --broker."
        )
    return Identity({key: previous[key] for key in IDENTITY_KEYS + CREDENTIAL_KEYS if key in previous})


def from_provisioning(source: Provisioning) -> Identity:
    address = parse_url(source.url)
    values = {"site": source.site, "name": source.name, "types": msgspec.to_builtins(source.types)}
    identity = Identity(values | {"host": address.host, "port": address.port, "tls": address.tls})
    identity.values |= {
        key: value for key, value in [("user", source.user), ("secret", source.secret)] if value
    }
    if source.psk:
        identity.values |= {"psk": source.psk, "psk_identity": source.psk_identity or source.name, "ca": None}
    if source.ca:
        _add_certificates(identity, "ca", source.ca.encode())
    return identity


def _from_broker(name: str, broker: Broker) -> Identity:
    ca = read_bytes(broker.ca).decode(errors="replace") if broker.ca else None
    types = TypeTable(broker.site, {})
    login = {
        "user": broker.user,
        "secret": broker.password,
        "psk": broker.psk,
        "psk_identity": broker.psk_identity,
    }
    identity = from_provisioning(provisioning(types, name, broker.url, ca=ca, **login))
    identity.values |= {"ntp": broker.ntp or None, "cautious": broker.cautious}
    if broker.cert and broker.key:
        _add_certificates(identity, "certificate", read_bytes(broker.cert))
        try:
            key = serialization.load_pem_private_key(read_bytes(broker.key), password=None)
        except (ValueError, TypeError):
            raise UserError(f"{broker.key} is not an unencrypted key in PEM form.") from None
        der = key.private_bytes(
            serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        identity.values["key"], identity.files["key.der"] = "key.der", der
    return identity


def _add_certificates(identity: Identity, key: str, pem: bytes) -> None:
    """Adds them as a file: DER for one, since it loads faster, and PEM for several, which DER cannot hold."""
    try:
        certificates = x509.load_pem_x509_certificates(pem)
    except ValueError:
        raise UserError(f"The {key} given is not in PEM form (-----BEGIN CERTIFICATE-----).") from None
    if len(certificates) > MAX_CERTIFICATES:
        raise UserError(
            f"The {key} given holds {len(certificates)} certificates, and a board has room for "
            f"{MAX_CERTIFICATES}. Give only those that this broker needs."
        )
    form, encoding = (
        ("der", serialization.Encoding.DER) if len(certificates) == 1 else ("pem", serialization.Encoding.PEM)
    )
    identity.values[key] = file = f"{key}.{form}"
    identity.files[file] = b"".join(each.public_bytes(encoding) for each in certificates)
