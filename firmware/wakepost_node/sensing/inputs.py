"""The pins that wake the board: pulse counters, and contacts whose changes are reported at once."""

from wakepost_node import const
from wakepost_node.payload import describe
from wakepost_node.sensing.sensors import label

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.device import Device


def watch(device: "Device") -> bool:
    """Counts pulses. Returns whether a contact has changed."""
    memory = device.memory
    changed = False
    for index, options in enumerate(device.settings.watched):
        is_pulse = options["driver"] == "pulse"
        pin = options["pin"]
        try:
            level, changes = device.board.pins.watch(pin, options.get("pull", "up" if is_pulse else None))
        except (OSError, ValueError) as error:
            device.set_error("pin %d" % pin, describe(error))
            continue
        before = level if memory.lost else memory.levels[index]
        changes += (before + changes + level) & 1  # one that fell between waking and watching
        memory.levels[index] = level
        if is_pulse:
            memory.pulses[index] += (changes + before) // 2  # falling edges
        elif changes:
            changed = True
    memory.lost = False
    return changed


def count(device: "Device") -> None:
    """Makes a `count` message, if a total has changed."""
    memory, totals = device.memory, device.notes.totals
    pulses = {
        label(options): memory.pulses[index]
        for index, options in enumerate(device.settings.watched)
        if options["driver"] == "pulse"
    }
    if any(new or name not in totals for name, new in pulses.items()):
        # In this order, a reset may lose pulses but never counts them twice, or lets a total fall.
        memory.pulses = [0, 0]
        device.remember()
        for name, new in pulses.items():
            totals[name] = totals.get(name, 0) + new
        device.notes.save()
        device.add(device.counts, {name: str(totals[name]) for name in pulses})
