"""Queues all retained messages again when the cloud has lost the session, since it may have lost those too."""

from collections.abc import Callable

from wakepost_gateway.bridge.session import Session
from wakepost_gateway.bridge.spool.spool import TypeQueue
from wakepost_gateway.bridge.uplink.sender import NEXT_TURN_S, Sender
from wakepost_gateway.config.types import MessageType, TypeTable
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.runtime.sliced_job import SlicedJob
from wakepost_gateway.services import Services

TOPICS_PER_SLICE = 500

# Returns the local broker's retained messages that match a filter.
FindRetained = Callable[[str], list[Message]]


class RetainedResync:
    def __init__(
        self,
        services: Services,
        types: TypeTable,
        find_retained: FindRetained,
        sender: Sender,
        session: Session,
    ) -> None:
        self._types = types
        self._find_retained = find_retained
        self._sender = sender
        self._session = session
        self._remaining: list[tuple[TypeQueue, str]] = []  # Each topic, with its type's queue.
        self._job = SlicedJob(services.timers, services.clock, self._queue_slice, NEXT_TURN_S)

    def start(self) -> None:
        self._remaining = [
            (type_queue, message.topic)
            for type_queue in self._sender.spool.type_queues.values()
            if self._needs_resync(type_queue.type)
            for message in self._find_retained(self._types.topic_filter(type_queue.type))
            if self._types.type_of(message.topic) is type_queue.type
        ]
        self._session.record.resyncing = True
        self._job.run_now()

    def _needs_resync(self, message_type: MessageType) -> bool:
        # Before the first session nothing has been sent, so a type that spools every message still has them all.
        may_have_been_sent = message_type.retain and self._session.record.established
        return message_type.way == "up" and (message_type.latest_only or may_have_been_sent)

    def _queue_slice(self) -> bool:
        spool = self._sender.spool
        for type_queue, topic in self._remaining[-TOPICS_PER_SLICE:]:
            type_queue.latest.forget_cloud_value(topic)
            if not type_queue.latest.is_waiting(topic):
                for message in self._find_retained(topic):
                    spool.add(type_queue, message, type_queue.qos)
        del self._remaining[-TOPICS_PER_SLICE:]
        spool.invalidate_size()
        self._sender.send_soon()
        if not self._remaining:
            self._session.record.resyncing = False
            self._session.save()
        return bool(self._remaining)
