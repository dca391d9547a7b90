"""What the device says about itself."""

from wakepost_node import VERSION, const
from wakepost_node.payload import number
from wakepost_node.sensing import sensors

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.device import Device

BUILT_IN_COMMANDS = ("read", "reboot", "set", "status")


def state(device: "Device") -> "dict[str, Any]":
    settings, notes, config = device.settings, device.notes, device.config
    always = {
        "firmware": VERSION,
        "mode": settings.mode,
        "interval_s": config["interval_s"],
        "sample_s": min(config.get("sample_s", config["interval_s"]), config["interval_s"]),
        "diagnostics": config["diagnostics"],
        "sensors": sensors.units(device),
        "commands": sorted(list(BUILT_IN_COMMANDS) + settings.commands),
        "dropped": notes.dropped,
    }
    pulses = [options for options in settings.watched if options["driver"] == "pulse"]
    return _with_health(
        device,
        always,
        counters={sensors.label(options): options.get("unit", "pulses") for options in pulses},
        thresholds=config["thresholds"],
        alarms=notes.alarms,
        outputs={name: notes.outputs.get(name, False) for name in settings.outputs},
        errors=notes.errors,
    )


def diagnostics(device: "Device") -> "dict[str, Any]":
    memory = device.memory
    always = {"backlog": device.telemetry.count(), "failures": memory.failures}
    return _with_health(device, always, wake_ms=memory.wake_ms, error=memory.error.decode())


def _with_health(device: "Device", message: "dict[str, Any]", **unless_empty: object) -> "dict[str, Any]":
    unless_empty["battery"] = device.battery_v and float(number(device.battery_v, 2))
    unless_empty["signal"] = device.board.link.signal_dbm()
    message.update({key: value for key, value in unless_empty.items() if value})
    return message
