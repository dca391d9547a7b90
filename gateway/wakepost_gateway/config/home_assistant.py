"""The `[home_assistant]` table. Its presence turns discovery on."""

from wakepost_gateway.config.reader import Table
from wakepost_gateway.mqtt.topics import has_wildcard


class HomeAssistantSettings(Table):
    prefix: str = "homeassistant"  # Home Assistant's discovery prefix.

    def __post_init__(self) -> None:
        levels = self.prefix.split("/")
        invalid = has_wildcard(self.prefix) or self.prefix.startswith("$") or not self.prefix.isprintable()
        if invalid or len(levels) > 8 or not all(levels):
            raise ValueError(
                'prefix must be a topic such as "homeassistant", with no + or # and no / at the ends'
            )
