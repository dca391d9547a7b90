"""The `[bridge]` table."""

from wakepost_gateway.config.reader import Table


class BridgeSettings(Table):
    urls: list[str]
