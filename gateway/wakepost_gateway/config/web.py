"""The `[web]` table."""

from wakepost_gateway.config.reader import Table


class WebSettings(Table):
    url: str = "http://127.0.0.1:8080"
