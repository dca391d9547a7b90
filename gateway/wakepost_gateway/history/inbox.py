"""Stores each reading, unparsed, in the commit that its acknowledgement waits for. It is archived later, in bulk.

This runs for every reading, so it does as little as it can.
"""

from collections.abc import Callable
from typing import Final

from wakepost_gateway.history.records import GATEWAY_CLOCK, INBOX_PAGE, INBOX_STATE, InboxPage, InboxState
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.services import Services

MAX_READING_BYTES: Final = 16_384
MAX_INBOX_BYTES: Final = 256_000_000
PAGE_MESSAGES: Final = 128
MESSAGE_BYTES: Final = 150  # Roughly what a message costs in memory, beyond its own size.


class Inbox:
    """A queue of pages, numbered from `state.first_page` up to `next_page`."""

    def __init__(self, services: Services, archived_pages: int, system_time: Callable[[], float]) -> None:
        """`system_time` reads the wall clock, whether or not it is trusted."""
        self._journal, self._clock, self._memory = services.journal, services.clock, services.memory
        self._problems = services.problems
        self._system_time = system_time
        self._unsaved: list[tuple[str, bytes, float]] = []
        self._skipped = 0
        self.state = INBOX_STATE.get(self._journal) or InboxState()
        self.size_bytes = 0
        first, end = -1, 0
        for key, data in self._journal.scan(INBOX_PAGE.prefix):
            number = int(key[len(INBOX_PAGE.prefix) :])
            first, end = number if first < 0 else min(first, number), max(end, number + 1)
            self.size_bytes += len(data)
        self.next_page: int = max(end, archived_pages, self.state.first_page)
        self.state.first_page = self.next_page if first < 0 else first

    def add(self, message: Message) -> None:
        """The publisher has already checked that the disk has room, unless the message is at QoS 0."""
        journal = self._journal
        has_room = message.qos > 0 or (not journal.failure and journal.admit(message.size, "last"))
        if has_room and len(message.payload) <= MAX_READING_BYTES and self.size_bytes < MAX_INBOX_BYTES:
            self._unsaved.append((message.topic, message.payload, self._clock.now))
            self._memory.unsaved += message.size + MESSAGE_BYTES
        else:
            self._skipped += 1
        journal.touch(self)

    def save(self) -> None:
        self.check_clock()
        messages, self._unsaved = self._unsaved, []
        for start in range(0, len(messages), PAGE_MESSAGES):
            part = messages[start : start + PAGE_MESSAGES]
            page = InboxPage(self.state.unix_offset, self.state.time_source, part)
            self.size_bytes += INBOX_PAGE.put(self._journal, str(self.next_page), page)
            self.next_page += 1
        if self._skipped:
            skipped, self._skipped = self._skipped, 0
            self._problems.add("history-skipped", "warning", skipped, _describe_skipped)

    def read(self, start: int, end: int, max_bytes: int) -> tuple[list[tuple[int, InboxPage]], int]:
        """The first pages of a range with their numbers, and the number after them. A lost page is left out."""
        pages: list[tuple[int, InboxPage]] = []
        while start < end and max_bytes > 0:
            if (page := INBOX_PAGE.get(self._journal, str(start))) is not None:
                pages.append((start, page))
                max_bytes -= sum([len(message[1]) + MESSAGE_BYTES for message in page.messages])
            start, max_bytes = start + 1, max_bytes - MESSAGE_BYTES
        return pages, start

    def delete_before(self, end: int) -> None:
        for number in range(self.state.first_page, end):
            self.size_bytes -= INBOX_PAGE.size(self._journal, str(number))
            INBOX_PAGE.delete(self._journal, str(number))
        self.state.first_page = end
        if end == self.next_page:
            self.size_bytes = 0  # The size of a lost page could not be subtracted.
        self._save_state()

    def next_correction(self) -> tuple[int, int] | None:
        """A time source whose rows can now be moved, newest first, and by how many seconds.

        For one that a reboot has interrupted, that is the most that it can be.
        """
        state, due = self.state, dict(self.state.corrections)
        if state.time_source == GATEWAY_CLOCK:
            due.update(
                {source: round(state.unix_offset - offset) for source, offset in state.interrupted.items()}
            )
        return max(due.items()) if due else None

    def finish_correction(self, time_source: int) -> None:
        self.state.corrections.pop(time_source, None)
        self.state.interrupted.pop(time_source, None)
        self._save_state()

    def check_clock(self) -> None:
        """Updates the offset that dates new messages, and notes a correction when an untrusted clock is set."""
        state, clock = self.state, self._clock
        unix, was_trusted = clock.unix(), state.time_source == GATEWAY_CLOCK
        is_same_period = not was_trusted and state.unmeasured_gap_at == clock.unmeasured_gap_at
        if not was_trusted and not is_same_period:
            state.interrupted[state.time_source] = state.unix_offset
        if unix is not None:
            if is_same_period:
                state.corrections[state.time_source] = round(unix - clock.now - state.unix_offset)
            state.unix_offset, state.time_source = unix - clock.now, GATEWAY_CLOCK
            if not was_trusted:
                self._save_state()
        elif not is_same_period:  # The date is at least what it was before the reboot.
            state.unix_offset = max(state.unix_offset, self._system_time() - clock.now)
            state.time_source = (
                max([GATEWAY_CLOCK + self.next_page, *state.corrections, *state.interrupted]) + 1
            )
            state.unmeasured_gap_at = clock.unmeasured_gap_at
            self._save_state()

    def _save_state(self) -> None:
        INBOX_STATE.put(self._journal, "", self.state)


def _describe_skipped(count: int) -> str:
    return (
        f"Readings are missing from the history: {count:,}. They were larger than 16 kB, or came while the disk "
        "was full or the history was too far behind"
    )
