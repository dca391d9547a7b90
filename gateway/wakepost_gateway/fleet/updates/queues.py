"""Each device's queue of over-the-air updates, and the gateway's side of the exchange that delivers them.

An update's package, and a board's description of itself, are bytes that only the `wakepost` command and the firmware
read. Each is stored once however many devices have it. A package may hold a password, so only its devices get it.
`docs/design/on-the-board.md` gives the exchange.
"""

from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct, json, structs

from wakepost_gateway.broker.broker import Broker
from wakepost_gateway.broker.connections.update_topic import UPDATE_TOPIC
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.payloads import read_state, reader
from wakepost_gateway.fleet.updates.records import BOARDS, ENDED, UPDATE_FILES, BoardRecord, Phase, Progress
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.store.blobs import Blobs

MAX_PACKAGE_BYTES = 512_000
MAX_QUEUED = 8
MAX_CAUSE_LENGTH = 200
# A device takes packets of up to 1,024 bytes, but a nearly full heap may not have two free blocks of that size.
CHUNK_BYTES = 750
CHUNKS_PER_ANSWER = 16
REFERENCE_BYTES = 250  # Roughly what a board costs in memory, for each file that it refers to.
PROMPT_AGAIN_S = 300

_CHANGED = -1  # As a board's revision: its `state` has shown one that is not on record.
_OUT_OF_MEMORY = b"!"  # From a device, in place of its status.
_Count = Annotated[int, Meta(ge=0, le=2**40)]


class _Status(Struct):
    """What a device says of itself, and of the last update that it was offered."""

    revision: _Count
    serial: _Count = 0
    id: str = ""
    phase: Literal["downloading", "retrying", "confirmed", "rolled back", "failed"] = "downloading"
    cause: str = ""
    received: _Count = 0
    low_battery: bool = False
    busy: bool = False  # It has just confirmed an update, and takes no other until it has restarted.


_read_status = reader(_Status)


class Updates:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._journal = broker.services.journal
        self._boards: dict[str, BoardRecord] = {}
        self.files = Blobs(self._journal, UPDATE_FILES)  # Packages and descriptions.
        self._files_of: dict[str, tuple[str, ...]] = {}  # By device: the ids of the files that it needs.
        self._to_prompt: set[str] = set()  # See `_prompt_later`.
        self._timer = broker.services.timers.new(self._prompt_all)
        # Each is called with a device's name and one of its updates, whenever that enters a new phase.
        self.listeners: list[Callable[[str, Progress], None]] = []
        # Each is called with a device's name when it has described itself, or has shown that it cannot.
        self.report_listeners: list[Callable[[str], None]] = []
        for name, board in BOARDS.scan(self._journal):
            self._boards[name] = board
            self._count(name)
        broker.update_topic.service = self
        broker.watch(f"{broker.types.site}/+/state", self._on_state)

    def description(self, name: str) -> bytes | None:
        """The board as it will be after its queued updates, or None if it has not described itself."""
        return self.files.get(self.description_id(name)) or None

    def description_id(self, name: str) -> str:
        """An update does not count if it was built on one that has since been cancelled or has failed."""
        if (board := self._boards.get(name)) is None:
            return ""
        description = board.description
        for update in board.queue:
            description = update.after if update.before == description else description
        if not self.files.size(description):
            board.revision = _CHANGED  # Damage has taken it, so ask the board again.
            return ""
        return description

    def queued(self, name: str) -> list[Progress]:
        return list(self._boards[name].queue) if name in self._boards else []

    def last(self, name: str) -> Progress | None:
        """The latest of the device's updates that has ended."""
        return self._boards[name].last if name in self._boards else None

    def add(self, package: bytes) -> str:
        """Stores a package, and returns its id. It is deleted once no queue holds it."""
        if len(package) > MAX_PACKAGE_BYTES:
            raise UserError(f"The update has {len(package):,} bytes, and the limit is {MAX_PACKAGE_BYTES:,}.")
        return self.files.add(package)

    def offer(self, name: str, update_id: str, after: bytes) -> int:
        """Queues a package for a device, and returns its serial. `after` is the description that it leads to."""
        serial = self.hold(name, update_id, self.files.add(after))
        self.release(name, serial)
        return serial

    def hold(self, name: str, update_id: str, after_id: str) -> int:
        """Like `offer`, but the update is not sent until `release`."""
        return self._queue(name, update_id, self.files.size(update_id), after_id, "held")

    def revert(self, name: str, serial: int) -> int:
        """Queues a return to what the device ran before the update `serial`, and returns the new serial."""
        update = self._boards[name].confirmed if name in self._boards else None
        if update is None or update.serial != serial:
            raise UserError(f"{name} can revert only the last update that it confirmed.")
        return self._queue(name, update.update_id, 0, update.replaced, "waiting")

    def release(self, name: str, serial: int) -> None:
        if (update := self._find(name, serial)) and update.phase == "held":
            self._set_phase(name, update, "waiting")
            self._prompt(name)

    def cancel(self, name: str, serial: int) -> bool:
        """Returns False if it is too late, since the update has ended or is on trial."""
        if not (update := self._find(name, serial)) or update.phase == "trial":
            return False
        self._set_phase(name, update, "cancelled")
        self._prompt(name)
        return True

    def forget(self, name: str) -> None:
        for update in reversed(self.queued(name)):
            self._set_phase(name, update, "cancelled", "the device was removed")
        if self._boards.pop(name, None):
            BOARDS.delete(self._journal, name)
            self._count(name)

    def has_news(self, device: str) -> bool:
        board = self._boards.get(device)
        return board is not None and (board.revision == _CHANGED or self._current(device) is not None)

    def answer(self, device: str, attachment: bytes, message: bytes) -> list[Message]:
        """Records a device's status, and returns what it needs next. `attachment` is its description, if asked for."""
        if message == _OUT_OF_MEMORY:
            self._give_up(device)
        if (status := _read_status(message)) is None:
            return []
        board = self._boards.setdefault(device, BoardRecord([]))
        board.serial = max(board.serial, status.serial)
        if attachment:
            board.description, board.revision = self.files.add(attachment), status.revision
        elif (update := self._current(device)) and (update.serial, update.phase) == (status.serial, "trial"):
            _note_trial(board, update, status)
        self._save(device)
        if board.revision != status.revision or not self.files.get(board.description):
            return [Message(UPDATE_TOPIC, b"D")]
        if attachment:
            self._announce_report(device)
        answers = [Message(UPDATE_TOPIC, payload) for payload in self._advance(device, status)]
        if answers and answers[0].payload == b"T":
            # Commit first, or after a restart an update that is on trial could be cancelled.
            answers[0].batch = self._journal.require()
        return answers

    def _give_up(self, name: str) -> None:
        """Ends the device's update, and asks for nothing more, since even that takes memory that it lacks."""
        if board := self._boards.get(name):
            board.revision = max(board.revision, 0)  # Its next `state` has it asked again.
            self._save(name)
        if update := self._current(name):
            self._set_phase(name, update, "failed", "the board ran out of memory again and again")

    def _advance(self, name: str, status: _Status) -> list[bytes]:
        """Ends each update that the status shows to be over, and returns the messages for the next."""
        cause = status.cause[:MAX_CAUSE_LENGTH]
        while update := self._current(name):
            has_offer = (status.serial, status.id) == (update.serial, update.update_id)
            if has_offer and status.phase in ENDED:
                self._set_phase(name, update, status.phase, cause)
            elif not has_offer and status.serial >= update.serial:
                self._set_phase(name, update, "failed", "the board has had a later update")
            elif update.size and not self.files.get(update.update_id):
                self._set_phase(name, update, "failed", "the gateway's copy of the update is damaged")
            elif has_offer and status.phase == "retrying" and update.phase == "trial":
                self._set_phase(name, update, "retrying", cause)
                self._prompt_later(name)
                break
            elif status.busy:
                break
            elif status.low_battery:
                self._set_phase(name, update, "low battery")
                self._prompt_later(name)
                break
            else:
                return self._deliver(name, update, status.received if has_offer else None)
        return []

    def _deliver(self, name: str, update: Progress, received: int | None) -> list[bytes]:
        """`received` is None if the device has yet to get the offer."""
        update.received = start = min(received or 0, update.size)
        if received == update.size:
            update.replaced = self._boards[name].description
            self._save(name)
            self._set_phase(name, update, "trial")
            return [b"T"]
        self._set_phase(name, update, "downloading")
        offer = {"serial": update.serial, "id": update.update_id, "size": update.size}
        payloads = [b"O" + json.encode(offer)] if received is None else []
        for at in range(start, update.size, CHUNK_BYTES)[:CHUNKS_PER_ANSWER]:
            payloads.append(b"C" + at.to_bytes(4) + self.files.get(update.update_id)[at : at + CHUNK_BYTES])
        return payloads

    def _queue(self, name: str, update_id: str, size: int, after: str, phase: Phase) -> int:
        if (board := self._boards.get(name)) is None:
            raise UserError(f"{name} has not yet told the gateway what it runs.")
        check_room(name, len(board.queue))
        board.serial += 1
        board.queue.append(Progress(board.serial, update_id, size, self.description_id(name), after, phase))
        self._save(name)
        self._prompt(name)
        return board.serial

    def _set_phase(self, name: str, update: Progress, phase: Phase, cause: str = "") -> None:
        if update.phase == phase:
            return
        board, update.phase, update.cause = self._boards[name], phase, cause
        if phase in ENDED:
            board.queue.remove(update)
            board.last = update
        if phase == "confirmed":
            board.confirmed = update if update.size else None
        if phase in ("rolled back", "failed"):
            self._broker.services.events.emit("notice", f"the update {phase}: {cause}", name)
        self._save(name)
        for listener in self.listeners:
            listener(name, structs.replace(update))

    def _find(self, name: str, serial: int) -> Progress | None:
        return next((update for update in self.queued(name) if update.serial == serial), None)

    def _current(self, name: str) -> Progress | None:
        """The first in the device's queue, unless that is held."""
        board = self._boards.get(name)
        return board.queue[0] if board and board.queue and board.queue[0].phase != "held" else None

    def _on_state(self, message: Message) -> None:
        name = self._broker.types.device_of(message.topic)
        if name in self._broker.authenticator.accounts.devices and (state := read_state(message.payload)):
            board = self._boards.get(name)
            if not state.build:
                self._announce_report(name)
            elif board is None or board.revision != state.revision:
                self._boards.setdefault(name, BoardRecord([])).revision = _CHANGED
                self._save(name)
                self._prompt(name)

    def _announce_report(self, name: str) -> None:
        for listener in self.report_listeners:
            listener(name)

    def _prompt(self, name: str) -> None:
        if (session := self._broker.sessions.by_client.get(name)) is not None:
            self._broker.update_topic.prompt(session)

    def _prompt_later(self, name: str) -> None:
        """A device that sleeps is prompted at its next connection. This is for one that stays connected."""
        if not self._to_prompt:
            self._timer.set(self._broker.services.clock.now + PROMPT_AGAIN_S)
        self._to_prompt.add(name)

    def _prompt_all(self) -> None:
        names, self._to_prompt = self._to_prompt, set()
        for name in sorted(names):
            self._prompt(name)

    def _save(self, name: str) -> None:
        BOARDS.put(self._journal, name, self._boards[name])
        self._count(name)

    def _count(self, name: str) -> None:
        """Notes which files the device needs now, deletes any that no device needs, and updates the memory budget."""
        old = self._files_of.pop(name, ())
        if name in self._boards:
            self._files_of[name] = _needed_files(self._boards[name])
        new = self._files_of.get(name, ())
        self._broker.services.memory.devices += REFERENCE_BYTES * (len(new) - len(old))
        self.files.replace_references(old, new)


def check_room(name: str, waiting: int) -> None:
    """Raises `UserError` if a device with this many updates waiting may not have another."""
    if waiting >= MAX_QUEUED:
        raise UserError(f"{name} already has {MAX_QUEUED} updates waiting, which is the limit.")


def _note_trial(board: BoardRecord, update: Progress, status: _Status) -> None:
    """Works out the description after a trial, which saves asking for it. In any doubt it changes nothing.

    A link may break before the board answers, so the same status must lead to the same conclusion when it is repeated.
    """
    if board.description != update.replaced:
        return
    if status.phase in ("rolled back", "retrying"):
        board.revision = status.revision
    elif status.phase == "confirmed" and update.before == update.replaced:
        board.description, board.revision = update.after, status.revision


def _needed_files(board: BoardRecord) -> tuple[str, ...]:
    queued = [key for update in board.queue for key in (update.update_id, update.after, update.replaced)]
    revert_to = board.confirmed.replaced if board.confirmed else ""
    return tuple(filter(None, [board.description, revert_to, *queued]))
