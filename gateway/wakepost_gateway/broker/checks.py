"""Checks that several parts of the broker share: the MQTT features that `[limits]` can turn off, and the disk."""

from wakepost_gateway.config.schema import Limits
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import ProtocolError, Refusal
from wakepost_gateway.mqtt.topics import SHARE, has_wildcard
from wakepost_gateway.store.journal import Journal


def check_message(message: Message, limits: Limits) -> None:
    """Raises `ProtocolError` if the message's QoS or retain flag is turned off."""
    if message.qos > limits.maximum_qos:  # [MQTT-3.2.2-11], [MQTT-3.2.2-12]
        raise ProtocolError(reasons.QOS_NOT_SUPPORTED, f"the highest QoS here is {limits.maximum_qos}")
    if message.retain and not limits.retain_available:  # [MQTT-3.2.2-13], [MQTT-3.2.2-14]
        raise ProtocolError(reasons.RETAIN_NOT_SUPPORTED, "retained messages are turned off")


def check_filter_supported(topic_filter: str, limits: Limits) -> None:
    """Raises `Refusal` if the filter is shared or has a wildcard, and that feature is turned off."""
    if topic_filter.startswith(SHARE) and not limits.shared_subscription_available:
        raise Refusal(reasons.SHARED_SUBSCRIPTIONS_NOT_SUPPORTED, "shared subscriptions are turned off")
    if has_wildcard(topic_filter) and not limits.wildcard_subscription_available:
        raise Refusal(reasons.WILDCARD_SUBSCRIPTIONS_NOT_SUPPORTED, "wildcard subscriptions are turned off")


def check_disk(
    journal: Journal, reason: int = reasons.QUOTA_EXCEEDED, size: int = 0, priority: str = "first"
) -> None:
    """Raises `Refusal` if the disk is full or failing. Call it before accepting anything that must be stored."""
    if journal.failure:
        raise Refusal(reason, f"the gateway cannot write to its disk: {journal.failure}")
    if not journal.admit(size, priority):
        raise Refusal(reason, "the gateway's disk is full")
