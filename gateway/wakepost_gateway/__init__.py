"""The gateway: an MQTT broker, and its bridge to the cloud."""

from wakepost_gateway.compiled import BUILD

VERSION = "0.1.0"
COMPILED = BUILD.use()
