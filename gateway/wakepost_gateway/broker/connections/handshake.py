"""CONNECT and CONNACK (sections 3.1 and 3.2): checks what a client asks for, and builds CONNACK's properties."""

from random import Random
from typing import Final

from wakepost_gateway.broker.auth.identity import DeviceIdentity, Identity
from wakepost_gateway.broker.checks import check_message
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.forwarding import check_properties
from wakepost_gateway.mqtt.packets import V5, Connack, Connect
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.mqtt.reasons import ProtocolError

NEVER_EXPIRES: Final = 0xFFFF_FFFF  # As a Session Expiry Interval (section 3.1.2.11.2).
MAX_CLIENT_ID_LENGTH: Final = 1024
# A client that takes packets of this size can take CONNACK's required properties.
CONNACK_FITS_BYTES: Final = 100


def check_connect(connect: Connect, version: int, limits: Limits) -> None:
    method = connect.properties.text(props.AUTHENTICATION_METHOD)
    if method is not None:
        detail = f"the authentication method {method!r} is unknown; use a password or a certificate"
        raise ProtocolError(reasons.BAD_AUTHENTICATION_METHOD, detail)
    if connect.properties.binary(props.AUTHENTICATION_DATA) is not None:
        raise ProtocolError(reasons.PROTOCOL_ERROR, "there is authentication data, but no method")
    if not connect.client_id and not connect.clean_start and version != V5:
        detail = "a persistent session needs a client identifier"
        raise ProtocolError(reasons.CLIENT_IDENTIFIER_NOT_VALID, detail)
    if len(connect.client_id) > MAX_CLIENT_ID_LENGTH:
        detail = f"a client identifier may have at most {MAX_CLIENT_ID_LENGTH} characters"
        raise ProtocolError(reasons.CLIENT_IDENTIFIER_NOT_VALID, detail)
    if connect.will is not None:
        check_message(connect.will.message, limits)
        check_properties(connect.will.message)


def limit_properties(limits: Limits) -> Properties:
    """Returns the properties that announce the broker's limits, without those that equal the standard's default."""
    properties = Properties()
    properties.add(props.RECEIVE_MAXIMUM, limits.receive_maximum)
    properties.add(props.MAXIMUM_PACKET_SIZE, int(limits.maximum_packet_size))
    if limits.topic_alias_maximum:
        properties.add(props.TOPIC_ALIAS_MAXIMUM, limits.topic_alias_maximum)
    if limits.maximum_qos < 2:
        properties.add(props.MAXIMUM_QOS, limits.maximum_qos)
    if not limits.retain_available:
        properties.add(props.RETAIN_AVAILABLE, 0)
    if not limits.wildcard_subscription_available:
        properties.add(props.WILDCARD_SUBSCRIPTION_AVAILABLE, 0)
    if not limits.subscription_identifier_available:
        properties.add(props.SUBSCRIPTION_IDENTIFIER_AVAILABLE, 0)
    if not limits.shared_subscription_available:
        properties.add(props.SHARED_SUBSCRIPTION_AVAILABLE, 0)
    return properties


def negotiate_session_expiry_s(connect: Connect, version: int, limits: Limits, connack: Properties) -> int:
    """Returns the Session Expiry Interval, and adds it to `connack` if it is less than the client asked for."""
    persistent_in_311 = version != V5 and not connect.clean_start
    requested_s = connect.properties.number(props.SESSION_EXPIRY, NEVER_EXPIRES if persistent_in_311 else 0)
    granted_s = min(requested_s, int(limits.maximum_session_expiry))
    if granted_s != requested_s:
        connack.add(props.SESSION_EXPIRY, granted_s)
    return granted_s


def negotiate_keep_alive_s(connect: Connect, version: int, limits: Limits, connack: Properties) -> int:
    """Returns the Keep Alive, and adds it to `connack` if it is not what the client asked for.

    MQTT 3.1.1 has no Server Keep Alive, so a client of that version keeps its own value.
    """
    maximum_s = limits.maximum_keep_alive
    if maximum_s is None or version != V5 or 0 < connect.keep_alive_s <= maximum_s:
        return connect.keep_alive_s
    connack.add(props.SERVER_KEEP_ALIVE, int(maximum_s))
    return int(maximum_s)


def assign_client_id(identity: Identity, random: Random, connack: Properties) -> str:
    """Returns an identifier for a client that gave none, and adds it to `connack` [MQTT-3.1.3-6]."""
    client_id = identity.name if isinstance(identity, DeviceIdentity) else f"auto-{random.randbytes(9).hex()}"
    connack.add(props.ASSIGNED_CLIENT_IDENTIFIER, client_id)
    return client_id


def check_connack_fits(connack: Properties, maximum_packet_size: int) -> None:
    """Refuses a client that CONNACK would be too large for, since CONNACK must be sent first [MQTT-3.2.0-1]."""
    if (
        maximum_packet_size < CONNACK_FITS_BYTES
        and len(encode(Connack(reasons.SUCCESS, False, connack))) > maximum_packet_size
    ):
        raise ProtocolError(reasons.PACKET_TOO_LARGE, "CONNACK does not fit the client's Maximum Packet Size")


def connack_can_carry(reason: int, version: int) -> bool:
    """Whether a CONNACK of this version can refuse for this reason. If not, the connection closes without one."""
    if version == V5:
        return reason not in (reasons.SERVER_SHUTTING_DOWN, reasons.MAXIMUM_CONNECT_TIME)
    bad_packet_reasons = (
        reasons.MALFORMED_PACKET,
        reasons.PROTOCOL_ERROR,
        reasons.TOPIC_NAME_INVALID,
        reasons.PACKET_TOO_LARGE,
    )
    return version != 0 and reason not in bad_packet_reasons
