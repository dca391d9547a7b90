"""Puts the imported parts together, and writes the gateway's folder: all of it, or nothing."""

import asyncio
import re
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import Any

import tomlkit
from msgspec import structs

from wakepost_gateway.broker.auth.identity import UserIdentity
from wakepost_gateway.config.reader import read_table
from wakepost_gateway.config.schema import Config
from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.forwarding import forwardable
from wakepost_gateway.mqtt.packets import MAX_PACKET_SIZE, NO_EXPIRY, Publish
from wakepost_gateway.mqtt.reasons import Refusal
from wakepost_gateway.process.app import check_files, open_gateway
from wakepost_gateway.store.accounts import User
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.mosquitto.bridge import bridged_topics, import_bridge
from wakepost_tools.mosquitto.certificates import Certificates
from wakepost_tools.mosquitto.conf import MosquittoConf, Section
from wakepost_tools.mosquitto.lines import Notes
from wakepost_tools.mosquitto.listeners import ImportedListener, import_listeners
from wakepost_tools.mosquitto.logins import Logins
from wakepost_tools.mosquitto.retained import Collected, Source, collect
from wakepost_tools.mosquitto.settings import note_those_left_behind
from wakepost_tools.provision.certificates import Authority, own_hosts
from wakepost_tools.provision.files import refuse_to_overwrite, write_private
from wakepost_tools.provision.initial import FIRST_USER, PASSWORD_FILE, check_unused, new_admin

NOTES_FILE = "import-notes.txt"
HEADER_BYTES = 1000  # Allowed for a packet's topic and properties, where Mosquitto limited only its payload.

_TEMPLATE = """\
# Wakepost's gateway, imported from Mosquitto. After a change, run `wakepost gateway --check`.
site = "{site}"  # Only Wakepost's own devices use it. Their topics are <site>/<device>/<type>.
data_dir = "data"

{listeners}
# For boards from `wakepost flash`: TLS, and every client logs in.
# [[listeners]]
# url = "mqtts://0.0.0.0:{port}"
# cert = "certs/server.pem"
# key = "certs/server.key"

{tables}"""
_HOURS = {"h": 1, "d": 24, "w": 7 * 24, "m": 30 * 24, "y": 365 * 24}


@dataclass
class Imported:
    site: str
    admin: str
    listeners: int
    users: int
    retained: int
    notes: list[str]


def import_mosquitto(conf_path: Path, config_path: Path, source: Source | None) -> Imported:
    check_unused(config_path, "import")
    notes = Notes()
    conf = MosquittoConf(conf_path, notes)
    bridged = [topic.local for section in conf.bridges for topic in bridged_topics(section)]
    logins, certificates = Logins(conf, _dollar_filters(bridged), notes), Certificates(conf, notes)
    listeners = import_listeners(conf, logins, certificates, notes)
    tables = {"web": {"url": f"http://127.0.0.1:{_free_port(8080, listeners)}"}}
    tables |= _limits(conf.general) | import_bridge(conf.bridges, certificates, notes)

    known_topics = {*logins.acl_filters, *bridged}
    collected = _collect(source, ["#", *_dollar_filters(known_topics)], logins, notes)
    site = _unused_site({*known_topics, *collected.retained, *collected.live_topics})
    text = _TEMPLATE.format(
        site=site,
        listeners="\n".join(map(_listener_toml, listeners)),
        port=_free_port(8883, listeners),
        tables=tomlkit.dumps(tables),
    )
    # Where any name may connect, some client may already call itself admin.
    has_guests = any(each.table.get("guests", each.table.get("anonymous")) for each in listeners)
    is_taken = has_guests or FIRST_USER in logins.users
    admin = _first_unused("wakepost-admin" if is_taken else FIRST_USER, set(logins.users))
    user, password_file = new_admin()
    users = logins.users | {admin: user}
    files = certificates.files | {PASSWORD_FILE: password_file}

    folder = config_path.absolute().parent
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".import-", dir=folder) as temporary:
        staging = Path(temporary)
        config = read_table(tomlkit.loads(text).unwrap(), Config, f"{conf_path} cannot be imported", staging)
        _write(config, staging, files, users)
        retained = asyncio.run(_store_retained(config, list(collected.retained.values()), notes))
        note_those_left_behind(conf.lines, notes)
        write_private(staging / NOTES_FILE, "".join(f"{each}\n" for each in notes.texts).encode())
        write_private(staging / config_path.name, text.encode())
        _move_into_place(staging, folder, config_path.name)
    enabled = sum(each.is_enabled for each in listeners)
    return Imported(site, admin, enabled, len(logins.users), retained, list(notes.texts))


def _dollar_filters(filters: list[str] | set[str]) -> list[str]:
    """Filters such as `$aws/#`, for the topics in use that `#` does not match."""
    roots = {each.split("/")[0] for each in filters if each.startswith("$")} - {"$SYS", "$share"}
    return [f"{root}/#" for root in sorted(roots)]


def _collect(source: Source | None, filters: list[str], logins: Logins, notes: Notes) -> Collected:
    if source is None:
        advice = "For those, import into an empty folder with --retained-from URL, while Mosquitto runs"
        notes.add(None, f"No retained messages were carried over. {advice}.")
        return Collected({}, set())
    user = logins.users.get(source.username or "")
    if logins.acl_filters and not (user and UserIdentity("", user).may_read_all("#")):
        notes.add(
            None, "Only the retained messages that the login for --retained-from may read were carried over."
        )
    return collect(source, filters)


def _unused_site(topics: set[str]) -> str:
    return _first_unused("wakepost", {topic.split("/")[0] for topic in topics})


def _first_unused(name: str, used: set[str]) -> str:
    return next(each for n in count(1) if (each := name if n == 1 else f"{name}-{n}") not in used)


def _free_port(wanted: int, listeners: list[ImportedListener]) -> int:
    used = {each.address.port for each in listeners}
    return next(port for port in count(wanted) if port not in used)


def _listener_toml(listener: ImportedListener) -> str:
    text = tomlkit.dumps({"listeners": [listener.table]})
    return text if listener.is_enabled else f"# {NOTES_FILE} says why this is off.\n{indent(text, '# ')}"


def _limits(general: Section) -> dict[str, Any]:
    def number(key: str) -> int:
        """0 if there is no limit, which Mosquitto writes as 0 or -1."""
        return max(0, general.settings[key].integer()) if key in general.settings else 0

    payload_limit = number("message_size_limit")
    sizes = [number("max_packet_size"), payload_limit and min(payload_limit + HEADER_BYTES, MAX_PACKET_SIZE)]
    limits: dict[str, Any] = {
        "maximum_packet_size": min(filter(None, sizes), default=0),
        "maximum_keep_alive": number("max_keepalive"),
        "connections": number("global_max_connections"),
        "sessions": number("global_max_clients"),
    }
    limits = {key: value for key, value in limits.items() if value}
    if not general.flag("retain_available", True):
        limits["retain_available"] = False
    if line := general.settings.get("persistent_client_expiration"):
        if not (found := re.fullmatch(r"(\d{1,6})([hdwmy])", line.word)):
            raise line.error("write the time as a number and h, d, w, m or y, such as 14d")
        limits["maximum_session_expiry"] = f"{int(found[1]) * _HOURS[found[2]]}h"
    return {"limits": limits} if limits else {}


def _write(config: Config, folder: Path, files: dict[str, bytes], users: dict[str, User]) -> None:
    for name, content in files.items():
        write_private(folder / name, content)
    Authority(folder / "certs").create_with_server(config.site, own_hosts())
    with DataFolder(config.data_dir).edit_accounts() as accounts:
        accounts.users, accounts.has_had_users = users, True
    try:
        check_files(config)
    except UserError as error:
        raise UserError(f"{str(error).replace(f'{folder}/', 'copied as ')} Nothing was written.") from None


async def _store_retained(config: Config, retained: list[Publish], notes: Notes) -> int:
    """Returns how many were stored. The bridge is off, since the other broker has had them already."""
    stored = 0
    if retained:
        async with open_gateway(structs.replace(config, bridge=None)) as gateway:
            services = gateway.core.services
            for publish in retained:
                gateway.driver.turn()
                if publish.expiry_s != NO_EXPIRY:
                    publish.message.expires_at = services.clock.now + publish.expiry_s
                try:
                    gateway.core.broker.publish(forwardable(publish.message))
                    stored += 1
                except Refusal as refusal:
                    notes.add(
                        None, f"The retained message on {publish.topic!r} is left out: {refusal.detail}."
                    )
                if services.memory.must_commit:
                    await gateway.driver.durable()
            await gateway.driver.durable()
    return stored


def _move_into_place(staging: Path, folder: Path, config_name: str) -> None:
    """The configuration goes last, so that a folder that has one is complete."""
    paths = sorted(staging.iterdir(), key=lambda path: path.name == config_name)
    for path in paths:
        refuse_to_overwrite(folder / path.name, "Run `wakepost import` in another folder.")
    for path in paths:
        path.rename(folder / path.name)
