"""The state that must survive a power cut. It changes rarely, and is stored in `notes` and again in `notes.copy`.

Keys that this firmware does not know are kept, for a later firmware that the board may return to.
"""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.storage.files import Files


class FlashState:
    def __init__(self, files: "Files", flashed_config: "dict[str, Any]") -> None:
        self._files = files
        self._flashed_config = flashed_config
        document = files.load("notes")
        self.was_damaged = document is None and bool(files.read("notes") or files.read("notes.copy"))
        document = document or files.load("notes.copy") or {}
        get = document.get
        # Of the settings that the device last ran with. Firmware 0.1.0 keeps its own under another key, and drops
        # keys that it does not know, so each of the two notices when the other has run.
        # It is 0 from an update's installation until that is confirmed or rolled back.
        self.fingerprint: int | None = get("settings")
        self.revision: int = get("revision", 0)  # chosen anew with each change of the settings or the build
        self.from_first_release = "fingerprint" in document
        # See `storage.seq_offsets`. Firmware 0.1.0 published its messages with no offset.
        self.seq_offsets: list[list[Any]] = get("offsets", [[0, 0 if self.from_first_release else None]])
        self.alarms: dict[str, str] = get("alarms", {})  # "high" or "low", for each field in alarm
        self.errors: dict[str, str] = get("errors", {})  # what is wrong now, by sensor, pin or "config"
        self.outputs: dict[str, bool] = get("outputs", {})  # as last commanded
        self.totals: dict[str, int] = get("totals", {})  # of each pulse counter
        self.corrections: list[list[int]] = get("corrections", [])  # to timestamps; see `reporting.clock`
        # Wakepost's gateway is recognised by its pre-shared key, or by the `time` or `clock` property in its CONNACK.
        self.broker_is_gateway: bool = get("gateway", False)
        # how many messages the backlogs have lost, to overflow or damage
        self.dropped: int = get("dropped", 0)
        self.damaged: int = get("damaged", 0)  # how often damage has been found in flash
        self.set_overrides(get("config", {}))

    def set_overrides(self, overrides: "dict[str, Any]") -> None:
        """`overrides` is the last valid `config` message. `config` is the flashed values with those on top."""
        self.overrides = overrides
        self.config = self._flashed_config.copy()
        self.config.update(overrides)
        flashed = self._flashed_config.get("thresholds", {})
        if "thresholds" in overrides and any(
            "offset" in rule or "scale" in rule for rule in flashed.values()
        ):
            from wakepost_node.config import keep_calibration

            self.config["thresholds"] = keep_calibration(flashed, overrides["thresholds"])

    def save(self) -> None:
        dropped = self.dropped
        document = self._files.load("notes") or self._files.load("notes.copy") or {}
        document.pop("fingerprint", None)
        document.update(
            {
                "settings": self.fingerprint,
                "revision": self.revision,
                "offsets": self.seq_offsets,
                "config": self.overrides,
                "alarms": self.alarms,
                "errors": self.errors,
                "outputs": self.outputs,
                "totals": self.totals,
                "corrections": self.corrections,
                "gateway": self.broker_is_gateway,
                "dropped": dropped,
                "damaged": self.damaged,
            }
        )
        for name in ("notes", "notes.copy"):
            self._files.save(name, document)
        if self.dropped != dropped:  # readings were dropped to make room for this write
            self.save()

    def check_copy(self) -> None:
        """Replaces a copy that is damaged or out of date, before it is needed."""
        if self._files.read("notes.copy") != self._files.read("notes"):
            self.save()
