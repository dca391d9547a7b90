"""Builds the JSON of the `state` and `diagnostics` messages."""

from wakepost_node import VERSION, const
from wakepost_node.payload import AS_TYPED, encode, number
from wakepost_node.sensing.sensors import label
from wakepost_node.sensing.units import telemetry_units

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board
    from wakepost_node.settings import Settings
    from wakepost_node.storage.store import Store


def command_names(settings: "Settings") -> list[str]:
    """The built-in commands and the user's."""
    return sorted(["read", "reboot", "set", "status"] + settings.commands)


def state(board: "Board", store: "Store", battery_v: float | None) -> str:
    settings, flash_state = board.settings, store.flash_state
    config = flash_state.config
    message = {
        "firmware": VERSION,
        "config_version": 2,  # firmware 0.1.0 has none, and refuses for, change, offset and scale
        "mode": settings.mode,
        "interval_s": config["interval_s"],
        "sample_s": min(config.get("sample_s", config["interval_s"]), config["interval_s"]),
        "diagnostics": config["diagnostics"],
        "sensors": telemetry_units(board),
        "commands": command_names(settings),
        "dropped": flash_state.dropped,
    }
    counters = [options for options in settings.watched if options["driver"] == "pulse"]
    optional = {
        "cutoff_v": settings.cutoff_v != 3.2 and settings.cutoff_v,
        "build": board.build(),
        "revision": flash_state.revision,
        "counters": {label(options): options.get("unit", "pulses") for options in counters},
        "thresholds": config["thresholds"],
        "alarms": flash_state.alarms,
        "outputs": {name: flash_state.outputs.get(name, False) for name in settings.outputs},
        "errors": flash_state.errors,
        "damaged": flash_state.damaged,
    }
    board.unload_overlays()  # this is when a wake has the most code loaded
    return _encode(board, battery_v, message, optional)


def diagnostics(board: "Board", store: "Store", battery_v: float | None) -> str:
    rtc = store.rtc
    message = {"backlog": store.telemetry.count(), "failures": rtc.failures}
    phases = dict(zip("boot import sample join connect exchange leave".split(), rtc.extra.get("phases", ())))  # noqa: SIM905
    optional = {"wake_ms": rtc.wake_ms, "phases_ms": phases, "error": rtc.last_error.decode()}
    return _encode(board, battery_v, message, optional)


def phases_ms(board: "Board", ticks: tuple[int, int, int, int, int]) -> list[int]:
    """How long each phase took, in a wake whose radio has just stopped. The next `diagnostics` message has them."""
    reset, booted, loaded = board.startup_ticks()
    sampled, started, joined, connected, exchanged = ticks
    return [
        booted - reset,
        loaded - booted + started - sampled,  # the code that reports is loaded after sampling
        sampled - loaded,
        joined - started,
        connected - joined,
        exchanged - connected,
        board.ticks_ms() - exchanged,
    ]


def _encode(
    board: "Board", battery_v: float | None, message: "dict[str, Any]", optional: "dict[str, Any]"
) -> str:
    """Adds the battery, the signal and the `optional` values to `message`, leaving out any that is empty."""
    optional["battery"] = battery_v and float(number(battery_v, 2))
    optional["signal"] = board.link.signal_dbm()
    message.update({key: value for key, value in optional.items() if value})
    return encode(message, AS_TYPED)
