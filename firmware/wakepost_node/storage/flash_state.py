"""What the device must still know after a power cut. It changes rarely, and lives in flash."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.storage.files import Files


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
        self.gateway: bool = get("gateway", False)  # whether the broker has told the time, as only ours does
        self.dropped: int = get("dropped", 0)

    def save(self) -> None:
        dropped = self.dropped
        self._files.store("notes", {name: value for name, value in self.__dict__.items() if name[0] != "_"})
        if self.dropped != dropped:  # to make room for this very write
            self.save()
