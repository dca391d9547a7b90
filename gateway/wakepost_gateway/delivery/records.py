"""Converts between a message and the record that it is stored as."""

from wakepost_gateway.mqtt.packets import NEVER, Message
from wakepost_gateway.store.records import MessageRecord


def message_record(message: Message) -> MessageRecord:
    expires_at = None if message.expires_at == NEVER else message.expires_at
    return message.topic, message.payload, message.qos, message.retain, message.properties, expires_at


def message_from(record: MessageRecord) -> Message:
    topic, payload, qos, retain, properties, expires_at = record
    return Message(topic, payload, qos, retain, properties, NEVER if expires_at is None else expires_at)
