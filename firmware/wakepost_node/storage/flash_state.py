"""The state that must survive a power cut. It changes rarely, and is stored in the file `notes`."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.storage.files import Files


class FlashState:
    def __init__(self, files: "Files", flashed_config: "dict[str, Any]") -> None:
        self._files = files
        self._flashed_config = flashed_config
        get = (files.load("notes") or {}).get
        self.fingerprint: int | None = get("fingerprint")  # of the settings that the device last ran with
        self.alarms: dict[str, str] = get("alarms", {})  # "high" or "low", for each field in alarm
        self.errors: dict[str, str] = get("errors", {})  # what is wrong now, by sensor, pin or "config"
        self.outputs: dict[str, bool] = get("outputs", {})  # as last commanded
        self.totals: dict[str, int] = get("totals", {})  # of each pulse counter
        self.corrections: list[list[int]] = get("corrections", [])  # to timestamps; see `reporting.clock`
        # Wakepost's gateway is recognised by the `time` property in its CONNACK, which no other broker sends.
        self.broker_is_gateway: bool = get("gateway", False)
        self.dropped: int = get("dropped", 0)  # how many messages the backlogs have dropped for lack of room
        self.set_overrides(get("config", {}))

    def set_overrides(self, overrides: "dict[str, Any]") -> None:
        """`overrides` is the last valid `config` message. `config` is the flashed values with those on top."""
        self.overrides = overrides
        self.config = self._flashed_config.copy()
        self.config.update(overrides)

    def save(self) -> None:
        dropped = self.dropped
        document = {
            "fingerprint": self.fingerprint,
            "config": self.overrides,
            "alarms": self.alarms,
            "errors": self.errors,
            "outputs": self.outputs,
            "totals": self.totals,
            "corrections": self.corrections,
            "gateway": self.broker_is_gateway,
            "dropped": dropped,
        }
        self._files.save("notes", document)
        if self.dropped != dropped:  # readings were dropped to make room for this write
            self.save()
