"""Report on change: notices when a field has moved by its `change` since the value that was last delivered."""

from wakepost_node import const
from wakepost_node.sensing.alarms import from_setting, from_text, short_name

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from wakepost_node.storage.store import Store


def find_changes(store: "Store", values: dict[str, str], previous_delivered: bool) -> list[str]:
    """The fields that have moved far enough. `previous_delivered` says whether the last sample has been sent."""
    known = store.rtc.extra.setdefault("changes", {})  # for each field: its delivered value and its latest
    moved = []
    for field, rule in store.flash_state.config["thresholds"].items():
        if "change" in rule and field in values:
            value, key = values[field], short_name(field)
            delivered = known.get(key, (value, value))[previous_delivered]
            known[key] = [delivered, value]
            if abs(from_text(value) - from_text(delivered)) >= from_setting(rule["change"]):
                moved.append(field)
    return moved
