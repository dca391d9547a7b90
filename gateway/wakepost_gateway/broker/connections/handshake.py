"""CONNECT and CONNACK (sections 3.1 and 3.2): what a client may ask for, and what it is told."""

from random import Random
from typing import Final

from wakepost_gateway.broker.auth.identity import DeviceIdentity, Identity
from wakepost_gateway.broker.checks import check_message
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, V311, Connack, Connect
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.mqtt.reasons import ProtocolError, Refusal
from wakepost_gateway.mqtt.topics import SHARE, has_wildcard

FOR_EVER: Final = 0xFFFF_FFFF
MAX_CLIENT_ID_LENGTH: Final = 1024


def check_connect(connect: Connect, version: int, limits: Limits) -> None:
    method = connect.properties.text(props.AUTHENTICATION_METHOD)
    if method is not None:
        detail = f"the authentication method {method!r} is unknown; use a password or a certificate"
        raise ProtocolError(reasons.BAD_AUTHENTICATION_METHOD, detail)
    if connect.properties.binary(props.AUTHENTICATION_DATA) is not None:
        raise ProtocolError(reasons.PROTOCOL_ERROR, "there is authentication data, but no method")
    if not connect.client_id and not connect.clean_start and version != V5:
        raise ProtocolError(
            reasons.CLIENT_IDENTIFIER_NOT_VALID, "a lasting session needs a client identifier"
        )
    if len(connect.client_id) > MAX_CLIENT_ID_LENGTH:
        detail = f"a client identifier may have at most {MAX_CLIENT_ID_LENGTH} characters"
        raise ProtocolError(reasons.CLIENT_IDENTIFIER_NOT_VALID, detail)
    if connect.will is not None:
        check_message(connect.will.message, limits)


def check_available(topic_filter: str, limits: Limits) -> None:
    if topic_filter.startswith(SHARE) and not limits.shared_subscription_available:
        raise Refusal(reasons.SHARED_SUBSCRIPTIONS_NOT_SUPPORTED, "shared subscriptions are turned off")
    if has_wildcard(topic_filter) and not limits.wildcard_subscription_available:
        raise Refusal(reasons.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED, "wildcard subscriptions are turned off")


def session_expiry_s(connect: Connect, version: int, limits: Limits, told: Properties) -> int:
    """Adds to `told` if it is less than the client asked for."""
    lasting_in_311 = version != V5 and not connect.clean_start
    asked = connect.properties.number(props.SESSION_EXPIRY, FOR_EVER if lasting_in_311 else 0)
    granted = min(asked, int(limits.maximum_session_expiry))
    if granted != asked:
        told.add(props.SESSION_EXPIRY, granted)
    return granted


def keep_alive_s(connect: Connect, version: int, limits: Limits, told: Properties) -> int:
    """Adds to `told` if it is not what the client asked for. MQTT 3.1.1 cannot be told, so keeps its own."""
    most = limits.maximum_keep_alive
    if most is None or version != V5 or 0 < connect.keep_alive_s <= most:
        return connect.keep_alive_s
    told.add(props.SERVER_KEEP_ALIVE, int(most))
    return int(most)


def is_said_in_connack(reason: int, version: int) -> bool:
    """For other refusals, the connection just closes."""
    if version == V5:
        return reason not in (reasons.SERVER_SHUTTING_DOWN, reasons.MAXIMUM_CONNECT_TIME)
    faults = (
        reasons.MALFORMED_PACKET,
        reasons.PROTOCOL_ERROR,
        reasons.TOPIC_NAME_INVALID,
        reasons.PACKET_TOO_LARGE,
    )
    return version == V311 and reason not in faults


def check_fit(told: Properties, maximum_packet_size: int) -> None:
    """A client must not be accepted with no CONNACK to tell it so [MQTT-3.2.0-1]."""
    if maximum_packet_size < 100 and len(encode(Connack(reasons.SUCCESS, False, told))) > maximum_packet_size:
        raise ProtocolError(reasons.PACKET_TOO_LARGE, "CONNACK does not fit the client's Maximum Packet Size")


def assigned_id(identity: Identity, random: Random, told: Properties) -> str:
    """For a client that gave no identifier [MQTT-3.1.3-6]."""
    client_id = identity.name if isinstance(identity, DeviceIdentity) else f"auto-{random.randbytes(9).hex()}"
    told.add(props.ASSIGNED_CLIENT_IDENTIFIER, client_id)
    return client_id


def announced(limits: Limits) -> Properties:
    """The limits that every CONNACK carries. One that the standard assumes is left out."""
    told = Properties()
    told.add(props.RECEIVE_MAXIMUM, limits.receive_maximum)
    told.add(props.MAXIMUM_PACKET_SIZE, int(limits.maximum_packet_size))
    if limits.topic_alias_maximum:
        told.add(props.TOPIC_ALIAS_MAXIMUM, limits.topic_alias_maximum)
    if limits.maximum_qos < 2:
        told.add(props.MAXIMUM_QOS, limits.maximum_qos)
    if not limits.retain_available:
        told.add(props.RETAIN_AVAILABLE, 0)
    if not limits.wildcard_subscription_available:
        told.add(props.WILDCARD_SUBSCRIPTION_AVAILABLE, 0)
    if not limits.subscription_identifier_available:
        told.add(props.SUBSCRIPTION_IDENTIFIER_AVAILABLE, 0)
    if not limits.shared_subscription_available:
        told.add(props.SHARED_SUBSCRIPTION_AVAILABLE, 0)
    return told
