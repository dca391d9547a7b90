"""Checks that several parts of the broker share."""

from wakepost_gateway.config.schema import Limits
from wakepost_gateway.mqtt import reasons
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.mqtt.reasons import ProtocolError


def check_message(message: Message, limits: Limits) -> None:
    if message.qos > limits.maximum_qos:  # [MQTT-3.2.2-11], [MQTT-3.2.2-12]
        raise ProtocolError(reasons.QOS_NOT_SUPPORTED, f"the highest QoS here is {limits.maximum_qos}")
    if message.retain and not limits.retain_available:  # [MQTT-3.2.2-13], [MQTT-3.2.2-14]
        raise ProtocolError(reasons.RETAIN_NOT_SUPPORTED, "retained messages are turned off")
