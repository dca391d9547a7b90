"""Turns Mosquitto's listeners into `[[listeners]]` tables."""

import socket
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from msgspec import to_builtins

from wakepost_gateway.config.urls import Address
from wakepost_tools.mosquitto.certificates import Certificates
from wakepost_tools.mosquitto.conf import MosquittoConf, Section
from wakepost_tools.mosquitto.lines import Line, Notes
from wakepost_tools.mosquitto.logins import Logins

# Without one of these settings, a listener would admit more than Mosquitto's did, or could not work.
_OBSTACLES = {
    "bind_interface": "Put the interface's address in its url",
    "clientid_prefixes": "The gateway admits any client identifier, so rely on logins",
    "crlfile": "The gateway reads no revocation list, so remove the revoked users and set guests = false",
    "enable_proxy_protocol": "Turn the PROXY protocol off in the proxy",
    "mount_point": "The gateway adds no prefix to topics, so limit its users with `wakepost user add`",
    "psk_hint": "Only devices from `wakepost device add` have pre-shared keys, so give it a certificate",
    "tls_engine": "Give it a key in a PEM file",
    "use_subject_as_username": "Only a certificate's Common Name can be the user name, so rename the users",
}
_PLUGIN_ADVICE = "The gateway has no plugins, so add its logins and rules with `wakepost user add`"
_PLUGIN_KEYS = ("plugin", "auth_plugin", "global_plugin", "plugin_load")
_FILE_PLUGINS = ("mosquitto_password_file", "mosquitto_acl_file")


@dataclass
class ImportedListener:
    address: Address
    table: dict[str, Any]
    is_enabled: bool  # If not, it is written as a comment, for the user to decide on.


def import_listeners(
    conf: MosquittoConf, logins: Logins, certificates: Certificates, notes: Notes
) -> list[ImportedListener]:
    imported: list[ImportedListener] = []
    for section in conf.listeners:
        if section.heading is not None and section.heading.integer() == 0:
            notes.add(
                section.heading, "the gateway has no MQTT on Unix sockets. Add a listener on 127.0.0.1."
            )
        elif section.word("protocol") == "http_api":
            notes.add(section.heading, "the gateway has an HTTP API of its own. See docs/reference/api.md.")
        else:
            name, address = f"listener-{len(imported) + 1}", _address(conf, section)
            table = {"name": name, "url": str(address)}
            table |= _access(section, name, logins) | _tls(section, name, certificates)
            table |= _origins(section, notes)
            obstacles = _obstacles(conf, section, notes)
            if any(_collide(address, each.address) for each in imported) and section.heading:
                obstacles[section.heading] = "An earlier listener has its port, and [::] serves IPv4 too"
            for line, advice in obstacles.items():
                notes.add(line, f"{line.key} cannot be carried over, so {name} is commented out. {advice}.")
            imported.append(ImportedListener(address, table, not obstacles))
    if all(each.is_enabled and "client_cert" not in each.table for each in imported):
        logins.allow_everywhere(len(imported))
    return imported


def _address(conf: MosquittoConf, section: Section) -> Address:
    line = section.heading or section.settings.get("port")
    port = line.integer() if line else 1883
    if line and not 0 < port < 65_536:
        raise line.error("a port must be from 1 to 65535")
    words = section.heading.value.partition("#")[0].split() if section.heading else []
    host = words[1] if len(words) > 1 else section.word("bind_address")
    if not host:
        has_ipv6 = section.word("socket_domain") != "ipv4" and socket.has_dualstack_ipv6()
        host = "127.0.0.1" if conf.is_local_only else "::" if has_ipv6 else "0.0.0.0"
    protocol = section.word("protocol", "mqtt")
    if protocol not in ("mqtt", "websockets"):
        raise section.settings["protocol"].error("protocol must be mqtt or websockets")
    has_tls = "certfile" in section.settings or "psk_hint" in section.settings
    return Address(("mqtt" if protocol == "mqtt" else "ws") + "s" * has_tls, host, port, "")


def _collide(address: Address, other: Address) -> bool:
    return address.port == other.port and {address.host, other.host} <= {"::", "0.0.0.0"}


def _access(section: Section, name: str, logins: Logins) -> dict[str, Any]:
    access = logins.add_listener(name, section)
    table = {"anonymous": to_builtins(access.anonymous)} if access.anonymous else {}
    if access.guests is not access.anonymous:
        table["guests"] = to_builtins(access.guests)
    return table


def _tls(section: Section, name: str, certificates: Certificates) -> dict[str, Any]:
    cert, key = section.settings.get("certfile"), section.settings.get("keyfile")
    if cert is None or key is None:
        if line := cert or key:
            raise line.error("certfile and keyfile must both be set")
        return {}
    authorities = certificates.authorities(section, "", f"certs/{name}/ca.pem")
    table = certificates.pair(cert, key, f"certs/{name}/server", authorities)
    if section.flag("require_certificate"):
        if authorities is None:
            raise section.settings["require_certificate"].error("require_certificate needs cafile or capath")
        mode = "login" if section.flag("use_identity_as_username") else "required"
        table |= {"client_ca": authorities, "client_cert": mode}
    return table


def _origins(section: Section, notes: Notes) -> dict[str, Any]:
    if section.word("protocol") != "websockets":
        return {}
    origins = [line.word for line in section.every("websockets_origin")]
    if not origins:
        advice = "List the web pages that connect here in the listener's origins, or browsers are refused"
        notes.add(section.settings["protocol"], f"{advice}.")
    return {"origins": origins}


def _obstacles(conf: MosquittoConf, section: Section, notes: Notes) -> dict[Line, str]:
    """The lines that keep a listener from being enabled, each with what to do about it."""
    obstacles = {}
    for line in [*conf.general.lines, *section.lines, *conf.security_of(section).lines]:
        if line.key in _PLUGIN_KEYS:
            plugin = PurePath(line.value.split()[-1]).stem
            if plugin == "mosquitto_persist_sqlite":
                notes.add(
                    line, "the gateway always stores its sessions and messages, in data/. Nothing to do."
                )
            elif plugin not in _FILE_PLUGINS:
                obstacles[line] = _PLUGIN_ADVICE
        elif line.key in _OBSTACLES and line.word != "false":
            obstacles[line] = _OBSTACLES[line.key]
        elif line.key == "use_identity_as_username" and line.flag():
            if not (section.flag("require_certificate") and "certfile" in section.settings):
                obstacles[line] = "It needs certfile and require_certificate, so add those and import again"
        elif line.key == "use_username_as_clientid" and line.flag():
            notes.add(line, "clients keep their own identifiers here, so %c in the rules has become %u.")
        elif line.key == "psk_file":
            notes.add(
                line, "these keys are not carried over. `wakepost device add` gives a device a new one."
            )
    return obstacles
