"""The pins that wake the board: pulse counters, and contacts whose changes are reported at once."""

from wakepost_node import const
from wakepost_node.payload import describe
from wakepost_node.sensing.sensors import label

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

    from wakepost_node.board import Board
    from wakepost_node.storage.store import Store


def poll(board: "Board", store: "Store", levels_known: bool) -> bool:
    """Counts new pulses, and returns whether a contact has changed.

    `levels_known` is false at the first poll after RTC memory was lost, when there is no level to compare with.
    """
    rtc = store.rtc
    contact_changed = False
    for index, options in enumerate(board.settings.watched):
        is_pulse = options["driver"] == "pulse"
        pin = options["pin"]
        try:
            level, edges = board.pins.watch(pin, options.get("pull", "up" if is_pulse else None))
        except (OSError, ValueError) as error:
            store.set_error("pin %d" % pin, describe(error))
            continue
        previous = rtc.levels[index] if levels_known else level
        # If the counted edges do not lead to the present level, one was missed while the board was booting.
        edges += (previous + edges + level) & 1
        rtc.levels[index] = level
        if is_pulse:
            rtc.pulses[index] += (edges + previous) // 2  # the falling ones
        elif edges:
            contact_changed = True
    return contact_changed


def update_totals(store: "Store", watched: "list[dict[str, Any]]") -> None:
    """Moves the pulses from RTC memory to the totals in flash, and adds a `count` message if a total changed."""
    rtc, totals = store.rtc, store.flash_state.totals
    pulses = {
        label(options): rtc.pulses[index]
        for index, options in enumerate(watched)
        if options["driver"] == "pulse"
    }
    if any(new or name not in totals for name, new in pulses.items()):
        # In this order, a reset may lose pulses but never counts them twice, or lets a total fall.
        rtc.pulses = [0, 0]
        rtc.save()
        for name, new in pulses.items():
            totals[name] = totals.get(name, 0) + new
        store.flash_state.save()
        store.add(store.counts, {name: str(totals[name]) for name in pulses})
