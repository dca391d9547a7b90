"""Turns a Mosquitto bridge into `[bridge]`, with a message type for each of its topics."""

import re
import socket
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from wakepost_gateway.bridge.remap import Remap
from wakepost_gateway.config.urls import Address
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import check_filter, has_wildcard, matches, overlaps
from wakepost_tools.mosquitto.certificates import Certificates
from wakepost_tools.mosquitto.conf import Section
from wakepost_tools.mosquitto.lines import Line, Notes
from wakepost_tools.provision.initial import CLOUD_PASSWORD_FILE

_REVERSE_ADVICE = "A Mosquitto at the other end can carry it instead, by bridging to this gateway"
_TLS_KEYS = {"bridge_cafile", "bridge_capath", "bridge_tls_use_os_certs"}


@dataclass
class BridgedTopic:
    line: Line
    direction: str
    qos: int
    local: str
    remote: str


def bridged_topics(section: Section) -> list[BridgedTopic]:
    """Reads each line `topic PATTERN [DIRECTION [QOS [LOCAL_PREFIX REMOTE_PREFIX]]]`."""
    topics = []
    for line in section.every("topic"):
        pattern, *rest = re.findall(r'"[^"]*"\S*|\S+', line.value)
        rest = [word.strip('"') for word in takewhile(lambda word: not word.startswith("#"), rest)]
        direction, qos, local, remote = (rest + ["out", "0", "", ""][len(rest) :])[:4]
        pattern = pattern.strip('"')
        topic = BridgedTopic(line, direction.lower(), line.integer(qos), local + pattern, remote + pattern)
        if topic.direction not in ("in", "out", "both") or topic.qos not in (0, 1, 2):
            raise line.error("a topic's direction must be in, out or both, and its QoS 0, 1 or 2")
        try:
            check_filter(topic.local)
            check_filter(topic.remote)
        except ProtocolError as error:
            raise line.error(error.detail) from None
        topics.append(topic)
    return topics


def import_bridge(bridges: list[Section], certificates: Certificates, notes: Notes) -> dict[str, Any]:
    """Returns the tables `bridge` and `types` for the first bridge that can be carried over, if any can."""
    tables: dict[str, Any] = {}
    for section in bridges:
        if tables:
            notes.add(section.heading, f"the gateway has only one bridge. {_REVERSE_ADVICE}.")
        elif line := section.settings.get("bridge_psk"):
            notes.add(line, f"the bridge cannot use a pre-shared key, so it is left out. {_REVERSE_ADVICE}.")
        elif topics := _topics_to_carry(bridged_topics(section), notes):
            link = _link(section, certificates, notes)
            if remap := _remap(topics):
                link["remap"] = remap
            tables = {
                "bridge": link,
                "types": {f"bridged-{n}": _type(each) for n, each in enumerate(topics, 1)},
            }
            notes.add(
                section.heading, "the bridge also carries the site's topics, once you add Wakepost devices."
            )
        else:
            notes.add(
                section.heading, "this bridge has no topic that can be carried over, so it is left out."
            )
    return tables


def _topics_to_carry(topics: list[BridgedTopic], notes: Notes) -> list[BridgedTopic]:
    carried: list[BridgedTopic] = []
    for topic in topics:
        others = [each for each in carried if overlaps(each.local, topic.local)]
        if topic.direction == "both" or any(each.direction != topic.direction for each in others):
            advice = "Split it into `in` and `out` topics that do not overlap, and import again"
            notes.add(topic.line, f"the bridge carries a topic one way only, so this is left out. {advice}.")
        elif topic.local.startswith("$SYS") or any(matches(each.local, topic.local) for each in others):
            notes.add(
                topic.line, "this is left out: it is under $SYS, or an earlier topic already covers it."
            )
        elif _remap([*carried, topic]) is None:
            advice = "The bridge can only replace a topic's first levels, and the same way for all its topics"
            notes.add(topic.line, f"these prefixes cannot be carried over, so this is left out. {advice}.")
        else:
            carried.append(topic)
            if topic.direction == "in":
                advice = f"If they are all state, set retain = true under [types.bridged-{len(carried)}]"
                notes.add(topic.line, f"messages that come in on this topic are not retained here. {advice}.")
    return carried


def _remap(topics: list[BridgedTopic]) -> dict[str, str] | None:
    """The `remap` setting that renames these topics as Mosquitto did, or None if there is none."""
    prefixes = {
        _fixed_levels(each.local): _fixed_levels(each.remote) for each in topics if each.local != each.remote
    }
    if not all(prefixes) or not all(prefixes.values()) or len(set(prefixes.values())) < len(prefixes):
        return None
    remap = Remap(prefixes)
    return prefixes if all(remap.filters(each.local) == [each.remote] for each in topics) else None


def _fixed_levels(topic_filter: str) -> str:
    return "/".join(takewhile(lambda level: not has_wildcard(level), topic_filter.split("/")))


def _type(topic: BridgedTopic) -> dict[str, Any]:
    if topic.direction == "out":
        return {"topic": topic.local, "qos": topic.qos}
    # 0 raises no message's QoS.
    return {"topic": topic.local, "way": "down", "qos": 0, "uplink_qos": topic.qos}


def _link(section: Section, certificates: Certificates, notes: Notes) -> dict[str, Any]:
    assert section.heading is not None
    settings = section.settings
    address = settings.get("address") or settings.get("addresses")
    if address is None:
        raise section.heading.error("this bridge has no address")
    scheme = "mqtts" if settings.keys() & _TLS_KEYS else "mqtt"
    client_id = settings.get("remote_clientid") or settings.get("clientid")
    link: dict[str, Any] = {
        "urls": [_url(scheme, each, address) for each in address.value.partition("#")[0].split()],
        "client_id": client_id.value if client_id else f"{socket.gethostname()}.{section.heading.word}",
        "protocol": "5" if section.word("bridge_protocol_version") == "mqttv50" else "3.1.1",
        "status": False,
    }
    if ".amazonaws.com:" in link["urls"][0]:
        link["profile"] = "aws"
    if section.word("bridge_protocol_version") == "mqttv31":
        notes.add(
            settings["bridge_protocol_version"],
            "the bridge uses MQTT 3.1.1. Check that the other end has it.",
        )
    if line := settings.get("keepalive_interval"):
        link["keep_alive"] = f"{line.integer()}s"
    if line := settings.get("remote_username") or settings.get("username"):
        link["username"] = line.value
        if line := settings.get("remote_password") or settings.get("password"):
            link["password_file"] = CLOUD_PASSWORD_FILE
            certificates.files[CLOUD_PASSWORD_FILE] = f"{line.value}\n".encode()
    if authorities := certificates.authorities(section, "bridge_", "certs/cloud-ca.pem"):
        link["ca"] = authorities
    if scheme == "mqtts" and (cert := settings.get("bridge_certfile")):
        link |= certificates.pair(cert, settings.get("bridge_keyfile", cert), "certs/cloud")
    if scheme == "mqtts" and (line := settings.get("bridge_alpn")):
        link["alpn"] = line.word
    return link


def _url(scheme: str, address: str, line: Line) -> str:
    host, port = address.rsplit(":", 1) if ":" in address else (address, "1883")
    return str(Address(scheme, host.strip("[]"), line.integer(port), ""))
