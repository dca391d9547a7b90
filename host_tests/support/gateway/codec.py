"""Helpers for tests of the gateway's decoder."""


def decode_all(decoder, reads):
    decoded = []
    for data in reads:
        decoder.feed(data)
        decoded += iter(decoder.next, None)
    return decoded


def contents(value):
    """A packet, or a list of them, as plain values that can be compared."""
    if isinstance(value, list | tuple):
        return [contents(each) for each in value]
    if not type(value).__module__.startswith("wakepost_gateway"):
        return value
    fields = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    fields.pop("checked", None)  # It is no part of the packet.
    return {name: contents(field) for name, field in fields.items() if not callable(field)}
