"""Runs a coroutine on a host whose calls block."""

from wakepost_node import const

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any


def run_to_end(coroutine: "Any") -> "Any":
    """On such a host nothing yields, so one `send` runs the coroutine to its end."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise RuntimeError("only the board's own methods can be awaited")
