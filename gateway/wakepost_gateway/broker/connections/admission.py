"""Accepts a client that has logged in: checks its will, finds or creates its session, and prepares CONNACK."""

from wakepost_gateway.broker.auth.authenticator import Peer
from wakepost_gateway.broker.auth.identity import DeviceIdentity, Identity
from wakepost_gateway.broker.connections import handshake
from wakepost_gateway.broker.connections.context import ConnectionContext
from wakepost_gateway.broker.sessions.session import Session
from wakepost_gateway.delivery.channel import Channel
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Connack, Connect, Will
from wakepost_gateway.mqtt.reasons import Refusal


class Admission:
    """What has been agreed with a client."""

    def __init__(self, session: Session, connack: Connack, expiry_s: int, keep_alive_s: int) -> None:
        self.session = session
        self.connack = connack
        self.expiry_s = expiry_s
        self.keep_alive_s = keep_alive_s


def admit(
    context: ConnectionContext, channel: Channel, peer: Peer, connect: Connect, identity: Identity
) -> Admission:
    """Raises `ProtocolError` if the client is refused. A change to stored state holds back the channel's output."""
    services, limits, sessions = context.services, context.limits, context.sessions
    properties = handshake.limit_properties(limits)
    expiry_s = handshake.negotiate_session_expiry_s(connect, channel.version, limits, properties)
    keep_alive_s = handshake.negotiate_keep_alive_s(connect, channel.version, limits, properties)
    client_id = connect.client_id or handshake.assign_client_id(identity, services.host.random, properties)
    identity = identity.for_client(client_id)
    handshake.check_connack_fits(properties, channel.maximum_packet_size)
    if (unix_time := services.clock.unix()) is not None:
        properties.add(props.USER_PROPERTY, ("time", str(int(unix_time))))
    elif not peer.psk_identity:
        # A device recognises the gateway by its key or by either property, and then repeats no QoS 2 message.
        properties.add(props.USER_PROPERTY, ("clock", "untrusted"))
    if connect.will is not None:
        message = connect.will.message
        # With its pre-shared key, a device saves bytes by leaving out its prefix.
        if peer.psk_identity and message.topic == "status" and isinstance(identity, DeviceIdentity):
            message.topic = identity.prefix() + message.topic
        _check_will(context, connect.will, identity, connect.client_id)

    previous, durable = sessions.by_client.get(client_id), expiry_s > 0
    resumed = sessions.resume(client_id, identity, connect.clean_start, durable, context.statistics.connected)
    session = resumed or sessions.create(client_id, identity, durable)
    # A device's usual wake resumes with the same expiry and will, so its CONNACK need not wait for the disk.
    unchanged = resumed is not None and session.has_expiry_and_will(expiry_s, connect.will)
    if not unchanged and (session.durable or (previous is not None and previous.durable)):
        channel.wait_for(services.journal.require())
    return Admission(
        session, Connack(reasons.SUCCESS, resumed is not None, properties), expiry_s, keep_alive_s
    )


def _check_will(context: ConnectionContext, will: Will, identity: Identity, client_id: str) -> None:
    """Only a device is refused for a will outside its rights. Any other such will is dropped when it is due."""
    route = context.router.route(will.message.topic)
    try:
        identity.check_publish(route)
    except Refusal as refusal:
        if isinstance(identity, DeviceIdentity):
            raise
        text = f"its will is going to be dropped: {refusal.detail}"
        context.services.events.emit("refusal", text, client_id, refusal.reason_code)
    context.will_quota.check_room(will)
