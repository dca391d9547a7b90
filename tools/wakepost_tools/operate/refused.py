"""`wakepost refused`: lists, retries or discards the messages that the cloud refused."""

from wakepost_gateway.config.units import plural
from wakepost_gateway.errors import UserError
from wakepost_tools.api import Api
from wakepost_tools.operate.output import ago, print_json, print_line, print_table

OUTCOMES = {
    "queued": "queued again",
    "expired": "had expired, and will not be sent",
    "superseded": "had been replaced by a later value, and will not be sent",
    "refused": "refused again",
    "discarded": "discarded",
}


def show(api: Api, after: int, limit: int, type_name: str | None, search: str, as_json: bool) -> None:
    page = api.get("refused", after=after, limit=limit, type=type_name, search=search)
    if as_json:
        print_json(page)
        return
    rows = [
        [str(each["number"]), ago(each["ago_s"]), each["topic"], each["text"], each["preview"]]
        for each in page["messages"]
    ]
    print_table(["NUMBER", "REFUSED", "TOPIC", "REASON", "PAYLOAD"], rows)
    more = f" For more, add --after {rows[-1][0]}." if limit == len(rows) < page["found"] else ""
    by_type = page["found_by_type"]
    counts = ", ".join(f"{count:,} {name}" for name, count in sorted(by_type.items()))
    total = plural(sum(by_type.values()), "message")
    print_line(f"{total} set aside{': ' if counts else ''}{counts}.{more}", to_stderr=True)
    if not page["is_complete"]:
        print_line(f"The search ended at number {page['through']}.", "yellow", to_stderr=True)


def apply(api: Api, action: str, numbers: set[int] | None) -> None:
    """`action` is "retry" or "discard". If `numbers` is None, it takes every message."""
    answer = api.post(f"refused/{action}", numbers=None if numbers is None else sorted(numbers))
    for outcome, count in answer["outcomes"].items():
        print_line(f"{plural(count, 'message')} {OUTCOMES[outcome]}.")
    if numbers is None and not answer["count"]:
        print_line("No message is set aside.")
    if numbers and (missing := len(numbers) - answer["count"]) > 0:
        raise UserError(f"{plural(missing, 'number')} matched no message. See `wakepost refused list`.")
