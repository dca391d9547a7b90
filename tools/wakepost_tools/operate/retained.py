"""`wakepost retained`: lists or clears the retained messages that match a filter."""

import click

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_tools.api import Api
from wakepost_tools.operate.output import (
    payload_text,
    print_json_list,
    print_line,
    print_table,
    rounded_duration,
)

PREVIEW_BYTES = 100
MAX_PAYLOAD_BYTES = 2**28
MAX_TOPICS_SHOWN = 10


def show(api: Api, topic_filter: str, as_json: bool) -> None:
    payload_bytes = MAX_PAYLOAD_BYTES if as_json else PREVIEW_BYTES
    found, messages = api.get_list("retained", filter=topic_filter, payload_bytes=payload_bytes)
    if as_json:
        print_json_list(messages)
    elif not found["total"]:
        print_line(f"No retained message matches {topic_filter}.", to_stderr=True)
    else:
        rows = (
            (each["topic"], str(each["qos"]), _expiry(each["expiry_s"]), payload_text(each))
            for each in messages
        )
        print_table(("TOPIC", "QOS", "EXPIRES", "PAYLOAD"), rows)


def clear(api: Api, topic_filter: str, confirmed: bool) -> None:
    version = None
    if not confirmed:
        found = api.get("retained", filter=topic_filter, limit=MAX_TOPICS_SHOWN, payload_bytes=0)
        for message in found["messages"]:
            print_line(message["topic"])
        if found["total"] > MAX_TOPICS_SHOWN:
            print_line(f"... and {found['total'] - MAX_TOPICS_SHOWN:,} more")
        if not found["total"]:
            print_line(f"No retained message matches {topic_filter}.")
            return
        _confirm(f"Clear {plural(found['total'], 'retained message')}?")
        version = found["version"]
    answer = api.delete("retained", filter=topic_filter, version=version)
    kept = f" Kept {answer['kept']:,} that arrived meanwhile." if answer["kept"] else ""
    print_line(f"Cleared {plural(answer['cleared'], 'retained message')}.{kept}")


def _confirm(question: str) -> None:
    try:
        click.confirm(question, abort=True)
    except click.Abort:
        raise UserError("Nothing was cleared. Answer y, or give --yes.") from None


def _expiry(seconds: int | None) -> str:
    return "" if seconds is None else f"in {rounded_duration(seconds)}"
