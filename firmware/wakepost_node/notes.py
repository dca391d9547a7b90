"""What the device must still know after a power cut. It changes rarely, and lives in flash."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.files import Files
    from wakepost_node.memory import Memory

_SEQ_BLOCK = const(256)


class Notes:
    def __init__(self, files: "Files") -> None:
        self._files = files
        get = (files.load("notes") or {}).get
        self.fingerprint: int | None = get("fingerprint")  # of the settings that it last ran with
        self.config: dict[str, Any] = get("config", {})  # the last good one
        self.alarms: dict[str, str] = get("alarms", {})
        self.errors: dict[str, str] = get("errors", {})
        self.outputs: dict[str, bool] = get("outputs", {})
        self.totals: dict[str, int] = get("totals", {})
        self.corrections: list[list[int]] = get("corrections", [])  # see `clock`
        self.dropped: int = get("dropped", 0)

    def save(self) -> None:
        self._files.store("notes", {name: value for name, value in self.__dict__.items() if name[0] != "_"})


def next_seq(memory: "Memory", files: "Files") -> int:
    """Numbers are reserved in flash a block at a time, twice over so that damage to one file repeats none."""
    if memory.seq >= memory.reserved_seq:
        for name in ("seq.a", "seq.b"):
            files.store(name, memory.seq + _SEQ_BLOCK)
        memory.reserved_seq = memory.seq + _SEQ_BLOCK
    memory.seq += 1
    return memory.seq


def skip_reserved_seqs(memory: "Memory", files: "Files") -> None:
    """After a reset, any of them may have been used."""
    reserved = max(files.load("seq.a") or 0, files.load("seq.b") or 0)
    memory.seq = memory.reserved_seq = max(memory.seq, reserved)
