"""The gateway: an MQTT broker, and its bridge to the cloud."""

from wakepost_gateway.compiled import use_build

VERSION = "0.1.0"
COMPILED = use_build()
