"""`wakepost retained`."""

import click

from wakepost_gateway.errors import UserError
from wakepost_tools.api import Api
from wakepost_tools.operate.output import payload_text, plural, print_json, print_table, roughly, say

PREVIEW_BYTES = 100
WHOLE_PAYLOAD = 2**28
EXAMPLES = 10


def show(api: Api, topic_filter: str, as_json: bool) -> None:
    payload_bytes = WHOLE_PAYLOAD if as_json else PREVIEW_BYTES
    messages = api.get("retained", filter=topic_filter, payload_bytes=payload_bytes)["messages"]
    if as_json:
        print_json(messages)
    elif not messages:
        say(f"No retained message matches {topic_filter}.", aside=True)
    else:
        rows = [
            (each["topic"], str(each["qos"]), _expiry(each["expiry_s"]), payload_text(each))
            for each in messages
        ]
        print_table(("TOPIC", "QOS", "EXPIRES", "PAYLOAD"), rows)


def clear(api: Api, topic_filter: str, agreed: bool) -> None:
    if not agreed:
        found = api.get("retained", filter=topic_filter, limit=EXAMPLES, payload_bytes=0)
        for message in found["messages"]:
            say(message["topic"])
        if found["total"] > EXAMPLES:
            say(f"... and {found['total'] - EXAMPLES:,} more")
        if not found["total"]:
            say(f"No retained message matches {topic_filter}.")
            return
        _ask(f"Clear {plural(found['total'], 'retained message')}?")
    say(f"Cleared {plural(api.delete('retained', filter=topic_filter)['cleared'], 'retained message')}.")


def _ask(question: str) -> None:
    try:
        click.confirm(question, abort=True)
    except click.Abort:
        raise UserError("Nothing was cleared. Answer y, or give --yes.") from None


def _expiry(seconds: int | None) -> str:
    return "" if seconds is None else f"in {roughly(seconds)}"
