"""Queues all retained state again, for a cloud that has lost the session and so may have lost that too."""

from collections.abc import Callable

from wakepost_gateway.bridge.spool.spool import TypeQueue
from wakepost_gateway.bridge.uplink.sender import NEXT_TURN_S, Sender
from wakepost_gateway.bridge.uplink.session import Session
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.services import Services

TOPICS_A_TURN = 500

Retained = Callable[[str], list[Message]]  # What the local broker retains under a filter.


class RetainedResync:
    def __init__(
        self, services: Services, types: TypeTable, retained: Retained, sender: Sender, session: Session
    ) -> None:
        self._clock = services.clock
        self._types = types
        self._retained = retained
        self._sender = sender
        self._session = session
        self._left: list[tuple[TypeQueue, str]] = []
        self._timer = services.timers.new(self._work)

    def start(self) -> None:
        """Before the first session, a lane that keeps every message still has its retained ones."""
        record = self._session.record
        self._left = [
            (lane, message.topic)
            for lane in self._sender.spool.lanes.values()
            if lane.kind.way == "up" and (lane.kind.latest_only or (lane.kind.retain and record.begun))
            for message in self._retained(self._types.topic_filter(lane.kind))
            if self._types.type_of(message.topic) is lane.kind
        ]
        record.restating = True
        self._work()

    def _work(self) -> None:
        spool = self._sender.spool
        for lane, topic in self._left[-TOPICS_A_TURN:]:
            if not lane.latest.doubt(topic):
                for message in self._retained(topic):
                    spool.add(lane, message, lane.qos)
        del self._left[-TOPICS_A_TURN:]
        spool.recount()
        self._sender.wake()
        if self._left:
            self._timer.set(self._clock.now + NEXT_TURN_S)
        else:
            self._session.record.restating = False
            self._session.save()
